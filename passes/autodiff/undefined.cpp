#include "passes/autodiff/undefined.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "passes/autodiff/empty_lines.h"
#include "passes/autodiff/flatten.h"
#include "passes/common/statements.h"

namespace heddle::autodiff {
namespace {

using enum ScalarOp;

// The search for a mask looks at this many terms, and then assumes the worst.
constexpr int kMostSteps = 400;

// What a mask puts in the places that it leaves out.
enum class Filler : uint8_t { Infinity, Zero };

bool is_identity(const Node* node) {
  const Call* call = node ? node->as<Call>() : nullptr;
  if (!call) return node && node->as<Shard>();
  return call->op->gradient_role == GradientRole::Marks || call->op->gradient_role == GradientRole::Stops;
}

// For a Read of an identity or a map, the term that it equals. Else null.
Term looked_into(const Graph& graph, Term element) {
  const Node* node = graph.source_of(element)->producer;
  if (is_identity(node)) return read(node->inputs[0], subscripts_of(element));
  return as_map(node) ? substitute(body_of(*node), subscripts_of(element)) : Term();
}

// The first term that is more than a copy or a conversion of another.
Term behind_copies(const Graph& graph, Term term) {
  for (int step = 0; step < kMostSteps; ++step) {
    const Term next = term.kind() == TermKind::Cast   ? term.operand(0)
                      : term.kind() == TermKind::Read ? looked_into(graph, term)
                                                      : Term();
    if (!next) break;
    term = next;
  }
  return term;
}

// Answers whether a mask may leave out all of a line.
class Masks {
 public:
  explicit Masks(Graph& graph) : graph_(graph), builder_(graph), follows_from_sizes_(graph.value_limit()) {
    if (graph.outer_sizes().empty() && graph.defined_sizes().empty()) return;
    for (const Node* node : graph.nodes()) {
      if (!as_map(node) || node->outputs[0]->is_const) continue;
      follows_from_sizes_[node->outputs[0]->id] =
          std::ranges::all_of(node->inputs, [&](const Value* input) { return needs_no_data(input); });
    }
  }

  // The term's indices are the axes of `lines`, and then those of `along`.
  bool may_fill_a_line(Term term, Filler filler, const Dims& lines, const Dims& along) {
    steps_ = 0;
    return holds_along_a_line(may_be(term, filler), lines, along);
  }

 private:
  // A bool that reads only constants, and is true wherever the term may be the filler.
  Term may_be(Term term, Filler filler) {
    if (++steps_ > kMostSteps) return always();
    if (!is_float(term.dtype())) return filler == Filler::Zero ? always() : ~always();
    if (const Term known = as_known(term)) {
      const Term x = cast(known, widened(term.dtype()));
      return filler == Filler::Zero ? eq(x, 0) : eq(apply(Abs, x), constant_like(x, INFINITY));
    }
    if (term.kind() == TermKind::Read) return element_may_be(term, filler);
    const auto operand = [&](size_t position) { return may_be(term.operand(position), filler); };
    if (term.is(Select)) {
      const Term first = operand(1), second = operand(2);
      const Term condition = as_known(term.operand(0));
      return condition ? select(condition, first, second) : first | second;
    }
    if (term.kind() == TermKind::Cast || term.is(Neg) || term.is(Div)) return operand(0);
    if (term.is(Exp) && filler == Filler::Zero) return may_be(term.operand(0), Filler::Infinity);
    if (term.is(Log) && filler == Filler::Infinity) return may_be(term.operand(0), Filler::Zero);
    const bool is_additive = term.is(Add) || term.is(Sub);
    if (!is_additive && !term.is(Mul) && !term.is(Min) && !term.is(Max)) return ~always();
    const Term first = operand(0), second = operand(1);
    return term.is(Max) || (is_additive && filler == Filler::Zero) ? first & second : first | second;
  }

  Term element_may_be(Term element, Filler filler) {
    const Value* value = graph_.source_of(element);
    if (value->is_const) return anywhere(value, filler);
    if (const Term inner = looked_into(graph_, element)) return may_be(inner, filler);
    const Node* node = value->producer;
    // The caller may give any mask. A variable is a weight, unless it starts as a mask.
    if (!node) {
      const int variable = value->position - static_cast<int>(graph_.arguments().size());
      if (variable < 0) return always();
      return Scalar::from_bool(filler == Filler::Infinity && has_infinity(graph_.initial_values()[variable]));
    }
    if (node->as<Statement>()) return ~always();
    if (!node->as<Sweep>()) return always();
    Term found = ~always();
    for (const Value* input : node->inputs) {
      if (is_float(input->dtype())) found = found | anywhere(input, filler);
    }
    return found;
  }

  static bool has_infinity(const Tensor& tensor) {
    return std::ranges::any_of(std::views::iota(int64_t{0}, tensor.type().size()),
                               [&](int64_t n) { return std::isinf(tensor.at(n).as_float()); });
  }

  Term anywhere(const Value* value, Filler filler) {
    if (value->type.size() == 0) return ~always();
    return Scalar::from_bool(
        holds_along_a_line(may_be(read(value, indices(value->shape())), filler), value->shape(), {}));
  }

  bool needs_no_data(const Value* value) const { return value->is_const || follows_from_sizes_[value->id]; }

