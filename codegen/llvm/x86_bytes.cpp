#include "codegen/llvm/x86_bytes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include <llvm/IR/Module.h>

namespace heddle {
namespace {

using llvm::Value;

// LLVM's names for an instruction on registers of 4, 8 and 16 floats.
using Widths = const char* const[3];

constexpr Widths kRoundFloats = {"llvm.x86.sse2.cvtps2dq", "llvm.x86.avx.cvt.ps2dq.256",
                                 "llvm.x86.avx512.mask.cvtps2dq.512"};
constexpr Widths kTruncateFloats = {"llvm.x86.sse2.cvttps2dq", "llvm.x86.avx.cvtt.ps2dq.256",
                                    "llvm.x86.avx512.mask.cvttps2dq.512"};
constexpr Widths kPackToI16 = {"llvm.x86.sse2.packssdw.128", "llvm.x86.avx2.packssdw", "llvm.x86.avx512.packssdw.512"};
constexpr Widths kPackToI8 = {"llvm.x86.sse2.packsswb.128", "llvm.x86.avx2.packsswb", "llvm.x86.avx512.packsswb.512"};
constexpr Widths kPackToU8 = {"llvm.x86.sse2.packuswb.128", "llvm.x86.avx2.packuswb", "llvm.x86.avx512.packuswb.512"};

int length_of(const Value* vector) {
  return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
}

// The scalar that is in each lane of a vector; else null.
Value* scalar_in(Value* vector) {
  if (auto* constant = llvm::dyn_cast<llvm::Constant>(vector)) return constant->getSplatValue();
  auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(vector);
  if (!shuffle || !std::ranges::all_of(shuffle->getShuffleMask(), [](int pick) { return pick == 0; })) return nullptr;
  auto* insert = llvm::dyn_cast<llvm::InsertElementInst>(shuffle->getOperand(0));
  return insert && llvm::isa<llvm::UndefValue>(insert->getOperand(0)) &&
                 llvm::cast<llvm::ConstantInt>(insert->getOperand(2))->isZero()
             ? insert->getOperand(1)
             : nullptr;
}

// Whether a float is known to be a whole number no larger than a byte's.
bool is_zero_point(const Value* scalar) {
  if (const auto* constant = llvm::dyn_cast<llvm::ConstantFP>(scalar)) {
    return constant->getValue().isInteger() && std::abs(constant->getValue().convertToFloat()) <= UINT8_MAX;
  }
  return llvm::isa<llvm::UIToFPInst, llvm::SIToFPInst>(scalar) &&
         llvm::cast<llvm::Instruction>(scalar)->getOperand(0)->getType()->isIntegerTy(8);
}

// x, if the value is round(x); else null.
Value* before_rounding(Value* value) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(value);
  return call && call->getIntrinsicID() == llvm::Intrinsic::roundeven ? call->getArgOperand(0) : nullptr;
}

// The operand of a cast, as a whole number made from `x`, plus a scalar.
struct Requantising {
  Value* x;
  bool rounds = false;  // Else `x` is truncated.
  Value* zero_point = nullptr;
};

Requantising take_apart(Value* value) {
  if (Value* x = before_rounding(value)) return {x, true};
  const auto* sum = llvm::dyn_cast<llvm::BinaryOperator>(value);
  for (int side = 0; sum && sum->getOpcode() == llvm::Instruction::FAdd && side < 2; ++side) {
    Value *x = before_rounding(sum->getOperand(side)), *zero_point = scalar_in(sum->getOperand(1 - side));
    if (x && zero_point && is_zero_point(zero_point)) return {x, true, zero_point};
  }
  return {value};
}

class BytePacker {
 public:
  BytePacker(llvm::IRBuilder<>& ir, const Requantising& source, bool is_signed, int lanes)
      : ir_(ir), source_(source), is_signed_(is_signed), lanes_(lanes) {}

