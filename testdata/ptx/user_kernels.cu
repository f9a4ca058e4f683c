// Kernels that take each kind of argument.
#include <cuda_fp16.h>

struct Four {
  float* tensors[4];
};

// Block n adds `by` and the optional `bias` to tensor n, in place.
extern "C" __global__ void shift_all(Four list, const float* bias, __half by) {
  if (float* x = list.tensors[blockIdx.x]) x[threadIdx.x] += __half2float(by) + (bias ? *bias : 0);
}

struct Nested {
  bool negate;
  struct {
    double factor;
    const float* x;
  } source;
  float* work;
};

// Reverses through a work buffer and shared memory.
extern "C" __global__ void __launch_bounds__(64) reverse(Nested arguments, float* y) {
  extern __shared__ float staged[];
  const int i = threadIdx.x;
  arguments.work[i] = arguments.source.x[i] * (arguments.negate ? -arguments.source.factor : arguments.source.factor);
  __syncthreads();
  staged[i] = arguments.work[blockDim.x - 1 - i];
  y[i] = staged[i];
}

__device__ int calls;

// Says how many calls there have been.
extern "C" __global__ void count(int* y) {
  ++calls;
  if (y) *y = calls;
}
