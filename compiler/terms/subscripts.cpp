#include "compiler/terms/subscripts.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"

namespace heddle {
namespace {

using enum ScalarOp;

// Terms that a search may evaluate: a few hundredths of a second.
constexpr int64_t kSearchBudget = 2'000'000;

// What is known to hold: low + gap <= high.
struct Fact {
  Term low, high;
  int64_t gap;
};

void collect_facts(Term condition, bool holds, std::vector<Fact>& facts) {
  constexpr size_t kMostFacts = 256;
  if (condition.kind() != TermKind::Apply || facts.size() > kMostFacts) return;
  const Term a = condition.operand(0), b = condition.operands().back();
  if (condition.is(Not)) return collect_facts(a, !holds, facts);
  // `and` and `or` are selects where their right side reads a tensor.
  const bool is_select = condition.is(Select) && condition.operand(holds ? 2 : 1).as_int() == int64_t{!holds};
  if (condition.is(holds ? And : Or) || is_select) {
    collect_facts(a, holds, facts);
    return collect_facts(is_select && !holds ? b : condition.operand(1), holds, facts);
  }
  if (a.dtype() != DType::I64) return;
  if (condition.is(Lt)) facts.push_back(holds ? Fact{a, b, 1} : Fact{b, a, 0});
  if (condition.is(Le)) facts.push_back(holds ? Fact{a, b, 0} : Fact{b, a, 1});
  if (condition.is(holds ? Eq : Ne)) facts.insert(facts.end(), {{a, b, 0}, {b, a, 0}});
}

// The term's range, narrowed by each fact alone.
Range range_given(Term term, std::span<const Fact> facts) {
  Range range = term.range();
  for (const auto& [low, high, gap] : facts) {
    if (term == low && is_bounded(high)) range.high = std::min(range.high, high.range().high - gap);
    if (term == high && is_bounded(low)) range.low = std::max(range.low, low.range().low + gap);
    if (!is_bounded(term) || !is_bounded(low) || !is_bounded(high)) continue;
    const Term slack = high - low - gap;
    range.low = std::max(range.low, (term - slack).range().low);
    range.high = std::min(range.high, (term + slack).range().high);
  }
  return range;
}

// Whether one fact, or none, shows that `least <= most`, where one of the two is the subscript. The proof cancels
// sizes, which ranges of numbers can't.
bool is_at_most(Term least, Term most, std::span<const Fact> facts) {
  const auto is_in_order = [](Term a, Term b, Term margin) {
    return is_bounded(a) && is_bounded(b) && is_never_negative(b - a - margin);
  };
  return is_in_order(least, most, 0) || std::ranges::any_of(facts, [&](const Fact& fact) {
           const auto& [low, high, gap] = fact;
           if (least == low && is_in_order(high, most, -gap)) return true;
           if (most == high && is_in_order(least, low, -gap)) return true;
           return is_bounded(low) && is_bounded(high) && is_in_order(least, most, high - low - gap);
         });
}

bool depends_on_data(Term term) { return term.has(TermKind::Read) || term.has(TermKind::Checked); }

// Evaluates a subscript and its guards, which read no tensor and use no size, at points of their indices.
class Search {
 public:
  Search(Term subscript, int64_t extent, Terms guards) : extent_(extent) {
    guards.push_back(subscript);
    std::unordered_map<Term, size_t> slots;
    for (const Term term : subterms(guards)) {
      Step step{.term = term};
      for (size_t i = 0; i < term.operands().size(); ++i) step.operands[i] = slots.at(term.operand(i));
      if (term.kind() == TermKind::Index) indices_.push_back(steps_.size());
      slots.emplace(term, steps_.size());
      values_.push_back(term.kind() == TermKind::Constant ? term.value() : Scalar());
      steps_.push_back(step);
    }
    for (const Term root : guards) roots_.push_back(slots.at(root));
  }

