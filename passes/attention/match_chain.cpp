#include "passes/attention/match_chain.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "compiler/builder/idioms.h"
#include "passes/common/axes.h"
#include "passes/common/equalities.h"
#include "passes/common/half_floats.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

using enum ScalarOp;

constexpr size_t kLargestWeight = 600, kMostProducts = 3;

bool is_any(const Node& node) {
  const Statement& statement = *node.as<Statement>();
  return statement.reduction == ReduceOp::Max && statement.body.kind() == TermKind::Cast &&
         statement.body.operand(0).dtype() == DType::Bool;
}

// Whether a term is zero, or false, wherever one of its parts is, if the others are finite.
bool vanishes_with(Term root, Term part) {
  std::unordered_set<Term> zeros = {part};
  for (const Term term : subterms(root)) {
    const auto is_zero = [&](size_t operand) { return zeros.contains(term.operand(operand)); };
    const bool holds = term.kind() == TermKind::Constant                               ? term == constant_like(term, 0)
                       : term.kind() == TermKind::Cast || term.is(Neg) || term.is(Div) ? is_zero(0)
                       : term.is(Mul)                                                  ? is_zero(0) || is_zero(1)
                       : term.is(Add) || term.is(Sub) || term.is(Ne) ? is_zero(0) && is_zero(1)
                                                                     : term.is(Select) && is_zero(1) && is_zero(2);
    if (holds) zeros.insert(term);
  }
  return zeros.contains(root);
}

class ChainMatcher {
 public:
  ChainMatcher(const Graph& graph, Node& node, const ChainSetting& setting)
      : graph_(graph), node_(node), setting_(setting), extents_(domain_of(node)) {}

  std::optional<Chain> run() {
    const Term body = body_of(node_);
    if (body.dtype() != DType::F32 || (node_.as<Statement>()->reduction != ReduceOp::Sum && !is_any(node_)))
      return std::nullopt;
    const int side = body.is(Mul) && reads_scores(body.operand(0)) ? 0 : 1;
    const bool has_value = body.is(Mul) && !reads_scores(body.operand(1 - side)) &&
                           (indices_in(body.operand(1 - side)) & ~indices_in(body.operand(side))) != 0;
    const Term written = has_value ? body.operand(side) : body;
    const Scaled value = has_value ? bare_operand(graph_, body.operand(1 - side)) : Scaled{constant_like(body, 1)};
    value_ = value.term;
    weight_ = with_maps_written_out(written);
    if (!weight_ || !take_products()) return std::nullopt;
    weight_ = weight_ * constant_like(weight_, value.scale);
    split();
    if (!choose_axes()) return std::nullopt;
    // Where the probabilities are rounded to half floats, so are the gradients of the scores.
    Chain chain{.weight_dtype = setting_.match.weight_dtype,
                .allowed = setting_.advice.rounds_operands ? setting_.precision_of(node_.origin) : Precision::F32};
    return arrange(chain) ? std::optional(chain) : std::nullopt;
  }

 private:
  bool is_large(const Value* value) const {
    return equalities_.hold(value->type.size(), setting_.match.products->outputs[0]->type.size());
  }

  // Q, K or V may happen to have as many elements as the scores. They don't follow from those, though.
  bool follows_scores(const Value* value) const {
    if (value->producer == setting_.match.products) return true;
    return is_large(value) && as_map(value->producer) &&
           std::ranges::any_of(value->producer->inputs, [&](const Value* input) { return follows_scores(input); });
  }

  bool reads_scores(Term term) const {
    return std::ranges::any_of(reads_of(term), [&](Term read) { return follows_scores(graph_.source_of(read)); });
  }

  // Half floats stay wide, as they did in the attention's own kernel.
  Term with_maps_written_out(Term term) const {
    while (subterms(term).size() <= kLargestWeight) {
      const Term next = transform_reads(term, [&](Term part) {
        const Value* value = graph_.source_of(part);
        const Statement* map = is_large(value) && !value->is_const ? as_map(value->producer) : nullptr;
        if (!map || map->body.has(TermKind::Checked) || is_small(value->dtype())) return part;
        return substitute(body_of(*value->producer), subscripts_of(part));
      });
      if (std::exchange(term, next) == next) return term;
    }
    return {};
  }

