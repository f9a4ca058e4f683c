// libdevice's functions, whose slow paths use calls, local memory and tables in global memory.
template <class T>
__device__ void apply(const T* xs, const T* ys, T* results, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const T x = xs[i], y = ys[i];
  const T values[] = {exp(x), log(x), log1p(x), erf(x), tanh(x), sin(x), cos(x), pow(x, y), fmod(x, y), round(x)};
  for (const T value : values) {
    results[i] = value;
    results += count;
  }
}

extern "C" __global__ void math_f32(const float* xs, const float* ys, float* results, int count) {
  apply(xs, ys, results, count);
}

extern "C" __global__ void math_f64(const double* xs, const double* ys, double* results, int count) {
  apply(xs, ys, results, count);
}
