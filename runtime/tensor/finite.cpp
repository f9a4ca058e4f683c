#include "runtime/tensor/finite.h"

#include <array>
#include <cmath>
#include <cstring>

#include "runtime/tensor/compare.h"

namespace heddle {
namespace {

// As nearly every tensor is finite, the usual dtypes get a loop that runs at the speed of memory.
template <class Bits>
bool lacks_full_exponent(const Tensor& tensor, Bits exponent) {
  const std::span<const std::byte> bytes = tensor.bytes().span;
  int64_t count = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    count += (bits & exponent) == exponent ? 1 : 0;
  }
  return count == 0;
}

bool is_plainly_finite(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32) return lacks_full_exponent<uint32_t>(tensor, 0x7F800000);
  if (is_half(tensor.dtype()))
    return lacks_full_exponent<uint16_t>(tensor, tensor.dtype() == DType::F16 ? 0x7C00 : 0x7F80);
  return !is_float(tensor.dtype());
}

}  // namespace

std::optional<NonFinite> worst_element(const Tensor& tensor) {
  using enum NonFinite::Kind;
  if (is_plainly_finite(tensor)) return std::nullopt;
  std::optional<NonFinite> worst;
  for (int64_t i = 0; i < tensor.size() && !(worst && worst->kind == Nan); ++i) {
    const double value = tensor.at(i).as_float();
    const NonFinite::Kind kind = std::isnan(value) ? Nan : value > 0 ? Infinity : NegativeInfinity;
    if (!std::isfinite(value) && (!worst || kind > worst->kind)) worst = {kind, index_of(i, tensor.shape())};
  }
  return worst;
}

std::string to_string(const NonFinite& element) {
  constexpr std::array kNames = {"-inf", "inf", "NaN"};
  return kNames[static_cast<size_t>(element.kind)] + (element.index.empty() ? "" : " at " + to_string(element.index));
}

}  // namespace heddle
