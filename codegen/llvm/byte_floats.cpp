#include "codegen/llvm/byte_floats.h"

#include <bit>
#include <cmath>

#include "runtime/tensor/float_codes.h"

namespace heddle {
namespace {

constexpr int kF32Fraction = 23, kF32Bias = 127;
constexpr int kSignDistance = 24;  // From a byte's sign to an f32's.
constexpr uint32_t kF32Sign = 0x80000000, kF32Infinity = 0x7F800000, kF32Nan = 0x7FC00000;
constexpr uint32_t kHalfFraction = 1U << (kF32Fraction - 1);

// Both directions work on one i32 for each lane.
class ByteFloatConverter {
 public:
  using Value = llvm::Value;

  ByteFloatConverter(llvm::IRBuilder<>& ir, const Value* operand, DType dtype)
      : ir_(ir),
        format_(dtype),
        words_(operand->getType()->getWithNewType(ir.getInt32Ty())),
        floats_(operand->getType()->getWithNewType(ir.getFloatTy())) {}

  Value* widen(Value* bytes) {
    Value* code = ir_.CreateZExt(bytes, words_);
    return ir_.CreateBitCast(is_power() ? bits_of_power(code) : bits_of_code(code), floats_);
  }

  Value* narrow(Value* value) {
    Value* bits = ir_.CreateBitCast(value, words_);
    return ir_.CreateTrunc(is_power() ? power_of_bits(bits) : code_of_bits(bits), words_->getWithNewBitWidth(8));
  }

 private:
  bool is_power() const { return format_.specials == DTypeFacts::kPowersOfTwo; }
  int dropped_bits() const { return kF32Fraction - format_.fraction; }
  uint32_t rebias() const { return static_cast<uint32_t>(kF32Bias - format_.bias) << kF32Fraction; }

  Value* word(uint32_t number) const { return llvm::ConstantInt::get(words_, number); }
  // Where `key`, which is not negative, is below the limit, this gives the first. Signed compares are the quick ones.
  Value* if_below(Value* key, uint32_t limit, Value* below, Value* otherwise) {
    return ir_.CreateSelect(ir_.CreateICmpSLT(key, word(limit)), below, otherwise);
  }

  // The code is an f32's exponent, but the least power is a subnormal there.
  Value* bits_of_power(Value* code) {
    Value* bits = if_below(code, 1, word(kHalfFraction), ir_.CreateShl(code, kF32Fraction));
    return if_below(code, format_.largest + 1, bits, word(kF32Nan));
  }

  Value* power_of_bits(Value* bits) {
    Value* nearest = ir_.CreateLShr(ir_.CreateAdd(bits, word(kHalfFraction)), kF32Fraction);
    Value* is_in_range = ir_.CreateICmpULT(ir_.CreateSub(bits, word(1)), word(kF32Infinity));
    return ir_.CreateSelect(is_in_range, if_below(bits, kHalfFraction * 3 / 2, word(0), nearest),
                            word(format_.largest + 1));
  }

  Value* bits_of_code(Value* code) {
    Value* rest = ir_.CreateAnd(code, format_.sign - 1);
    Value* moved = ir_.CreateShl(rest, dropped_bits());
    // Converting a subnormal's fraction makes no subnormal f32, which many CPUs are slow on.
    Value* gap = llvm::ConstantFP::get(floats_, std::ldexp(1, format_.finest_exponent()));
    Value* subnormal = ir_.CreateBitCast(ir_.CreateFMul(ir_.CreateSIToFP(rest, floats_), gap), words_);
    Value* bits = if_below(rest, 1 << format_.fraction, subnormal, ir_.CreateAdd(moved, word(rebias())));
    if (format_.specials == DTypeFacts::kNanAsNegZero) {
      bits = ir_.CreateSelect(ir_.CreateICmpEQ(code, word(format_.sign)), word(kF32Nan), bits);
    } else {
      // An infinity's fraction is 0, and no NaN's is.
      bits = if_below(rest, format_.largest + 1, bits, ir_.CreateOr(moved, kF32Infinity));
    }
    return ir_.CreateOr(bits, ir_.CreateShl(ir_.CreateAnd(code, format_.sign), kSignDistance));
  }

  Value* code_of_bits(Value* bits) {
    Value* rest = ir_.CreateAnd(bits, ~kF32Sign);
    Value* is_odd = ir_.CreateAnd(ir_.CreateLShr(rest, dropped_bits()), 1);
    Value* nudged = ir_.CreateAdd(ir_.CreateAdd(rest, word((1U << (dropped_bits() - 1)) - 1 - rebias())), is_odd);
    // In the sum with this number, an f32's last bit is worth the gap between subnormals, so adding rounds to one.
    const float anchor = std::ldexp(1.0F, kF32Fraction + format_.finest_exponent());
    Value* sum = ir_.CreateFAdd(ir_.CreateBitCast(rest, floats_), llvm::ConstantFP::get(floats_, anchor));
    Value* subnormal = ir_.CreateSub(ir_.CreateBitCast(sum, words_), word(std::bit_cast<uint32_t>(anchor)));
    Value* code = if_below(rest, rebias() + (1U << kF32Fraction), subnormal, ir_.CreateLShr(nudged, dropped_bits()));
    const uint32_t overflow = format_.largest + 1;
    code = if_below(code, overflow, code, word(overflow));
    if (format_.specials == DTypeFacts::kIeee)
      code = if_below(rest, kF32Infinity + 1, code, word(overflow | 1U << (format_.fraction - 1)));
    Value* with_sign = ir_.CreateOr(code, ir_.CreateLShr(ir_.CreateAnd(bits, kF32Sign), kSignDistance));
    return format_.specials == DTypeFacts::kNanAsNegZero ? if_below(code, 1, code, with_sign) : with_sign;
  }

  llvm::IRBuilder<>& ir_;
  FloatCodes format_;
  llvm::Type *words_, *floats_;
};

}  // namespace

llvm::Value* widen_byte_float(llvm::IRBuilder<>& ir, llvm::Value* bytes, DType from) {
  return ByteFloatConverter(ir, bytes, from).widen(bytes);
}

llvm::Value* narrow_to_byte_float(llvm::IRBuilder<>& ir, llvm::Value* value, DType to) {
  return ByteFloatConverter(ir, value, to).narrow(value);
}

}  // namespace heddle
