#include "cli/tuning/tune_data.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "runtime/support/arithmetic.h"
#include "runtime/support/parallel.h"
#include "runtime/tensor/elements.h"
#include "runtime/tensor/random.h"

namespace heddle::cli {
namespace {

constexpr int64_t kPeriod = 262'139;  // A prime.
// Of a result's largest element. Configs order their sums differently, and some round their operands.
constexpr double kAgreement = 1e-2;
constexpr int64_t kPieceElements = 1 << 16;

int64_t pieces_in(const Tensor& tensor) { return ceil_div(tensor.size(), kPieceElements); }

Tensor piece_of(const Tensor& tensor, int64_t piece) {
  const int64_t first = piece * kPieceElements;
  return run_of_elements(tensor, first, {std::min(kPieceElements, tensor.size() - first)});
}

double largest_magnitude(const Tensor& tensor, int threads) {
  std::vector<double> largest(pieces_in(tensor) + 1);
  parallel_for(pieces_in(tensor), threads, [&](int64_t piece) {
    double own = 0;
    for (const double value : piece_of(tensor, piece).floats()) {
      if (std::isfinite(value)) own = std::max(own, std::abs(value));
    }
    largest[piece] = own;
  });
  return std::ranges::max(largest);
}

bool agrees(const Tensor& actual, const Tensor& expected, Tolerance tolerance, int threads) {
  std::atomic<bool> all = true;
  parallel_for(pieces_in(actual), threads, [&](int64_t piece) {
    const Tensor found = piece_of(actual, piece), wanted = piece_of(expected, piece);
    if (all && found != wanted && compare(found, wanted, tolerance).mismatches > 0) all = false;
  });
  return all;
}

}  // namespace

Tensor tuning_input(const TensorType& type, uint64_t seed, std::string_view name) {
  if (type.size() <= kPeriod) return random_tensor(type, seed, name);
  const Tensor pattern = random_tensor({type.dtype, {kPeriod}}, seed, name);
  Tensor tensor(type);
  for (int64_t done = 0; done < type.size(); done += kPeriod)
    copy_elements(pattern, 0, std::min(kPeriod, type.size() - done), tensor.mutable_data(), done);
  return tensor;
}

ExpectedOutputs::ExpectedOutputs(std::vector<Tensor> outputs, int threads)
    : outputs_(std::move(outputs)), threads_(threads) {
  for (const Tensor& output : outputs_) tolerances_.push_back({0, kAgreement * largest_magnitude(output, threads)});
}

std::optional<std::string> ExpectedOutputs::difference_from(const std::vector<Tensor>& outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (agrees(outputs[i], outputs_[i], tolerances_[i], threads_)) continue;
    return find_difference(outputs[i], outputs_[i], tolerances_[i]);
  }
  return std::nullopt;
}

}  // namespace heddle::cli
