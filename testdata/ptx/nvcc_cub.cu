// CUB's warp, block and device-wide algorithms, for the emulator's tests. Each block has 64 threads and 128 items.
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/agent/single_pass_scan_operators.cuh>

constexpr int kThreads = 64, kItems = 2, kTile = kThreads * kItems;

extern "C" __global__ void sum(const int* in, int* total, int count) {
  using Reduce = cub::BlockReduce<int, kThreads>;
  __shared__ Reduce::TempStorage storage;
  const int first = blockIdx.x * kThreads, valid = min(count - first, kThreads);
  const int part = Reduce(storage).Sum(threadIdx.x < valid ? in[first + threadIdx.x] : 0, valid);
  if (threadIdx.x == 0) atomicAdd(total, part);
}

// The decoupled look-back of cub::DeviceScan. `state` is one pointer, to 32 + gridDim.x descriptors.
using State = cub::ScanTileState<int>;

extern "C" __global__ void start_scan(State state, int tiles) { state.InitializeStatus(tiles); }

extern "C" __global__ void scan(const int* in, int* out, State state, int count) {
  using Load = cub::BlockLoad<int, kThreads, kItems, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Scan = cub::BlockScan<int, kThreads>;
  using Prefix = cub::TilePrefixCallbackOp<int, cuda::std::plus<>, State>;
  __shared__ Load::TempStorage loading;
  __shared__ Scan::TempStorage scanning;
  __shared__ Prefix::TempStorage looking;
  const int first = blockIdx.x * kTile;
  int items[kItems];
  Load(loading).Load(in + first, items, count - first, 0);
  if (blockIdx.x == 0) {
    int total;
    Scan(scanning).InclusiveSum(items, items, total);
    if (threadIdx.x == 0) state.SetInclusive(0, total);
  } else {
    Prefix prefix(state, looking, {}, blockIdx.x);
    Scan(scanning).InclusiveSum(items, items, prefix);
  }
  for (int i = 0, at = first + threadIdx.x * kItems; i < kItems && at + i < count; ++i) out[at + i] = items[i];
}

extern "C" __global__ void sort(int2* keys) {
  using Sort = cub::BlockRadixSort<int, kThreads, kItems>;
  __shared__ Sort::TempStorage storage;
  int items[kItems] = {keys[threadIdx.x].x, keys[threadIdx.x].y};
  Sort(storage).Sort(items);
  keys[threadIdx.x] = {items[0], items[1]};
}
