// MPI as one table of functions, filled from Open MPI's library. Its handles are addresses, so nothing here needs
// mpi.h; a test checks the table against it.
#pragma once

namespace heddle::mpi {

using Handle = void*;  // A communicator, datatype, operation, info or request.

inline constexpr int kThreadMultiple = 3, kUndefined = -32766, kSharedMemory = 0;

// Each row is a member, its symbol, and its parameters. Errors end the job, so results needn't be read.
#define HEDDLE_MPI_FUNCTIONS(X)                                                                          \
  X(init_thread, MPI_Init_thread, int*, char***, int, int*)                                              \
  X(finalize, MPI_Finalize)                                                                              \
  X(abort, MPI_Abort, Handle, int)                                                                       \
  X(comm_rank, MPI_Comm_rank, Handle, int*)                                                              \
  X(comm_size, MPI_Comm_size, Handle, int*)                                                              \
  X(comm_split, MPI_Comm_split, Handle, int, int, Handle*)                                               \
  X(comm_split_type, MPI_Comm_split_type, Handle, int, int, Handle, Handle*)                             \
  X(test, MPI_Test, Handle*, int*, void*)                                                                \
  X(barrier, MPI_Ibarrier, Handle, Handle*)                                                              \
  X(broadcast, MPI_Ibcast, void*, int, Handle, int, Handle, Handle*)                                     \
  X(send, MPI_Isend, const void*, int, Handle, int, int, Handle, Handle*)                                \
  X(receive, MPI_Irecv, void*, int, Handle, int, int, Handle, Handle*)                                   \
  X(all_reduce, MPI_Iallreduce, const void*, void*, int, Handle, Handle, Handle, Handle*)                \
  X(reduce_scatter, MPI_Ireduce_scatter_block, const void*, void*, int, Handle, Handle, Handle, Handle*) \
  X(all_gather, MPI_Iallgather, const void*, int, Handle, void*, int, Handle, Handle, Handle*)           \
  X(all_to_all, MPI_Ialltoall, const void*, int, Handle, void*, int, Handle, Handle, Handle*)

// Each row is a member, the object whose address it is, and mpi.h's name for that.
#define HEDDLE_MPI_HANDLES(X)                   \
  X(world, ompi_mpi_comm_world, MPI_COMM_WORLD) \
  X(no_info, ompi_mpi_info_null, MPI_INFO_NULL) \
  X(sum, ompi_mpi_op_sum, MPI_SUM)              \
  X(byte, ompi_mpi_byte, MPI_BYTE)              \
  X(u32, ompi_mpi_uint32_t, MPI_UINT32_T)       \
  X(u64, ompi_mpi_uint64_t, MPI_UINT64_T)       \
  X(f32, ompi_mpi_float, MPI_FLOAT)             \
  X(f64, ompi_mpi_double, MPI_DOUBLE)

struct Library {
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define HEDDLE_MEMBER(member, symbol, ...) int (*member)(__VA_ARGS__) = nullptr;
  HEDDLE_MPI_FUNCTIONS(HEDDLE_MEMBER)
#undef HEDDLE_MEMBER
#define HEDDLE_MEMBER(member, symbol, name) Handle member = nullptr;
  HEDDLE_MPI_HANDLES(HEDDLE_MEMBER)
#undef HEDDLE_MEMBER
  // NOLINTEND(bugprone-macro-parentheses)
};

}  // namespace heddle::mpi
