// nvcc -ptx -arch=sm_75 average.cu

struct Sizes {
  int tensors;
  long long elements;
};

// `bias` is null if the operand is absent.
extern "C" __global__ void average(const float* const* xs, const float* bias, float* y, Sizes sizes) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  if (i >= sizes.elements) return;
  float total = 0;
#pragma unroll 1
  for (int n = 0; n < sizes.tensors; ++n) total += xs[n][i];
  y[i] = total / sizes.tensors + (bias ? *bias : 0);
}
