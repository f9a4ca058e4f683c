// Constants, casts and ScalarOps in LLVM IR. LLVM leaves undefined much that scalar_op.h defines, so those cases are
// spelled out; with a constant operand they fold away.
#include "codegen/llvm/byte_floats.h"
#include "codegen/llvm/emitter.h"
#include "runtime/support/error.h"
#include "runtime/tensor/half.h"

namespace heddle {
namespace {

using llvm::ConstantInt;
using llvm::IRBuilder;
using llvm::Value;
using enum ScalarOp;

Value* zero_like(Value* value) { return llvm::Constant::getNullValue(value->getType()); }

Value* divide(IRBuilder<>& ir, ScalarOp op, bool is_signed, Value* a, Value* b) {
  const bool wants_quotient = op == Div || op == FloorDiv;
  Value* one = ConstantInt::get(b->getType(), 1);
  // Dividing by 1 instead gives the right remainder, 0, in both special cases.
  Value* special = ir.CreateIsNull(b);
  if (is_signed) special = ir.CreateOr(special, ir.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(b->getType())));
  Value* divisor = ir.CreateSelect(special, one, b);
  Value* quotient = is_signed ? ir.CreateSDiv(a, divisor) : ir.CreateUDiv(a, divisor);
  Value* remainder = is_signed ? ir.CreateSRem(a, divisor) : ir.CreateURem(a, divisor);
  if (is_signed && (op == FloorDiv || op == FloorMod)) {
    Value* rounded_up = ir.CreateAnd(ir.CreateIsNotNull(remainder), ir.CreateIsNeg(ir.CreateXor(remainder, divisor)));
    quotient = ir.CreateSub(quotient, ir.CreateZExt(rounded_up, a->getType()));
    remainder = ir.CreateSelect(rounded_up, ir.CreateAdd(remainder, divisor), remainder);
  }
  // For 0 and for -1 the quotient is the product.
  return wants_quotient ? ir.CreateSelect(special, ir.CreateMul(a, b), quotient) : remainder;
}

Value* shift(IRBuilder<>& ir, ScalarOp op, bool is_signed, Value* a, Value* count) {
  Value* last = ConstantInt::get(a->getType(), a->getType()->getScalarSizeInBits() - 1);
  Value* in_range = ir.CreateICmpULE(count, last);
  if (op == Shr && is_signed) return ir.CreateAShr(a, ir.CreateSelect(in_range, count, last));
  // Without the mask, NVPTX takes this for PTX's own clamping shift, which sees only 32 bits of a 64-bit count.
  Value* masked = ir.CreateAnd(count, last);
  return ir.CreateSelect(in_range, op == Shl ? ir.CreateShl(a, masked) : ir.CreateLShr(a, masked), zero_like(a));
}

Value* on_integers(IRBuilder<>& ir, ScalarOp op, DType dtype, Value* a, Value* b, bool no_overflow) {
  namespace intrinsic = llvm::Intrinsic;
  const bool is_signed = is_signed_integer(dtype);
  if (dtype == DType::Bool && (op == Min || op == Max)) op = op == Min ? And : Or;
  if (op == Add) return ir.CreateAdd(a, b, "", false, no_overflow);
  if (op == Sub) return ir.CreateSub(a, b, "", false, no_overflow);
  if (op == Mul) return ir.CreateMul(a, b, "", false, no_overflow);
  if (op == Min) return ir.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
  if (op == Max) return ir.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
  if (op == Neg) return ir.CreateNeg(a);
  if (op == Abs) return is_signed ? ir.CreateBinaryIntrinsic(intrinsic::abs, a, ir.getFalse()) : a;
  if (op == And) return ir.CreateAnd(a, b);
  if (op == Or) return ir.CreateOr(a, b);
  if (op == Xor) return ir.CreateXor(a, b);
  if (op == Not) return ir.CreateNot(a);
  if (op == Shl || op == Shr) return shift(ir, op, is_signed, a, b);
  if (op == Eq) return ir.CreateICmpEQ(a, b);
  if (op == Ne) return ir.CreateICmpNE(a, b);
  if (op == Lt) return is_signed ? ir.CreateICmpSLT(a, b) : ir.CreateICmpULT(a, b);
  if (op == Le) return is_signed ? ir.CreateICmpSLE(a, b) : ir.CreateICmpULE(a, b);
  HEDDLE_ASSERT(op >= Div && op <= FloorMod);
  return divide(ir, op, is_signed, a, b);
}

// Null for what is left to the target's math functions.
Value* on_floats(IRBuilder<>& ir, ScalarOp op, Value* a, Value* b) {
  namespace intrinsic = llvm::Intrinsic;
  if (op == Add) return ir.CreateFAdd(a, b);
  if (op == Sub) return ir.CreateFSub(a, b);
  if (op == Mul) return ir.CreateFMul(a, b);
  if (op == Div) return ir.CreateFDiv(a, b);
  if (op == Min) return ir.CreateMinimum(a, b);
  if (op == Max) return ir.CreateMaximum(a, b);
  if (op == Neg) return ir.CreateFNeg(a);
  if (op == Abs) return ir.CreateUnaryIntrinsic(intrinsic::fabs, a);
  if (op == Eq) return ir.CreateFCmpOEQ(a, b);
  if (op == Ne) return ir.CreateFCmpUNE(a, b);
  if (op == Lt) return ir.CreateFCmpOLT(a, b);
  if (op == Le) return ir.CreateFCmpOLE(a, b);
  if (op == Floor) return ir.CreateUnaryIntrinsic(intrinsic::floor, a);
  if (op == Ceil) return ir.CreateUnaryIntrinsic(intrinsic::ceil, a);
  if (op == Round) return ir.CreateUnaryIntrinsic(intrinsic::roundeven, a);
  if (op == Sqrt) return ir.CreateUnaryIntrinsic(intrinsic::sqrt, a);
  return nullptr;
}

// Makes a 64-bit integer exact in an f64. If that drops any bits, the lowest that is kept is set.
Value* round_to_odd_for_f64(IRBuilder<>& ir, Value* value, bool is_signed) {
  constexpr uint64_t kDropped = (1 << 11) - 1, kLargestExact = uint64_t{1} << 53;
  const auto constant = [&](uint64_t number) { return ConstantInt::get(value->getType(), number); };
  Value* carry = ir.CreateAdd(ir.CreateAnd(value, kDropped), constant(kDropped));
  Value* rounded = ir.CreateAnd(ir.CreateOr(value, carry), ~kDropped);
  Value* magnitude = is_signed ? ir.CreateBinaryIntrinsic(llvm::Intrinsic::abs, value, ir.getFalse()) : value;
  return ir.CreateSelect(ir.CreateICmpULE(magnitude, constant(kLargestExact)), value, rounded);
}

}  // namespace

