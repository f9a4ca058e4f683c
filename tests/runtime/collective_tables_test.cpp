// NCCL and MPI are loaded by name, so no linker checks their tables. This does, against their headers.
#include <string>
#include <type_traits>
#include <vector>

#include <doctest/doctest.h>

#include "runtime/cluster/mpi.h"
#include "runtime/cluster/nccl.h"

#define OMPI_SKIP_MPICXX
#if __has_include(<mpi.h>)
#include <mpi.h>
#endif
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace heddle {
namespace {

// Our spelling of one of their types.
template <class T>
struct Ours : std::type_identity<T> {};
template <class T>
using ours = Ours<T>::type;
template <class T>
struct Ours<T*> : std::type_identity<ours<T>*> {};
template <class Returned, class... Parameters>
struct Ours<Returned(Parameters...)> : std::type_identity<ours<Returned>(ours<Parameters>...)> {};

#define HEDDLE_SPELL(theirs, own)                 \
  template <>                                     \
  struct Ours<theirs> : std::type_identity<own> { \
    static_assert(sizeof(theirs) == sizeof(own)); \
  };

#ifdef NCCL_VERSION_CODE
HEDDLE_SPELL(ncclComm_t, nccl::Communicator*)
HEDDLE_SPELL(ncclUniqueId, nccl::UniqueId)
HEDDLE_SPELL(ncclResult_t, nccl::Result)
HEDDLE_SPELL(ncclDataType_t, nccl::DataType)
HEDDLE_SPELL(ncclRedOp_t, nccl::Reduction)

TEST_CASE("collectives: NCCL's table agrees with nccl.h") {
  using namespace nccl;
#define HEDDLE_CHECK(member, symbol, ...) \
  CHECK_MESSAGE((std::is_same_v<decltype(Library::member), ours<decltype(&symbol)>>), #symbol);
  HEDDLE_NCCL_FUNCTIONS(HEDDLE_CHECK)
#undef HEDDLE_CHECK
  const auto numbers = [](auto... values) { return std::vector{static_cast<int>(values)...}; };
  CHECK(
      numbers(Result::Success, Result::CudaError, Result::InvalidArgument, Result::InvalidUsage, Result::RemoteError) ==
      numbers(ncclSuccess, ncclUnhandledCudaError, ncclInvalidArgument, ncclInvalidUsage, ncclRemoteError));
  CHECK(numbers(DataType::U8, DataType::U32, DataType::U64, DataType::F32, DataType::F64, Reduction::Sum) ==
        numbers(ncclUint8, ncclUint32, ncclUint64, ncclFloat32, ncclFloat64, ncclSum));
}
#else
TEST_CASE("collectives: NCCL's table agrees with nccl.h, which is not installed" * doctest::skip()) {}
#endif

#ifdef OPEN_MPI
HEDDLE_SPELL(MPI_Comm, mpi::Handle)
HEDDLE_SPELL(MPI_Datatype, mpi::Handle)
HEDDLE_SPELL(MPI_Op, mpi::Handle)
HEDDLE_SPELL(MPI_Info, mpi::Handle)
HEDDLE_SPELL(MPI_Request, mpi::Handle)
HEDDLE_SPELL(MPI_Status*, void*)

#define HEDDLE_TEXT(tokens) #tokens
#define HEDDLE_EXPANDED_TEXT(macro) std::string(HEDDLE_TEXT(macro))

TEST_CASE("collectives: MPI's table agrees with mpi.h") {
#define HEDDLE_CHECK(member, symbol, ...) \
  CHECK_MESSAGE((std::is_same_v<decltype(mpi::Library::member), ours<decltype(&symbol)>>), #symbol);
  HEDDLE_MPI_FUNCTIONS(HEDDLE_CHECK)
#undef HEDDLE_CHECK
#define HEDDLE_CHECK(member, symbol, name) \
  CHECK(HEDDLE_EXPANDED_TEXT(name).find("&(" #symbol ")") != std::string::npos);
  HEDDLE_MPI_HANDLES(HEDDLE_CHECK)
#undef HEDDLE_CHECK
  CHECK(mpi::kThreadMultiple == MPI_THREAD_MULTIPLE);
  CHECK(mpi::kUndefined == MPI_UNDEFINED);
  CHECK(mpi::kSharedMemory == MPI_COMM_TYPE_SHARED);
  CHECK(MPI_STATUS_IGNORE == nullptr);
}
#else
TEST_CASE("collectives: MPI's table agrees with mpi.h, which is not installed" * doctest::skip()) {}
#endif

}  // namespace
}  // namespace heddle