  // Each product of the scores' size becomes a Local. Its depth is an index after the statement's.
  bool take_products() {
    for (const Term read : reads_of(weight_)) {
      const Value* value = graph_.source_of(read);
      const Node* product = value->producer;
      if (!is_large(value) || !product || !is_sum_of_products(*product) || value->is_const) continue;
      const Dims& reduced = product->as<Statement>()->reduced;
      const Dim depth = element_count(reduced);
      const Terms at = joined(subscripts_of(read), unflatten(index(depth_id(), depth), reduced));
      const Scaled body = without_scale({substitute(body_of(*product), at)});
      if (!depth.is_fixed() || !body.term.is(Mul) || body.term.dtype() != DType::F32 ||
          products_.size() == kMostProducts)
        return false;
      const Scaled left = bare_operand(graph_, body.term.operand(0)),
                   right = bare_operand(graph_, body.term.operand(1));
      const Term own = local(static_cast<int>(products_.size()), DType::F32);
      const Term scaled = own * constant_like(own, body.scale * left.scale * right.scale);
      weight_ = transform(weight_, [&](Term term) { return term == read ? scaled : term; });
      products_.push_back({depth, left.term, right.term});
    }
    return !products_.empty() && !reads_scores(weight_);
  }

  int depth_id() const { return static_cast<int>(extents_.size()); }

  std::vector<Term*> terms() {
    std::vector<Term*> all = {&weight_, &value_};
    for (ChainKernel::Product& product : products_) all.insert(all.end(), {&product.left, &product.right});
    return all;
  }

  // Cuts the axes wherever a term divides them. The depths stay whole.
  void split() {
    Terms roots;
    for (const Term* term : terms()) roots.push_back(substitute(*term, with(Terms(depth_id() + 1), depth_id(), 0)));
    const Axes axes = split_axes(extents_, roots);
    const Dims& shape = node_.outputs[0]->shape();
    offset_ = flatten(part(axes.replacements, 0, shape.size()), shape);
    const int old_depth = depth_id();
    extents_.clear();
    for (size_t axis = 0; axis < axes.shapes.size(); ++axis) {
      extents_ = joined(extents_, axes.shapes[axis]);
      if (axis < shape.size()) rank_ = static_cast<int>(extents_.size());
    }
    for (Term* term : terms()) {
      *term = transform(*term, [&](Term each) {
        if (each.kind() != TermKind::Index) return each;
        return each.id() == old_depth ? index(depth_id(), each.extent()) : axes.replacements[each.id()];
      });
    }
  }

  // The key is a summed axis that one factor of each product lacks, and m is an axis that the other factors lack.
  bool choose_axes() {
    const auto is_longer = [&](int axis, int best) {
      return best < 0 || extents_[axis].high() >= extents_[best].high();
    };
    for (int axis = rank_; axis < depth_id(); ++axis) {
      const auto is_split = [&](const ChainKernel::Product& each) {
        return !uses_index(each.left, axis) || !uses_index(each.right, axis);
      };
      if (std::ranges::all_of(products_, is_split) && is_longer(axis, key_)) key_ = axis;
    }
    if (key_ < 0) return false;
    IndexSet with_keys = indices_in(value_) | only(key_), weighed = indices_in(weight_);
    for (ChainKernel::Product& product : products_) {
      if (uses_index(product.left, key_)) std::swap(product.left, product.right);
      with_keys |= indices_in(product.right);
      weighed |= indices_in(product.left) | indices_in(product.right);
    }
    for (int axis = 0; axis < depth_id(); ++axis) {
      if ((with_keys & only(axis)) == 0 && (weighed & only(axis)) != 0 && is_longer(axis, m_)) m_ = axis;
    }
    for (int axis = 0; axis < depth_id(); ++axis) {
      if (axis == key_ || axis == m_) continue;
      (axis < rank_ && (weighed & only(axis)) == 0 ? columns_ : batch_).push_back(axis);
    }
    return true;
  }

