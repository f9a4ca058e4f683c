#include "codegen/gpu/parts/fragments.h"

namespace heddle::gpu {

using namespace loop;

Expr load_fragment(Lowering& lowering, const WarpOperand& operand, Factor factor, Term lane, int64_t outer, int64_t k,
                   Term stage) {
  const Array& array = operand.tile.array;
  const TensorCoreShape& shape = tensor_core_shape(array.dtype);
  const auto offset = [&](Term matrix, Term outer_within, Term k_within) {
    const Term low = floor_mod(matrix, 2), high = floor_div(matrix, 2);
    return operand.offset(outer + (factor == Factor::A ? low : high) * kMatrixRows + outer_within,
                          k + (factor == Factor::A ? high : low) * (shape.depth / 2) + k_within, stage);
  };
  // For ldmatrix, each 8 threads give the rows of one matrix.
  const Term matrix = floor_div(lane, kMatrixRows), row = floor_mod(lane, kMatrixRows);
  if (operand.is_k_major) return call(Intrinsic::LoadMatrices, {lowering.address(array, offset(matrix, row, 0))});
  if (shape.transposes) {
    return call(Intrinsic::LoadMatricesTransposed, {lowering.address(array, offset(matrix, 0, row))});
  }
  // ldmatrix transposes 16-bit elements only.
  Exprs registers;
  for (int i = 0; i < 4; ++i)
    registers.push_back(lowering.load(array, offset(i, floor_div(lane, 4), floor_mod(lane, 4))));
  return bitcast(concat(registers), DType::U32);
}

Expr round_fragment(DType dtype, const Expr& fragment) {
  if (!tensor_core_shape(dtype).truncates) return fragment;
  return bitcast(call(Intrinsic::RoundToTf32, {bitcast(fragment, DType::F32)}), DType::U32);
}

Expr multiply_fragments(Factors factors, const Expr& a, const Expr& half_of_b, const Expr& sums) {
  const TensorCoreShape& shape = tensor_core_shape(factors.a);
  if (shape.mma != Intrinsic::MmaBytes) return call(shape.mma, {a, half_of_b, sums});
  // Starting each short sum from zero takes no second set of registers.
  const Expr products = call(shape.mma, {shape.has_short_sums ? constant(0, sums.type()) : sums, a, half_of_b,
                                         i32(static_cast<int>(factors.a)), i32(static_cast<int>(factors.b))});
  return shape.has_short_sums ? sums + products : products;
}

}  // namespace heddle::gpu
