// Ordinary CUDA C++. It is built for debugging, so every access is generic and every function is really called.
struct Range {
  short low;
  long long step;
};

__constant__ int weights[4] = {1, 10, 100, 1000};
__device__ const int* table = weights;

__device__ int bin_of(int value, Range range) { return (value - range.low) / range.step; }

extern "C" __global__ void histogram(const int* values, int count, int* totals) {
  __shared__ int bins[4];
  if (threadIdx.x < 4) bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const int bin = bin_of(values[i], {-20, 10});
    atomicAdd(&bins[bin], table[bin]);
  }
  __syncthreads();
  if (threadIdx.x < 4) atomicAdd(&totals[threadIdx.x], bins[threadIdx.x]);
}