  // The bytes of four registers. Those past the vector's end repeat earlier ones, and so cost little.
  Value* bytes_from(int first) {
    Value *low = shorts_from(first), *high = exists(first + 2 * lanes_) ? shorts_from(first + 2 * lanes_) : low;
    Value* packed = call(is_signed_ ? kPackToI8 : kPackToU8, {low, high});
    // Each 16 bytes of the result have four from each register.
    const int quarters = lanes_ / 4;
    std::vector<int> picks(lanes_);
    for (int word = 0; word < lanes_; ++word) picks[word] = word % quarters * 4 + word / quarters;
    Value* words = ir_.CreateBitCast(packed, llvm::FixedVectorType::get(ir_.getInt32Ty(), lanes_));
    return ir_.CreateBitCast(ir_.CreateShuffleVector(words, picks), packed->getType());
  }

 private:
  bool exists(int lane) const { return lane < length_of(source_.x); }

  Value* shorts_from(int first) {
    Value *low = integers_from(first), *high = exists(first + lanes_) ? integers_from(first + lanes_) : low;
    Value* shorts = call(kPackToI16, {low, high});
    if (!source_.zero_point) return shorts;
    Value* zero_point = ir_.CreateVectorSplat(2 * lanes_, ir_.CreateFPToSI(source_.zero_point, ir_.getInt16Ty()));
    return ir_.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, shorts, zero_point);
  }

  // A NaN, or a float that is out of range, converts to the lowest i32. For a u8 that is wrong only above the range.
  Value* integers_from(int first) {
    std::vector<int> picks(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) picks[lane] = exists(first + lane) ? first + lane : llvm::PoisonMaskElem;
    Value* x = ir_.CreateShuffleVector(source_.x, picks);
    if (!exists(first + lanes_ - 1)) x = ir_.CreateFreeze(x);
    Value* top = llvm::ConstantFP::get(x->getType(), INT16_MAX);
    Value* is_number = ir_.CreateFCmpORD(x, x);
    x = ir_.CreateSelect(ir_.CreateFCmpOLT(top, x), top, x);
    if (is_signed_) {
      Value* gives_zero = source_.zero_point ? ir_.CreateVectorSplat(lanes_, ir_.CreateFNeg(source_.zero_point))
                                             : llvm::Constant::getNullValue(x->getType());
      x = ir_.CreateSelect(is_number, x, gives_zero);
    }
    const Widths& convert = source_.rounds ? kRoundFloats : kTruncateFloats;
    if (lanes_ < 16) return call(convert, {x});
    constexpr int kAllLanes = 0xFFFF, kUsualRounding = 4;
    Value* unused = llvm::Constant::getNullValue(llvm::FixedVectorType::get(ir_.getInt32Ty(), lanes_));
    return call(convert, {x, unused, ir_.getInt16(kAllLanes), ir_.getInt32(kUsualRounding)});
  }

  Value* call(const Widths& names, llvm::ArrayRef<Value*> operands) {
    return ir_.CreateIntrinsic(llvm::Intrinsic::lookupIntrinsicID(names[std::bit_width(lanes_ / 8U)]), {}, operands);
  }

  llvm::IRBuilder<>& ir_;
  Requantising source_;
  bool is_signed_;
  int lanes_;  // Of a register of floats.
};

}  // namespace

Value* floats_to_bytes(llvm::IRBuilder<>& ir, Value* value, bool is_signed, int register_lanes) {
  const int length = length_of(value);
  const int lanes = std::clamp(static_cast<int>(std::bit_ceil<unsigned>(length)), 4, register_lanes);
  BytePacker packer(ir, take_apart(value), is_signed, lanes);
  Value* result = llvm::PoisonValue::get(llvm::FixedVectorType::get(ir.getInt8Ty(), length));
  for (int first = 0; first < length; first += 4 * lanes) {
    std::vector<int> placed(length, llvm::PoisonMaskElem), joined(length);
    for (int lane = 0; lane < length; ++lane) {
      if (lane >= first && lane < first + 4 * lanes) placed[lane] = lane - first;
      joined[lane] = lane < first ? lane : length + lane;
    }
    Value* part = ir.CreateShuffleVector(packer.bytes_from(first), placed);
    result = first == 0 ? part : ir.CreateShuffleVector(result, part, joined);
  }
  return result;
}

}  // namespace heddle
