#include "passes/attention/arrange.h"

#include <cmath>
#include <utility>

#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "passes/common/axes.h"
#include "passes/common/equalities.h"
#include "passes/common/half_floats.h"

namespace heddle {
namespace {

using enum AttentionKernel::Axis;
using enum AttentionKernel::Result;

// With fewer queries than this, heads that share their keys share a tile too.
constexpr int64_t kFewQueries = 64;

// Heads that share a tile cost a long prompt a little, and heads that don't cost each of a decoder's steps a pass over
// the keys for each head. So queries that follow a cache count as few if they ever are. Those that are their own keys
// have few keys to pass over when they are few, so they count as few only if they always are.
bool are_few(Dim queries, Dim keys) {
  if (same(queries, keys)) return queries.high() < kFewQueries;
  const bool follow_cache = is_certain(le(queries, keys)) && !keys.is_fixed();
  return (follow_cache ? queries.low() : queries.usual()) < kFewQueries;
}

class Arranger {
 public:
  // Cuts the output's axes wherever a term divides them. So grouped heads become a head of keys, and a place in a
  // group.
  explicit Arranger(const AttentionMatch& match) : match_(match) {
    const Dims& shape = match.output->outputs[0]->shape();
    const Dims extents = joined(shape, {match.key.extent(), match.depth.extent()});
    const Axes split = split_axes(extents, {match.k, match.v, match.score, match.top_offset});
    Terms replacements(split.replacements.begin(), split.replacements.end() - 2);
    for (size_t axis = 0; axis < shape.size(); ++axis) extents_ = joined(extents_, split.shapes[axis]);
    output_offset_ = flatten(replacements, shape);
    replacements.push_back(index(count(), match.key.extent()));
    replacements.push_back(index(count() + 1, match.depth.extent()));
    for (Term* term : {&match_.key, &match_.q, &match_.k, &match_.v, &match_.score, &match_.product_offset,
                       &match_.top_offset, &match_.total_offset}) {
      if (*term) *term = substitute(*term, replacements);
    }
  }

  std::optional<AttentionKernel> run(const Graph& graph, MaskExpander& masks) {
    const Equalities equalities(graph);
    const auto covers = [&](Term offset, Dim size) {
      return is_permutation(equalities.resolved(offset), equalities.resolved(size));
    };
    const Dim rows = match_.top->outputs[0]->type.size(), keys = match_.key.extent();
    const Term total_offset = match_.total_offset ? match_.total_offset : match_.top_offset;
    if (!covers(match_.top_offset, rows) || !covers(total_offset, rows) ||
        !covers(match_.product_offset, rows * keys) || uses_index(match_.top_offset, count())) {
      return std::nullopt;
    }
    const Term position = assign_roles();
    const Dim positions = upper_bound(position) + 1;
    const bool shares_tiles = are_few(equalities.resolved(positions), keys);
    const Band band = extract_band(graph, masks.expand(match_.score, positions * keys), match_.key, position,
                                   half_dtype_of(match_.q, match_.k).value_or(DType::F32));
    for (int axis = 0; axis < count(); ++axis) {
      if (uses_index(total_offset, axis) != uses_index(match_.top_offset, axis)) return std::nullopt;
      const bool stays_apart = !shares_tiles || uses_index(band.begin, axis) || uses_index(band.end, axis);
      if (roles_[axis] == kM && index(axis, extents_[axis]) != position && stays_apart) roles_[axis] = kBatch;
    }

    Terms at(count());
    const Dims sizes{merge(kBatch, position, at), merge(kM, position, at), merge(kN, position, at)};
    at.insert(at.end(), {index(kKey, keys), index(kDepth, match_.depth.extent())});
    const auto placed = [&](Term term) { return substitute(term, at); };
    const auto [output, total] = output_and_total();
    return AttentionKernel{
        .batch = sizes[kBatch],
        .m = sizes[kM],
        .n = sizes[kN],
        .keys = keys,
        .depth = match_.depth.extent(),
        .q = placed(match_.q),
        .k = placed(match_.k),
        .v = placed(match_.v),
        .score = placed(band.score),
        .begin = placed(band.begin),
        .end = placed(band.end),
        .drops_nan = match_.drops_nan,
        .stores = {{0, placed(output_offset_), output}},
        .row_stores = {{1, placed(total_offset), total}, {2, placed(match_.top_offset), local(kTop, DType::F32)}}};
  }

 private:
  int count() const { return static_cast<int>(extents_.size()); }

  // What the graph calls so, from the kernel's Locals.
  std::pair<Term, Term> output_and_total() const {
    const Term total = local(kTotal, DType::F32);
    // For a row that is wholly masked a kernel's total is 0. The graph's is NaN, unless it guards against that.
    const auto unless_masked = [&](Term term) {
      return match_.zeroes_masked_rows ? term : select(lt(0, total), term, constant_like(total, NAN));
    };
    const Term divisor = match_.zeroes_masked_rows ? select(eq(total, 0), 1, total) : total;
    Term factor = match_.total_offset ? 1 / divisor : unless_masked(1);
    if (match_.drops_nan) factor = select(lt(0, total), factor, 0);
    // In a step with no keys, both are sums of nothing. A division that comes after them is 0 / 0.
    const Term has_keys = lt(0, match_.key.extent());
    const Term output = local(kSum, DType::F32) * factor;
    return {match_.division ? output : zero_unless(has_keys, output), zero_unless(has_keys, unless_masked(total))};
  }

  // Returns the queries' position: of the axes that keys and values don't have, the softmax's innermost.
  Term assign_roles() {
    for (int axis = 0; axis < count(); ++axis) {
      roles_.push_back(!uses_index(match_.top_offset, axis)                       ? kN
                       : uses_index(match_.k, axis) || uses_index(match_.v, axis) ? kBatch
                                                                                  : kM);
    }
    Term position = 0;
    for (const auto& [atom, stride] : parts_by_stride(match_.top_offset)) {
      if (atom.kind() == TermKind::Index && roles_[atom.id()] == kM) position = atom;
    }
    return position;
  }

  // Makes the axes of one role the digits of its index, and returns its extent. The position leads, so that the band
  // still grows with m.
  Dim merge(AttentionKernel::Axis role, Term position, Terms& at) const {
    std::vector<int> axes;
    for (int axis = 0; axis < count(); ++axis) {
      if (roles_[axis] == role) axes.insert(index(axis, extents_[axis]) == position ? axes.begin() : axes.end(), axis);
    }
    return merge_axes(extents_, axes, role, at);
  }

  AttentionMatch match_;  // In the axes that were cut.
  Dims extents_;
  std::vector<AttentionKernel::Axis> roles_;
  Term output_offset_;
};

}  // namespace

std::optional<AttentionKernel> arrange(const Graph& graph, const AttentionMatch& match, MaskExpander& masks) {
  return Arranger(match).run(graph, masks);
}

}  // namespace heddle