  // Tries every point, or only the first and last value of each index. Nothing if that would take too long.
  std::optional<Verdict> run(bool corners_only) {
    const auto extent = [&](size_t slot) { return steps_[slot].term.extent().fixed(); };
    const auto choices = [&](size_t slot) { return corners_only ? 2 : extent(slot); };
    int64_t points = 1;
    for (const size_t slot : indices_) {
      if (choices(slot) > kSearchBudget / std::ssize(steps_) / points) return std::nullopt;
      points *= choices(slot);
    }
    for (int64_t point = 0; point < points; ++point) {
      for (int64_t rest = point; const size_t slot : indices_) {
        values_[slot] = Scalar::from_int(rest % choices(slot) * (corners_only ? extent(slot) - 1 : 1));
        rest /= choices(slot);
      }
      if (const auto bad = bad_value()) return Verdict{.bad_value = bad};
    }
    return Verdict{.is_safe = !corners_only};
  }

 private:
  struct Step {
    Term term;
    std::array<size_t, 3> operands{};
  };

  std::optional<int64_t> bad_value() {
    for (size_t slot = 0; slot < steps_.size(); ++slot) {
      const auto& [term, from] = steps_[slot];
      const std::array operands = {values_[from[0]], values_[from[1]], values_[from[2]]};
      if (term.kind() == TermKind::Cast) values_[slot] = operands[0].to(term.dtype());
      if (term.kind() == TermKind::Apply) {
        values_[slot] = evaluate(term.op(), std::span<const Scalar>(operands).first(term.operands().size()));
      }
    }
    const int64_t subscript = values_[roots_.back()].as_int();
    const bool is_read =
        std::all_of(roots_.begin(), roots_.end() - 1, [&](size_t slot) { return values_[slot].as_bool(); });
    return is_read && (subscript < 0 || subscript >= extent_) ? std::optional(subscript) : std::nullopt;
  }

  int64_t extent_;
  std::vector<Step> steps_;
  std::vector<Scalar> values_;
  std::vector<size_t> indices_, roots_;
};

// A device may round a float differently, so a search over floats proves nothing.
bool is_exact(Term term) {
  return !depends_on_data(term) && !term.is_ranged() && std::ranges::none_of(subterms(term), is_float, &Term::dtype);
}

bool shares_all_indices(Term guard, Term subscript) {
  return std::ranges::all_of(
      subterms(guard), [&](Term term) { return term.kind() != TermKind::Index || uses_index(subscript, term.id()); });
}

}  // namespace

Verdict judge_subscript(Term subscript, Dim extent, std::span<const Term> guards) {
  std::vector<Fact> facts;
  Terms conjuncts;
  for (const Term guard : guards) {
    collect_facts(guard, true, facts);
    std::ranges::copy(conjuncts_of(guard), std::back_inserter(conjuncts));
  }
  const Range range = range_given(subscript, facts);
  if (range.within(extent.low())) return {.is_safe = true};
  if (subscript.is_ranged() || !extent.is_fixed() || std::ranges::any_of(guards, &Term::is_ranged)) {
    const bool is_above = range.low >= 0 || is_at_most(0, subscript, facts);
    if (is_above && (range.high < extent.low() || is_at_most(subscript, extent - 1, facts))) return {.is_safe = true};
  }
  if (!is_exact(subscript)) return {};

  // Without some of its guards, a safe subscript is still safe, but a bad one may not be bad.
  const bool has_all_guards = std::erase_if(conjuncts, [](Term guard) { return !is_exact(guard); }) == 0;
  Search search(subscript, extent.low(), conjuncts);
  std::optional<Verdict> verdict = search.run(false);
  if (!verdict) verdict = search.run(true);
  if (verdict && (verdict->is_safe || (verdict->bad_value && has_all_guards && extent.is_fixed()))) return *verdict;
  std::erase_if(conjuncts, [&](Term guard) { return !shares_all_indices(guard, subscript); });
  return {.is_safe = Search(subscript, extent.low(), conjuncts).run(false).value_or(Verdict()).is_safe};
}

std::optional<std::array<Dim, 2>> exact_ends(Term subscript) {
  if (!is_bounded(subscript) || depends_on_data(subscript)) return std::nullopt;
  std::array<Dim, 2> ends = {fixed_part(subscript), fixed_part(subscript)};
  for (const auto& [atom, stride] : strided_parts(subscript)) {
    if (atom.kind() != TermKind::Index) return std::nullopt;
    ends[0] += minimum(stride, 0) * (atom.extent() - 1);
    ends[1] += maximum(stride, 0) * (atom.extent() - 1);
  }
  return ends;
}

}  // namespace heddle
