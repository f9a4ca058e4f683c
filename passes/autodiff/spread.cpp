#include "passes/autodiff/spread.h"

#include <algorithm>
#include <set>

#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "passes/autodiff/inversion.h"
#include "passes/common/requirements.h"
#include "passes/common/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle::autodiff {
namespace {

// A set, because an inverse's indices may be more than an IndexSet holds.
std::set<int> index_ids(const Terms& terms) {
  std::set<int> ids;
  for (const Term term : subterms(terms)) {
    if (term.kind() == TermKind::Index) ids.insert(term.id());
  }
  return ids;
}

// Their subscripts must read nothing, since padding guards only the outer Read.
bool has_only_reads(Term product) {
  if (product.is(ScalarOp::Mul)) return std::ranges::all_of(product.operands(), has_only_reads);
  return as_read(product) && reads_of(product).size() == 1;
}

// A guarded product of reads, with the guards moved into the factors, so that it is still a product.
class PaddedProduct {
 public:
  PaddedProduct(const Graph& graph, const Guarded& product) : graph_(graph), left_(product.guards) {
    body = with_guards_left(padded(product.value));
  }

  Term body;

 private:
  Term padded(Term term) {
    if (term.is(ScalarOp::Mul)) {
      const Term first = padded(term.operand(0));
      return first * padded(term.operand(1));
    }
    const Term read = as_read(term);
    Terms bounds;
    for (size_t axis = 0; const Dim dim : graph_.source_of(read)->shape()) {
      const Term subscript = read.operand(axis++);
      bounds.insert(bounds.end(), {ge(subscript, 0), lt(subscript, dim)});
    }
    for (const Term bound : bounds) std::erase(left_, bound);
    std::erase_if(bounds, [&](Term bound) { return bound.is_ranged() && is_implied(graph_, bound); });
    return or_zero(bounds, term);
  }

  Term with_guards_left(Term term) const {
    if (term.is(ScalarOp::Mul)) return with_guards_left(term.operand(0)) * term.operand(1);
    return term.is(ScalarOp::Select) ? or_zero(joined(left_, {term.operand(0)}), term.operand(1))
                                     : or_zero(left_, term);
  }

