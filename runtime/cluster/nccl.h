// NCCL as one table of functions, filled from libnccl.so.2 or by the emulator. Building needs no nccl.h; a test checks
// the table against it.
#pragma once

#include <cstddef>

#include <cuda.h>

namespace heddle::nccl {

struct Communicator;
struct UniqueId {
  char bytes[128];
};
enum class Result : int { Success = 0, CudaError = 1, InvalidArgument = 4, InvalidUsage = 5, RemoteError = 6 };
enum class DataType : int { U8 = 1, U32 = 3, U64 = 5, F32 = 7, F64 = 8 };
enum class Reduction : int { Sum = 0 };

// Each row is a member, its symbol, its result and its parameters. NCCL 2.13 has all of these.
#define HEDDLE_NCCL_FUNCTIONS(X)                                                                                 \
  X(get_error_string, ncclGetErrorString, const char*, Result)                                                   \
  X(get_last_error, ncclGetLastError, const char*, Communicator*)                                                \
  X(get_unique_id, ncclGetUniqueId, Result, UniqueId*)                                                           \
  X(comm_init_rank, ncclCommInitRank, Result, Communicator**, int, UniqueId, int)                                \
  X(comm_abort, ncclCommAbort, Result, Communicator*)                                                            \
  X(group_start, ncclGroupStart, Result)                                                                         \
  X(group_end, ncclGroupEnd, Result)                                                                             \
  X(send, ncclSend, Result, const void*, size_t, DataType, int, Communicator*, CUstream)                         \
  X(receive, ncclRecv, Result, void*, size_t, DataType, int, Communicator*, CUstream)                            \
  X(all_gather, ncclAllGather, Result, const void*, void*, size_t, DataType, Communicator*, CUstream)            \
  X(all_reduce, ncclAllReduce, Result, const void*, void*, size_t, DataType, Reduction, Communicator*, CUstream) \
  X(reduce_scatter, ncclReduceScatter, Result, const void*, void*, size_t, DataType, Reduction, Communicator*, CUstream)

struct Library {
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define HEDDLE_MEMBER(member, symbol, Returned, ...) Returned (*member)(__VA_ARGS__) = nullptr;
  HEDDLE_NCCL_FUNCTIONS(HEDDLE_MEMBER)
#undef HEDDLE_MEMBER
};

// The machine's, loaded on first use. Where there is none, a RunError says so.
const Library& installed();
// For the emulator's devices, each called from a thread of its own. A call returns when its peers have made theirs.
const Library& emulated();

}  // namespace heddle::nccl
