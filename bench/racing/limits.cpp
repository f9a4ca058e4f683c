// Measures what this CPU can do on some threads, and prints it as JSON: f32 FMA throughput, the rate at which it reads
// memory, and how long a cache line takes from one core to another.
// usage: limits THREADS
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int kChains = 12;  // Enough to hide an FMA's latency on two ports.
constexpr int64_t kFmaRounds = 10'000'000;
constexpr size_t kFloatsRead = size_t{1} << 27;  // Larger than any cache.
constexpr int kStreams = 4;
constexpr int kPasses = 4000;

volatile float opaque = 0.5F;

template <int Lanes>
[[gnu::always_inline]] inline void multiply_and_add() {
#pragma clang fp contract(fast)
  using Vector [[gnu::vector_size(4 * Lanes)]] = float;
  const Vector factor = Vector{} + opaque;
  Vector chains[kChains];
  for (Vector& chain : chains) chain = Vector{} + opaque;
  for (int64_t round = 0; round < kFmaRounds; ++round) {
#pragma unroll
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
  for (const Vector& chain : chains) opaque = chain[0] / 2;
}

[[gnu::target("avx2,fma")]] void fma_avx2() { multiply_and_add<8>(); }
[[gnu::target("avx512f")]] void fma_avx512() { multiply_and_add<16>(); }

// One load a cache line, from several places at once, which is what prefetchers serve best.
void read(const float* data, size_t count) {
  std::array<float, kStreams> sums{};
  const size_t part = count / kStreams;
  for (size_t i = 0; i < part; i += 16) {
    for (int stream = 0; stream < kStreams; ++stream) sums[stream] += data[stream * part + i];
  }
  for (const float sum : sums) opaque = sum;
}

// Two threads count in turns.
void pass_line(std::atomic<int>& count, int thread) {
  for (int pass = 0; pass < kPasses / 2; ++pass) {
    while (count % 2 != thread) __builtin_ia32_pause();
    ++count;
  }
}

template <class Work>
double least_seconds(int threads, Work work) {
  double least = 1e9;
  for (int trial = 0; trial < 8; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> running;
    for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    running.clear();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || !__builtin_cpu_supports("fma")) {
    std::fputs("usage: limits THREADS, on a CPU with FMA\n", stderr);
    return 2;
  }
  const int threads = std::stoi(argv[1]);
  const bool wide = __builtin_cpu_supports("avx512f");
  const double flops = 2.0 * (wide ? 16 : 8) * kChains * kFmaRounds * threads;
  const double fma_seconds = least_seconds(threads, [&](int) { wide ? fma_avx512() : fma_avx2(); });

  const std::vector<float> data(kFloatsRead, 1);
  const size_t share = data.size() / threads;
  const double read_seconds = least_seconds(threads, [&](int thread) { read(&data[thread * share], share); });

  std::atomic<int> count = 0;
  const double pass_seconds = threads > 1 ? least_seconds(2, [&](int thread) { pass_line(count, thread); }) : 0;
  std::printf("{\"gflops\": %.1f, \"gigabytes\": %.1f, \"nanoseconds\": %.0f}\n", flops / fma_seconds / 1e9,
              sizeof(float) * kFloatsRead / read_seconds / 1e9, pass_seconds / kPasses * 1e9);
}