  const Graph& graph_;
  Terms left_;
};

// An axis that a product reads as (j + shift) // period and (j + shift) % period. As two axes they can go to different
// sides of a contraction: groups to its batch, and a stride's phases to its filters.
struct Cut {
  int64_t period = 1;
  Dim shift = 0;
};

// Whether only one factor divides the axis, and the other has many rows for each place on it anyway. So it is with
// attention whose heads share their keys, and there the axis is best left whole, as the batch.
bool only_groups_rows(Term product, const Dims& shape, Term axis, Term division) {
  constexpr int64_t kManyRows = 64;
  const auto divides = [&](Term factor) { return std::ranges::count(subterms(factor), division) > 0; };
  const int whole = divides(product.operand(0)) ? 1 : 0;
  const Term rows = product.operand(whole), other = product.operand(1 - whole);
  const auto is_own = [&](Term index) {
    return !index.as_int() && index.extent().high() >= kManyRows && uses_index(rows, index.id()) &&
           !uses_index(other, index.id());
  };
  const auto takes_phase = [&](Term term) { return term.is(ScalarOp::FloorMod) && uses_index(term, axis.id()); };
  return !divides(rows) && std::ranges::none_of(subterms(product), takes_phase) &&
         std::ranges::any_of(indices(shape), is_own);
}

std::vector<Cut> find_cuts(Term product, const Dims& shape, bool may_pad) {
  std::vector<Cut> cuts(shape.size());
  for (const Term term : subterms(product)) {
    if (!term.is(ScalarOp::FloorMod) && !term.is(ScalarOp::FloorDiv)) continue;
    const int64_t period = term.operand(1).as_int().value_or(0);
    const std::vector<StridedPart> parts = strided_parts(term.operand(0));
    if (period <= 0 || parts.size() != 1 || parts[0].stride != 1) continue;
    const Term axis = parts[0].atom;
    if (axis.kind() != TermKind::Index || axis.id() >= std::ssize(shape)) continue;
    if (only_groups_rows(product, shape, axis, term)) continue;
    // A ranged shift, as padding that follows the image's size gives, stays whole so that it cancels.
    const Dim offset = fixed_part(term.operand(0)), shift = offset - floor_div(offset.low(), period) * period;
    if (!shift.is_fixed() && shift.usual() > axis.extent().usual()) continue;
    if (may_pad || (shift == 0 && is_multiple(axis.extent(), period))) cuts[axis.id()] = {period, shift};
  }
  return cuts;
}

Value* sum_of_products(Builder& builder, const ValueType& type, const Dims& free, Guarded product) {
  const bool is_padded = has_only_reads(product.value);
  std::vector<Cut> cuts = find_cuts(product.value, type.shape, is_padded);
  if (2 * type.rank() > kMaxRank) cuts.assign(cuts.size(), {});
  Dims shape;
  Terms old_indices;
  for (size_t axis = 0; const auto [period, shift] : cuts) {
    const Dim dim = type.shape[axis++];
    const Dims dims = period == 1 ? Dims{dim} : Dims{ceil_div(dim + shift, period), period};
    old_indices.push_back(flatten(indices(dims, static_cast<int>(shape.size())), dims) - shift);
    shape = joined(shape, dims);
  }
  old_indices = joined(old_indices, indices(free, static_cast<int>(shape.size())));
  for (Term& guard : product.guards) guard = substitute(guard, old_indices);
  product.value = substitute(product.value, old_indices);

  const Term body = is_padded ? PaddedProduct(builder.graph(), product).body : product.value;
  Value* sum = builder.statement({type.dtype, shape}, {body, ReduceOp::Sum, free});
  if (shape == type.shape) return sum;
  return builder.map(type, [&](const Terms& j) {
    Terms at;
    for (size_t axis = 0; const auto [period, shift] : cuts) {
      const Term position = j[axis++] + shift;
      at = joined(at, period == 1 ? Terms{position} : Terms{floor_div(position, period), floor_mod(position, period)});
    }
    return read(sum, at);
  });
}

bool stays_a_product(const Guarded& share) {
  const auto is_static = [](Term term) { return !term.has(TermKind::Read) && !term.has(TermKind::Checked); };
  if (!share.value.is(ScalarOp::Mul)) return false;
  return share.guards.empty() || (has_only_reads(share.value) && std::ranges::all_of(share.guards, is_static) &&
                                  std::ranges::all_of(reads_of(share.value), [&](Term read) {
                                    return std::ranges::all_of(read.operands(), is_static);
                                  }));
}

Terms inverted(const Inverse& inverse, const Terms& guards) {
  Terms result;
  for (const Term guard : guards) {
    if (const Term moved = inverse(guard); moved.as_int() != 1) result.push_back(moved);
  }
  return result;
}

// The guards that hold of a whole element, whichever steps read it.
Terms lasting_guards(const Inverse& inverse, const Terms& guards, int rank) {
  Terms lasting = joined(inverse.in_range, inverted(inverse, guards));
  const auto varies = [&](Term guard) {
    const std::set<int> ids = index_ids({guard});
    return !ids.empty() && *ids.rbegin() >= rank;
  };
  lasting.erase(std::ranges::find_if(lasting, varies), lasting.end());
  return lasting.size() > inverse.in_range.size() ? lasting : Terms();
}

// A plain copy needs no node.
Value* statement_or_source(Builder& builder, const ValueType& type, const Statement& statement) {
  const Term copied = statement.reduced.empty() ? as_read(statement.body) : Term();
  Value* source = copied && subscripts_of(copied) == indices(type.shape) ? builder.graph().source_of(copied) : nullptr;
  return source && source->type == type ? source : builder.statement(type, statement);
}

Value* gathered(Builder& builder, ValueType type, const Inverse& inverse, const Guarded& share, Term product) {
  const Guarded moved{joined(joined(inverse.in_range, inverted(inverse, share.guards)), inverse.matches),
                      inverse(share.value)};
  const Term body = or_zero(moved.guards, moved.value);
  if (!inverse.free.empty()) {
    const Guarded plain{moved.guards, product ? inverse(product) : Term()};
    if (product && stays_a_product(plain)) return sum_of_products(builder, type, inverse.free, plain);
    return builder.statement(type, {body, ReduceOp::Sum, inverse.free});
  }
  // A half float that is only moved stays one, so that a product further up still runs on tensor cores.
  const Term copied = as_read(moved.value);
  if (copied && is_half(copied.dtype())) type.dtype = copied.dtype();
  return statement_or_source(builder, type, {body});
}

// The statement's indices fall into four groups. The leading and trailing axes that are read in step with one are the
// scatter's independent lines, and the indices that choose an element lie along a line. The rest are summed first.
Value* scattered(Builder& builder, const ValueType& type, const Terms& subscripts, const Guarded& share,
                 const Dims& extents) {
  std::set<int> taken;
  const auto is_in_step = [&](int axis) {
    const Term subscript = subscripts[axis];
    if (subscript.as_int()) return type.shape[axis] == 1;
    return subscript.kind() == TermKind::Index && subscript.extent() == type.shape[axis] &&
           taken.insert(subscript.id()).second;
  };
  int first = 0, last = type.rank();
  while (is_in_step(first)) ++first;
  while (is_in_step(last - 1)) --last;
  const Term offset = flatten(part(subscripts, first, last), part(type.shape, first, last));
  const std::set<int> choosing = index_ids(joined(share.guards, {offset}));

  Terms along, summed;
  for (const Term index : indices(extents)) {
    if (!index.as_int() && !taken.contains(index.id()))
      (choosing.contains(index.id()) ? along : summed).push_back(index);
  }
  // A step that the guards leave out adds 0 at position 0. Where the lines are empty, this axis leaves no steps at all.
  const Dim has_room = share.guards.empty() ? 1 : minimum(element_count(part(type.shape, first, last)), 1);
  if (has_room != 1) along.push_back(index(static_cast<int>(extents.size()), has_room));
  const Terms leading = joined(part(subscripts, 0, first), along), order = joined(leading, from(subscripts, last));
  Terms renumbered(extents.size() + 1);
  Dims dims;
  for (const Term old : joined(order, summed)) {
    dims.push_back(old.as_int() ? 1 : old.extent());
    if (!old.as_int()) renumbered[old.id()] = index(static_cast<int>(dims.size()) - 1, dims.back());
  }

  const bool is_same_for_inner = std::ranges::none_of(
      from(subscripts, last), [&](Term index) { return !index.as_int() && choosing.contains(index.id()); });
  Value* positions = builder.statement({DType::I64, part(dims, 0, is_same_for_inner ? leading.size() : order.size())},
                                       {substitute(or_zero(share.guards, offset), renumbered)});
  const DType wide = widened(type.dtype);
  Value* updates = statement_or_source(
      builder, {wide, part(dims, 0, order.size())},
      {substitute(or_zero(share.guards, share.value), renumbered), ReduceOp::Sum, from(dims, order.size())});
  Value* zeros = filled(builder, type.shape, Scalar::from_int(0, wide));
  Value* sum = swept(builder, {.kind = Sweep::Kind::Scatter, .op = ReduceOp::Sum}, {zeros, positions, updates}, first,
                     static_cast<int>(leading.size()), zeros->type);
  return converted(builder, sum, type.dtype);
}

bool is_sum_of_indices(Term term) {
  return is_bounded(term) && std::ranges::all_of(strided_parts(term), [](const StridedPart& part) {
           return part.atom.kind() == TermKind::Index;
         });
}

// Whether the read picks a whole matrix by data, and its share is an outer product, as that of an expert's weights is.
bool picks_matrix(const Terms& subscripts, Term product) {
  if (!product || !product.is(ScalarOp::Mul)) return false;
  std::array<bool, 2> has_own_axis{};
  int picked = 0;
  for (const Term subscript : subscripts) {
    picked += subscript.has(TermKind::Read) ? 1 : 0;
    if (subscript.kind() != TermKind::Index) continue;
    for (const int side : {0, 1}) has_own_axis[side] |= !uses_index(product.operand(1 - side), subscript.id());
  }
  return picked == 1 && has_own_axis[0] && has_own_axis[1];
}

// Each subscript that is not affine gives way to a new index, and a guard keeps the steps at which the two are equal.
Gradient matched(Builder& builder, const Share& share, Steps steps, Term value) {
  const Value* tensor = builder.graph().source_of(share.read);
  Terms subscripts = subscripts_of(share.read), guards = from(share.gradient.guards, steps.idle_guards);
  for (int axis = 0; axis < tensor->rank(); ++axis) {
    if (is_sum_of_indices(subscripts[axis])) continue;
    const Term own = index(static_cast<int>(steps.extents.size()), tensor->shape()[axis]);
    steps.extents.push_back(tensor->shape()[axis]);
    guards.push_back(eq(std::exchange(subscripts[axis], own), own));
  }
  const std::optional<Inverse> inverse = Inverse::of(subscripts, tensor->shape(), steps.extents);
  HEDDLE_ASSERT(inverse);
  return {gathered(builder, tensor->type, *inverse, {guards, value}, Term())};
}

// The one affine sum of several indices that a subscript is a function of, as a bucket is of the distance i - j.
Term inner_sum(Term subscript) {
  for (const Term part : subscript.has(TermKind::Read) ? Terms() : subterms(subscript)) {
    if (part == subscript || !is_sum_of_indices(part) || strided_parts(part).size() < 2) continue;
    const Term rest = transform(subscript, [&](Term term) { return term == part ? local(0, DType::I64) : term; });
    if (!rest.has(TermKind::Index)) return part;
  }
  return {};
}

// An inverse solves for the first index that it can, and sums over the others. With the indices numbered backwards, a
// diagonal of attention's scores is summed over its queries, which can then be taken a chunk at a time.
Gradient spread_backwards(Builder& builder, Share share, Steps steps) {
  std::ranges::reverse(steps.extents);
  Terms at = indices(steps.extents);
  std::ranges::reverse(at);
  for (Term* term : {&share.read, &share.gradient.value, &steps.product}) *term = *term ? substitute(*term, at) : *term;
  for (Term& guard : share.gradient.guards) guard = substitute(guard, at);
  return spread(builder, share, steps);
}

// Such a read is one of a small table that has an entry for each value of the sum. The table's gradient is a statement,
// and only that is scattered.
std::optional<Gradient> through_table(Builder& builder, const Share& share, const Steps& steps) {
  const Value* tensor = builder.graph().source_of(share.read);
  const Terms subscripts = subscripts_of(share.read);
  const auto odd = std::ranges::find_if_not(subscripts, is_sum_of_indices);
  if (odd == subscripts.end() || !std::all_of(odd + 1, subscripts.end(), is_sum_of_indices)) return std::nullopt;
  const int axis = static_cast<int>(odd - subscripts.begin());
  const Term sum = inner_sum(*odd);
  if (!sum || odd->has(TermKind::Checked) || !is_within(*odd, tensor->shape()[axis])) return std::nullopt;
  const Dim least = lower_bound(sum);
  const Dims shape = with(tensor->shape(), axis, maximum(upper_bound(sum) - least + 1, 0));
  if (shape[axis].high() >= element_count(steps.extents).high()) return std::nullopt;
  const Term entry = transform(*odd, [&](Term term) { return term == sum ? local(0, DType::I64) : term; });
  const Terms own = indices(shape);
  const Term element = as_read(read(tensor, with(own, axis, transform(entry, [&](Term term) {
                                                   return term.kind() == TermKind::Local ? own[axis] + least : term;
                                                 }))));
  const Value* table = builder.statement({tensor->dtype(), shape}, {cast(element, widened(tensor->dtype()))});
  const Share tabled{as_read(read(table, with(subscripts, axis, sum - least))), share.gradient};
  const Value* sums = spread_backwards(builder, tabled, steps).value;
  return Gradient{spread(builder, {element, {.value = read(sums, own)}}, {shape}).value};
}

}  // namespace

Gradient spread(Builder& builder, const Share& share, const Steps& steps) {
  const ValueType& type = builder.graph().source_of(share.read)->type;
  const Terms subscripts = subscripts_of(share.read);
  const Guarded tested{from(share.gradient.guards, steps.idle_guards), share.gradient.value};
  std::optional<Inverse> inverse = Inverse::of(subscripts, type.shape, steps.extents);
  if (!inverse && picks_matrix(subscripts, steps.product)) return matched(builder, share, steps, steps.product);
  if (!inverse && !steps.may_scatter) return matched(builder, share, steps, share.gradient.value);
  if (const auto sums = inverse ? std::nullopt : through_table(builder, share, steps)) return *sums;
  if (!inverse) return {scattered(builder, type, subscripts, tested, steps.extents)};
  // An index may run over another dim than its axis has, where the two are required to be equal.
  std::erase_if(inverse->in_range, [&](Term test) { return test.is_ranged() && is_implied(builder.graph(), test); });
  return {gathered(builder, type, *inverse, tested, steps.product),
          lasting_guards(*inverse, share.gradient.guards, type.rank())};
}

}  // namespace heddle::autodiff