  bool arrange(Chain& chain) {
    ChainKernel& form = chain.form;
    Terms at(extents_.size());
    form.batch = merge_axes(extents_, batch_, ChainKernel::kBatch, at);
    form.m = merge_axes(extents_, m_ < 0 ? std::vector<int>() : std::vector{m_}, ChainKernel::kM, at);
    form.keys = merge_axes(extents_, {key_}, ChainKernel::kKey, at);
    const Dim n = merge_axes(extents_, columns_, ChainKernel::kInner, at);
    for (const auto& [depth, left, right] : products_) {
      const Terms with_depth = joined(at, {index(ChainKernel::kInner, depth)});
      form.products.push_back({depth, substitute(left, with_depth), substitute(right, with_depth)});
    }
    std::vector<int> summed;
    for (int axis = rank_; axis < depth_id(); ++axis) {
      if (axis != key_) summed.push_back(axis);
    }
    const Dims parts = pick(extents_, summed);
    const Term offset = flatten(pick(at, summed), parts) * node_.outputs[0]->type.size() + substitute(offset_, at);
    const Term weight = setting_.masks.expand(substitute(weight_, at), form.m * form.keys);
    form.sums = {{n, with_reciprocals(with_band(form, weight)), substitute(value_, at), offset}};
    chain.results = {{&node_, element_count(parts)}};
    const auto has_check = [](const Term* term) { return term->has(TermKind::Checked); };
    return n.is_fixed() && std::ranges::none_of(terms(), has_check);
  }

  // The attention's own band has settled whether the lowest finite number hides a key.
  Term with_band(ChainKernel& form, Term weight) const {
    form.begin = 0;
    form.end = form.keys;
    const AttentionKernel& forward = setting_.form;
    const std::optional<DType> lowest_of = is_ordinary(forward.score)
                                               ? std::optional(half_dtype_of(forward.q, forward.k).value_or(DType::F32))
                                               : std::nullopt;
    for (const Term power : subterms(weight)) {
      if (!power.is(Exp) || !power.operand(0).is(Sub) || !vanishes_with(weight, power)) continue;
      const Term score = power.operand(0).operand(0);
      const Band band =
          extract_band(graph_, score, index(ChainKernel::kKey, form.keys), index(ChainKernel::kM, form.m), lowest_of);
      form.begin = band.begin;
      form.end = band.end;
      return transform(weight, [&](Term term) { return term == score ? band.score : term; });
    }
    return weight;
  }

  // A row's total is then inverted once, and not for each key.
  static Term with_reciprocals(Term weight) {
    return transform(weight, [](Term term) {
      const bool by_row = term.is(Div) && is_float(term.dtype()) && term.operand(1).has(TermKind::Read) &&
                          !term.operand(1).has(TermKind::Local);
      return by_row && term.operand(0).has(TermKind::Local) ? term.operand(0) * (1 / term.operand(1)) : term;
    });
  }

  const Graph& graph_;
  Node& node_;
  const ChainSetting& setting_;
  const Equalities equalities_{graph_};
  Dims extents_;  // Of the statement's indices, and later of the axes that those are cut into.
  int rank_ = 0;  // How many of those axes are the result's.
  Term weight_, value_, offset_;
  std::vector<ChainKernel::Product> products_;
  int key_ = -1, m_ = -1;
  std::vector<int> batch_, columns_;
};

}  // namespace

ValueType Chain::Result::stored_type() const {
  const ValueType& type = node->outputs[0]->type;
  return parts == 1 && !is_any(*node) ? type : ValueType{DType::F32, {parts, type.size()}};
}

Value* Chain::Result::finish(Builder& builder, Value* stored) const {
  const ValueType& type = node->outputs[0]->type;
  if (parts == 1 && !is_any(*node)) return stored;
  return builder.reduce(type, *node->as<Statement>()->reduction, {parts}, [&](const Terms& i, const Terms& k) {
    const Term part = read(stored, {k[0], flatten(i, type.shape)});
    return is_any(*node) ? cast(ne(part, 0), DType::F32) : part;
  });
}

std::optional<Chain> match_chain(const Graph& graph, Node& sum, const ChainSetting& setting) {
  return ChainMatcher(graph, sum, setting).run();
}

}  // namespace heddle
