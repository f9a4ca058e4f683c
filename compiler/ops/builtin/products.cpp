// Matrix products. Each is one sum of a product of two reads, which is how fusion knows a contraction.

#include "compiler/ops/builtin/products.h"

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

Dim inner_dim(Builder& b, Dim columns, Dim rows) {
  return b.agree(columns, rows,
                 [&] { return fmt::format("expected the inner dims to agree, found {} and {}", columns, rows); });
}

void matmul(Expansion& e) { e.set_output(0, matrix_product(e, e.input(0), e.input(1), e.input(0)->dtype())); }

void gemm(Expansion& e) {
  const Value *a = of_rank_at_least(e, 0, 1), *b = of_rank(e, 1, 2);
  const int last = a->rank() - 1, flip_b = flag(e, "transB") ? 1 : 0;
  const auto flipped_like_a = [&](auto items) {
    if (flag(e, "transA") && last > 0) std::swap(items[last - 1], items[last]);
    return items;
  };
  const Dim inner = inner_dim(e, flipped_like_a(a->shape())[last], b->shape()[flip_b]);
  const Dims shape = with(flipped_like_a(a->shape()), last, b->shape()[1 - flip_b]);
  const double alpha = e.get<double>("alpha"), beta = e.get<double>("beta");
  const Value* c = broadcasting_to(e, 2, shape);
  const bool adds = c != nullptr && beta != 0, is_plain = alpha == 1 && !adds;
  Value* product =
      e.reduce({is_plain ? a->dtype() : widened(a->dtype()), shape}, ReduceOp::Sum, {inner},
               [&](const Terms& i, const Terms& k) {
                 return read(a, flipped_like_a(with(i, last, k[0]))) * read(b, with(Terms(2, i[last]), flip_b, k[0]));
               });
  if (is_plain) return e.set_output(0, product);
  const DType dtype = alpha == 1 && beta == 1 ? product->dtype() : real_dtype(a->dtype());
  const auto scaled = [&](Term x, double factor) {
    return factor == 1 ? cast(x, dtype) : cast(x, dtype) * real(factor, dtype);
  };
  e.set_output(0, e.map({a->dtype(), shape}, [&](const Terms& i) {
    const Term y = scaled(read(product, i), alpha);
    return adds ? y + scaled(read_broadcast(c, i), beta) : y;
  }));
}

void grouped_matmul(Expansion& e) {
  const Value *x = of_rank(e, 0, 2), *weights = of_rank(e, 1, 3);
  const bool flips = flag(e, "transB");
  const Dim rows = x->shape()[0], groups = weights->shape()[0], columns = weights->shape()[flips ? 1 : 2];
  const Dim inner = inner_dim(e, x->shape()[1], weights->shape()[flips ? 2 : 1]);
  const Value *chosen = of_shape(e, 2, with(of_rank(e, 2, 2)->shape(), 0, rows)),
              *bias = of_shape(e, 3, {groups, columns});
  const Dims shape = joined(chosen->shape(), {columns});
  check_indexable(e, groups, shape);
  const auto group = [&](const Terms& i) {
    return groups == 0 ? Term(0) : checked(cast(read(chosen, {i[0], i[1]}), DType::I64), groups);
  };
  const Value* product =
      e.reduce({widened(x->dtype()), shape}, ReduceOp::Sum, {inner}, [&](const Terms& i, const Terms& k) {
        return read(x, {i[0], k[0]}) * read(weights, {group(i), flips ? i[2] : k[0], flips ? k[0] : i[2]});
      });
  e.set_output(0, e.map({x->dtype(), product->shape()}, [&](const Terms& i) {
    return bias != nullptr ? read(product, i) + read(bias, {group(i), i[2]}) : read(product, i);
  }));
}

