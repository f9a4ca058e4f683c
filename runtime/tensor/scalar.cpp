#include "runtime/tensor/scalar.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/support/error.h"
#include "runtime/tensor/half.h"

namespace heddle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Each size is copied apart, so that it is one load.
uint64_t load_bits(const std::byte* array, int64_t offset, int width) {
  const std::byte* address = array + offset * width / 8;
  uint64_t bits = 0;
  if (width == 32) return std::memcpy(&bits, address, 4), bits;
  if (width == 64) return std::memcpy(&bits, address, 8), bits;
  const int skipped = static_cast<int>(offset * width % 8);
  bits = std::to_integer<uint64_t>(address[0]) | (skipped + width > 8 ? std::to_integer<uint64_t>(address[1]) << 8 : 0);
  return bits >> skipped & ((1U << width) - 1);
}

void store_bits(std::byte* array, int64_t offset, int width, uint64_t bits) {
  static_assert(std::endian::native == std::endian::little);
  std::byte* address = array + offset * width / 8;
  const int skipped = static_cast<int>(offset * width % 8), bytes = (skipped + width + 7) / 8;
  if (width < 8) {
    const uint64_t mask = ((1U << width) - 1) << skipped;
    bits = (load_bits(address, 0, 8 * bytes) & ~mask) | (bits << skipped & mask);
  }
  std::memcpy(address, &bits, bytes);
}

bool has_infinity(DType dtype) { return facts_of(dtype).specials == DTypeFacts::kIeee; }

double round_to(double value, DType dtype) {
  if (dtype == DType::F32) return static_cast<float>(value);
  return dtype == DType::F64 ? value : widen_float(narrow_float(value, dtype), dtype);
}

// Going through the nearest f64 would round a 64-bit integer twice.
template <class Integer>
Scalar integer_to_float(Integer value, DType dtype) {
  // Rounding to odd, at a bit that f64 holds and bf16 doesn't, keeps which side of a tie the value is on.
  constexpr Integer kLowBits = (1 << 12) - 1;
  if (is_storage_only(dtype) && std::abs(static_cast<double>(value)) >= 0x1p53 && (value & kLowBits) != 0) {
    value = (value & ~kLowBits) | (kLowBits + 1);
  }
  return Scalar::from_float(dtype == DType::F32 ? static_cast<float>(value) : static_cast<double>(value), dtype);
}

}  // namespace

Scalar Scalar::from_int(int64_t value, DType dtype) {
  if (dtype == DType::I64) return {dtype, static_cast<uint64_t>(value)};
  if (dtype == DType::Bool) return from_bool(value != 0);
  if (is_float(dtype)) return integer_to_float(value, dtype);
  const int spare = 64 - bits_of(dtype);
  const uint64_t top = static_cast<uint64_t>(value) << spare;
  return {dtype, is_signed_integer(dtype) ? static_cast<uint64_t>(static_cast<int64_t>(top) >> spare) : top >> spare};
}

Scalar Scalar::from_float(double value, DType dtype) {
  if (is_float(dtype)) return {dtype, std::bit_cast<uint64_t>(round_to(value, dtype))};
  if (dtype == DType::Bool) return from_bool(value != 0);
  if (std::isnan(value)) return {dtype, 0};
  if (value <= lowest(dtype).as_float()) return lowest(dtype);
  if (value >= highest(dtype).as_float()) return highest(dtype);
  return {dtype, value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value)};
}

Scalar Scalar::lowest(DType dtype) {
  if (facts_of(dtype).specials == DTypeFacts::kPowersOfTwo) return from_float(widen_float(0, dtype), dtype);
  if (is_float(dtype)) return from_float(-highest(dtype).as_float(), dtype);
  return {dtype, is_signed_integer(dtype) ? ~highest(dtype).bits_ : 0};
}

Scalar Scalar::highest(DType dtype) {
  if (is_float(dtype)) return from_float(has_infinity(dtype) ? kInfinity : largest_float(dtype), dtype);
  if (dtype == DType::Bool) return from_bool(true);
  return {dtype, ~uint64_t{0} >> (64 - bits_of(dtype) + (is_signed_integer(dtype) ? 1 : 0))};
}

Scalar Scalar::load(DType dtype, const std::byte* array, int64_t offset) {
  const uint64_t bits = load_bits(array, offset, bits_of(dtype));
  if (!is_float(dtype)) return from_int(static_cast<int64_t>(bits), dtype);
  if (dtype == DType::F64) return {dtype, bits};
  const double value =
      dtype == DType::F32 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : widen_float(bits, dtype);
  return {dtype, std::bit_cast<uint64_t>(value)};
}

void Scalar::store(std::byte* array, int64_t offset) const {
  uint64_t bits = bits_;
  if (dtype_ == DType::F32) bits = std::bit_cast<uint32_t>(static_cast<float>(as_float()));
  if (is_float(dtype_) && is_storage_only(dtype_)) bits = narrow_float(as_float(), dtype_);
  store_bits(array, offset, bits_of(dtype_), bits);
}

Scalar Scalar::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (is_float(dtype_)) return from_float(as_float(), dtype);
  if (dtype_ == DType::U64 && is_float(dtype)) return integer_to_float(bits_, dtype);
  return from_int(static_cast<int64_t>(bits_), dtype);
}

double Scalar::as_float() const {
  if (is_float(dtype_)) return std::bit_cast<double>(bits_);
  return dtype_ == DType::U64 ? static_cast<double>(bits_) : static_cast<double>(static_cast<int64_t>(bits_));
}

std::string to_string(Scalar scalar) {
  const DType dtype = scalar.dtype();
  if (dtype == DType::Bool) return scalar.as_bool() ? "true" : "false";
  if (dtype == DType::U64) return std::to_string(scalar.bits());
  if (!is_float(dtype)) return std::to_string(scalar.as_int());
  const double value = scalar.as_float();
  if (std::isnan(value)) return "nan";
  const std::string text =
      dtype == DType::F64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

}  // namespace heddle
