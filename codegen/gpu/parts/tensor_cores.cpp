#include "codegen/gpu/parts/tensor_cores.h"

#include <algorithm>

#include <fmt/core.h>

#include "passes/common/bytes.h"
#include "passes/common/half_floats.h"
#include "runtime/support/error.h"

namespace heddle::gpu {
namespace {

constexpr TensorCoreShape kShapes[] = {
    {DType::F16, 16, loop::Intrinsic::MmaF16, true, false},
    {DType::BF16, 16, loop::Intrinsic::MmaBf16, true, false},
    {DType::F32, 8, loop::Intrinsic::MmaTf32, false, true},
    {DType::U8, 32, loop::Intrinsic::MmaBytes, false, false, DType::I32},
    {DType::I8, 32, loop::Intrinsic::MmaBytes, false, false, DType::I32},
    {DType::F8E4M3, 32, loop::Intrinsic::MmaBytes, false, false, DType::F32, true},
    {DType::F8E5M2, 32, loop::Intrinsic::MmaBytes, false, false, DType::F32, true},
};

// The narrowest dtype that is known to hold every value of an operand.
std::string_view held_in(Term operand) { return name_of(half_dtype_of(operand).value_or(operand.dtype())); }

}  // namespace

const TensorCoreShape& tensor_core_shape(DType dtype) {
  const auto* shape = std::ranges::find(kShapes, dtype, &TensorCoreShape::dtype);
  HEDDLE_ASSERT(shape != std::end(kShapes));
  return *shape;
}

std::string tensor_core_objection(Precision precision, const Target& target) {
  const bool lacks = (precision == Precision::Bf16 && !target.gpu->has(Architecture::kBf16)) ||
                     (precision == Precision::Tf32 && !target.gpu->has(Architecture::kTf32));
  return lacks ? fmt::format("{} has no tensor cores for {}", target.name, name_of(precision)) : "";
}

std::string tensor_core_objection(const ContractionKernel& form, const Target& target) {
  if (form.a.dtype() == DType::I32) {
    return byte_dtype_of(form.a) && byte_dtype_of(form.b) ? "" : "its operands are integers of more than 8 bits";
  }
  if (form.a.dtype() != DType::F32) {
    return fmt::format("its sums are {}, and only products with f32 or i32 sums use them", name_of(form.a.dtype()));
  }
  if (form.precision != Precision::F32) return tensor_core_objection(form.precision, target);
  const std::string_view a = held_in(form.a), b = held_in(form.b);
  return fmt::format("its operands are {}, and the precision is f32",
                     a == b ? std::string(a) : fmt::format("{} and {}", a, b));
}

std::string tensor_core_objection(const AttentionKernel& form, const Target& target) {
  if (form.precision != Precision::F32) return tensor_core_objection(form.precision, target);
  const std::string_view q = held_in(form.q), k = held_in(form.k), v = held_in(form.v);
  if (q != k || q != v) return fmt::format("Q is {}, K is {} and V is {}, and the precision is f32", q, k, v);
  if (!half_dtype_of(form.q)) return "Q, K and V are f32, and the precision is f32";
  return fmt::format("Q, K and V are {}, but the probabilities are not, and the precision is f32", q);
}

Factors factors_of(const ContractionKernel& form, const Target& target) {
  const std::optional<DType> a = byte_dtype_of(form.a), b = byte_dtype_of(form.b);
  if (a && b && (is_integer(*a) || target.gpu->has(Architecture::kFp8))) return {*a, *b};
  return {dtype_of(form.precision), dtype_of(form.precision)};
}

}  // namespace heddle::gpu