// Gaussian elimination with partial pivoting. Each step leaves a matrix one smaller.
void determinant(Expansion& e) {
  constexpr int64_t kLargestOrder = 4096;
  const Value* matrix = of_rank_at_least(e, 0, 2);
  const Dims batch = part(matrix->shape(), 0, matrix->rank() - 2);
  const int rows = static_cast<int>(batch.size());
  constexpr std::string_view kOrder = "the matrix's order";
  const int64_t order = in_range(kOrder, require_fixed(matrix->shape()[rows], kOrder), 0, kLargestOrder);
  of_shape(e, 0, joined(batch, {order, order}));
  const DType dtype = widened(matrix->dtype());
  Value* product = filled(e, batch, Scalar::from_int(1, dtype));
  for (int64_t n = order; n > 0; --n) {
    const auto entry = [&](const Terms& i, Term row, Term column) {
      return read(matrix, joined(part(i, 0, rows), {row, column}));
    };
    const Value* sizes =
        e.map({dtype, joined(batch, {n})}, [&](const Terms& i) { return apply(ScalarOp::Abs, entry(i, i[rows], 0)); });
    const Value* pivots = extreme_position(e, ReduceOp::Max, sizes, rows, false, false);
    const auto pivot = [&](const Terms& i) { return clamp(read(pivots, part(i, 0, rows)), 0, n - 1); };
    product = e.map(product->type, [&](const Terms& i) {
      return read(product, i) * select(eq(pivot(i), 0), entry(i, 0, 0), -entry(i, pivot(i), 0));
    });
    matrix = e.map({dtype, joined(batch, {n - 1, n - 1})}, [&](const Terms& i) {
      const Term row = select(eq(i[rows] + 1, pivot(i)), 0, i[rows] + 1), column = i[rows + 1] + 1;
      const Term divisor = entry(i, pivot(i), 0), factor = zero_unless(ne(divisor, 0), entry(i, row, 0) / divisor);
      return entry(i, row, column) - factor * entry(i, pivot(i), column);
    });
  }
  e.set_output(0, converted(e, product, e.input(0)->dtype()));
}

constexpr Definition kProductOps[] = {
    {"MatMul", "A:number B:=A -> Y", "The matrix product, with NumPy's rules for vectors and batches.", matmul},
    {"Gemm", "A:number B:=A C?:=A -> Y; alpha=1.0 beta=1.0 transA=0 transB=0",
     "alpha * A B + beta * C, where B is a matrix and A has any rank from 1 up.", gemm},
    {"GroupedMatMul", "input:float weights:=input group_indices:index bias?:=input -> output; transB=0",
     "Multiplies each row by the matrices that its indices choose, as a mixture of experts does.", grouped_matmul},
    {"Det", "X:float -> Y", "The determinant of each matrix, of order up to 4096.", determinant},
};

}  // namespace

Value* matrix_product(Builder& builder, const Value* a, const Value* b, DType dtype) {
  if (a->rank() == 0 || b->rank() == 0) fail_input("expected operands of rank 1 or more, found a scalar");
  const auto batch_of = [](const Value* x) { return part(x->shape(), 0, std::max(x->rank() - 2, 0)); };
  const bool has_rows = a->rank() > 1, has_columns = b->rank() > 1;
  const Dim inner = inner_dim(builder, a->shape().back(), b->shape()[has_columns ? b->rank() - 2 : 0]);
  Dims shape = builder.broadcast(batch_of(a), batch_of(b));
  const size_t batch = shape.size();
  if (has_rows) shape.push_back(a->shape()[a->rank() - 2]);
  if (has_columns) shape.push_back(b->shape().back());
  return builder.reduce({dtype, shape}, ReduceOp::Sum, {inner}, [&](const Terms& i, const Terms& k) {
    const Term left = read_broadcast(a, joined(part(i, 0, has_rows ? batch + 1 : batch), k));
    const Term right = read_broadcast(b, has_columns ? joined(part(i, 0, batch), {k[0], i.back()}) : k);
    return cast(left, widened(dtype)) * cast(right, widened(dtype));
  });
}

void add_products(Registry& registry) { add_all(registry, kProductOps); }

}  // namespace heddle::builtin