  // The same term, reading only constants, if it depends on nothing but those, indices and sizes. Else null.
  Term as_known(Term term) const {
    const auto is_given = [&](Term element) { return needs_no_data(graph_.source_of(element)); };
    if (!std::ranges::all_of(reads_of(term), is_given)) return {};
    for (int step = 0; step < kMostSteps && !term.has(TermKind::Checked); ++step) {
      if (reads_only_constants(graph_, term)) return term;
      term = transform_reads(term, [&](Term element) {
        return graph_.source_of(element)->is_const ? element : cast(looked_into(graph_, element), element.dtype());
      });
    }
    return {};
  }

  bool holds_along_a_line(Term condition, const Dims& lines, const Dims& along) {
    if (const auto known = condition.as_int()) return *known != 0;
    const auto [entry, is_new] = answers_[lines.size()].try_emplace(condition);
    if (is_new) entry->second = may_hold_along_a_line(builder_, condition, lines, along);
    return entry->second;
  }

  Graph& graph_;
  Builder builder_;
  // By value: a map that would be a constant if the sizes were fixed, as a causal mask is.
  std::vector<bool> follows_from_sizes_;
  int steps_ = 0;
  // By the rank of the lines, since layers often share a mask.
  std::unordered_map<size_t, std::unordered_map<Term, bool>> answers_;
};

class Finder {
 public:
  explicit Finder(Graph& graph) : graph_(graph), masks_(graph), undefined_(graph.value_limit()) {}

  std::vector<bool> run(bool inputs_too) {
    for (const Value* input : graph_.inputs()) undefined_[input->id] = inputs_too && is_float(input->dtype());
    for (const Node* node : graph_.nodes()) {
      if (!gives_undefined(*node)) continue;
      for (const Value* output : node->outputs) undefined_[output->id] = is_float(output->dtype());
    }
    return undefined_;
  }

 private:
  bool gives_undefined(const Node& node) {
    if (node.as<Statement>()) return is_undefined(body_of(node));
    if (std::ranges::any_of(node.inputs, [&](const Value* input) { return undefined_[input->id]; })) return true;
    const Call* call = node.as<Call>();
    if (!call) return std::ranges::any_of(node.regions(), [](const auto& region) { return has_undefined(*region); });
    if (call->op->name == "Softmax") return has_empty_line(node.inputs[0], std::get<int64_t>(call->attributes[0]));
    return call->op->gradient && has_undefined(*call->definition);
  }

  static bool has_undefined(const Graph& inner) {
    const std::shared_ptr<Graph> flat = flat_copy(inner);
    const std::vector<bool> undefined = find_undefined(*flat, false);
    return std::ranges::any_of(flat->outputs(), [&](const Output& output) { return undefined[output.value->id]; });
  }

  bool has_empty_line(const Value* scores, int64_t signed_axis) {
    if (scores->type.size() == 0) return false;
    const int rank = scores->rank(), axis = static_cast<int>(signed_axis < 0 ? signed_axis + rank : signed_axis);
    const Dim length = scores->shape()[axis];
    const Dims lines = with(scores->shape(), axis, 1);
    return masks_.may_fill_a_line(read(scores, with(indices(lines), axis, index(rank, length))), Filler::Infinity,
                                  lines, {length});
  }

  bool is_undefined(Term body) {
    std::unordered_set<Term> found;
    for (const Term term : subterms(body)) {
      if (!is_float(term.dtype())) continue;
      const auto passes_on = [&](Term operand) { return found.contains(operand) && !replaces_nan(term, operand); };
      if (term.kind() == TermKind::Read ? undefined_[graph_.source_of(term)->id]
                                        : std::ranges::any_of(term.operands(), passes_on) || is_source(term))
        found.insert(term);
    }
    return found.contains(body);
  }

  // Whether the term is select(is_nan(x), something else, x).
  bool replaces_nan(Term term, Term x) const {
    if (!term.is(Select) || term.operand(1) == x) return false;
    const Term test = behind_copies(graph_, term.operand(0));
    return test.is(Ne) && test.operand(0) == test.operand(1) && test.operand(0) == x;
  }

  bool is_source(Term term) {
    if (term.is(Sub)) return may_be_empty(term.operand(1), ReduceOp::Max, Filler::Infinity);
    return (term.is(Div) || term.is(Log)) && may_be_empty(term.operands().back(), ReduceOp::Sum, Filler::Zero);
  }

  // Whether the term is the result of such a reduction, over a line that may hold nothing but the filler.
  bool may_be_empty(Term term, ReduceOp op, Filler filler) {
    term = behind_copies(graph_, term);
    const Node* node = term.kind() == TermKind::Read ? graph_.source_of(term)->producer : nullptr;
    const Statement* statement = node ? node->as<Statement>() : nullptr;
    return statement && statement->reduction == op &&
           masks_.may_fill_a_line(body_of(*node), filler, node->outputs[0]->shape(), statement->reduced);
  }

  Graph& graph_;
  Masks masks_;
  std::vector<bool> undefined_;
};

}  // namespace

std::vector<bool> find_undefined(Graph& graph, bool inputs_too) { return Finder(graph).run(inputs_too); }

}  // namespace heddle::autodiff