Value* Emitter::emit_constant(Scalar value, int lanes) {
  llvm::Type* type = type_of({value.dtype(), lanes});
  if (is_small(value.dtype())) return ConstantInt::get(type, narrow_float(value.as_float(), value.dtype()));
  if (is_float(value.dtype())) return llvm::ConstantFP::get(type, value.as_float());
  return ConstantInt::get(type, value.bits(), is_signed_integer(value.dtype()));
}

Value* Emitter::emit_apply(ScalarOp op, DType dtype, const Values& operands, bool no_overflow) {
  if (op == Select) return ir_.CreateSelect(operands[0], operands[1], operands[2]);
  if (!is_float(dtype)) return on_integers(ir_, op, dtype, operands.front(), operands.back(), no_overflow);
  Value* result = on_floats(ir_, op, operands.front(), operands.back());
  return result ? result : emit_math(op, operands);
}

Value* Emitter::emit_cast(Value* value, DType from, DType to) {
  if (from == to) return value;
  if (is_storage_only(from)) return emit_cast(widen(value, from), DType::F32, to);
  if (is_storage_only(to)) {
    // Going through a rounded f32 would round twice.
    const bool fits_f32 = from == DType::F32 || size_of(from) <= 2;
    if (is_integer(from) && size_of(from) == 8) value = round_to_odd_for_f64(ir_, value, is_signed_integer(from));
    return narrow(fits_f32 ? emit_cast(value, from, DType::F32) : round_to_odd_f32(emit_cast(value, from, DType::F64)),
                  to);
  }
  if (to == DType::Bool) return emit_apply(Ne, from, {value, zero_like(value)});
  llvm::Type* type = type_of({to, lanes_of(value)});
  if (!is_float(from)) {
    if (!is_float(to)) return ir_.CreateIntCast(value, type, is_signed_integer(from));
    return is_signed_integer(from) ? ir_.CreateSIToFP(value, type) : ir_.CreateUIToFP(value, type);
  }
  if (is_float(to)) return ir_.CreateFPCast(value, type);
  return float_to_integer(value, to);
}

Value* Emitter::float_to_integer(Value* value, DType to) {
  llvm::Type* type = type_of({to, lanes_of(value)});
  const auto saturating = is_signed_integer(to) ? llvm::Intrinsic::fptosi_sat : llvm::Intrinsic::fptoui_sat;
  return ir_.CreateIntrinsic(saturating, {type, value->getType()}, {value});
}

// Truncates an f64 and sets the last bit if that lost anything, so that a later rounding to fewer bits is the only one.
Value* Emitter::round_to_odd_f32(Value* value) {
  llvm::Type* bits_type = type_of({DType::U32, lanes_of(value)});
  Value* nearest = ir_.CreateFPTrunc(value, type_of({DType::F32, lanes_of(value)}));
  Value* back = ir_.CreateFPExt(nearest, value->getType());
  Value* magnitude = on_floats(ir_, Abs, value, value);
  Value* grew = ir_.CreateFCmpOLT(magnitude, on_floats(ir_, Abs, back, back));
  Value* bits = ir_.CreateBitCast(nearest, bits_type);
  Value* truncated = ir_.CreateSub(bits, ir_.CreateZExt(grew, bits_type));
  Value* inexact = ir_.CreateZExt(ir_.CreateFCmpONE(back, value), bits_type);
  return ir_.CreateBitCast(ir_.CreateOr(truncated, inexact), nearest->getType());
}

Value* Emitter::widen(Value* value, DType from) {
  if (is_small(from)) return widen_byte_float(ir_, value, from);
  return ir_.CreateFPExt(value, type_of({DType::F32, lanes_of(value)}));
}

Value* Emitter::narrow(Value* value, DType to) {
  if (is_small(to)) return narrow_to_byte_float(ir_, value, to);
  return ir_.CreateFPTrunc(value, type_of({to, lanes_of(value)}));
}

}  // namespace heddle
