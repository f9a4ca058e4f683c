#include "compiler/terms/bounds.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>
#include <utility>

#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"

namespace heddle {
namespace {

using enum ScalarOp;

// How far a bound looks into a term, and how many of its pieces a proof opens.
constexpr int kDeepest = 6;

Term bound(Term term, bool upper, int depth);

Term bound_of_atom(Term atom, bool upper, int depth) {
  const Term end = upper ? atom.range().high : atom.range().low;
  if (!atom.is_ranged() || depth == 0) return end;
  if (atom.kind() == TermKind::Index || atom.kind() == TermKind::Checked) return upper ? Term(atom.extent() - 1) : end;
  const auto inner = [&](int position) { return bound(atom.operand(position), upper, depth - 1); };
  if (const std::optional<Dim> modulus = divisor_of(atom, FloorMod)) return upper ? Term(*modulus - 1) : end;
  if (const std::optional<Dim> divisor = divisor_of(atom, FloorDiv)) return floor_div(inner(0), *divisor);
  if (atom.kind() != TermKind::Apply || !std::ranges::all_of(atom.operands().last(1), is_bounded)) return end;
  if (atom.is(Select)) return is_bounded(atom.operand(1)) ? apply(upper ? Max : Min, inner(1), inner(2)) : end;
  return (atom.is(Min) || atom.is(Max)) && is_bounded(atom.operand(0)) ? apply(atom.op(), inner(0), inner(1)) : end;
}

Term bound(Term term, bool upper, int depth) {
  if (is_of_sizes(term)) return term;
  if (!term.is_ranged()) return upper ? term.range().high : term.range().low;
  Term sum = fixed_part(term);
  for (const auto& [atom, stride] : strided_parts(term)) {
    if (stride.low() >= 0 || stride.high() <= 0) {
      sum = sum + bound_of_atom(atom, upper == (stride.low() >= 0), depth) * stride;
    } else {
      const Range range = (atom * stride).range();
      sum = sum + (upper ? range.high : range.low);
    }
  }
  return is_bounded(sum) ? sum : Term(upper ? term.range().high : term.range().low);
}

// A sum of products of variables. A variable is how far a term of sizes lies above its lowest value, so it is never
// negative, and a polynomial with no negative coefficient is not either.
using Variable = const TermNode*;
using Polynomial = std::map<std::vector<Variable>, __int128>;

void add(Polynomial& sum, const Polynomial& a, const Polynomial& b) {
  for (const auto& [left, x] : a) {
    for (const auto& [right, y] : b) {
      std::vector<Variable> product;
      std::ranges::merge(left, right, std::back_inserter(product));
      if ((sum[product] += x * y) == 0) sum.erase(product);
    }
  }
}

Polynomial number(__int128 value) { return {{{}, value}}; }

Polynomial expand(Term term) {
  const Linear form = to_linear(term);
  Polynomial sum = number(form.constant);
  for (const auto& [atom, coefficient] : form.parts) {
    Polynomial part;
    if (atom.is(Mul) && std::ranges::all_of(atom.operands(), is_bounded)) {
      add(part, expand(atom.operand(0)), expand(atom.operand(1)));
    } else {
      part = {{{}, atom.range().low}, {{std::bit_cast<Variable>(atom)}, 1}};
    }
    add(sum, part, number(coefficient));
  }
  return sum;
}

long double lowest(const Polynomial& polynomial) {
  long double total = 0;
  for (const auto& [variables, coefficient] : polynomial) {
    if (coefficient > 0 && !variables.empty()) continue;
    auto part = static_cast<long double>(coefficient);
    for (const Variable each : variables) part *= Term(each).range().high - Term(each).range().low;
    total += part;
  }
  return total;
}

// The polynomial times `scale`, where `atom` times `scale` is `value`. With a scale, the atom must occur only linearly.
Polynomial replaced(const Polynomial& polynomial, Term atom, Term value, int64_t scale = 1) {
  Polynomial shifted = expand(value), result;
  add(shifted, number(atom.range().low), number(-scale));
  for (const auto& [variables, coefficient] : polynomial) {
    std::vector<Variable> others = variables;
    const size_t power = std::erase(others, std::bit_cast<Variable>(atom));
    Polynomial part = {{others, coefficient * (power == 0 ? scale : 1)}};
    for (size_t i = 0; i < power; ++i) add(part, std::exchange(part, {}), shifted);
    add(result, part, number(1));
  }
  return result;
}

// 1 if the polynomial only rises with the atom, and in a straight line; -1 if it only falls so; else 0.
int slope(const Polynomial& polynomial, Term atom) {
  bool rises = true, falls = true;
  for (const auto& [variables, coefficient] : polynomial) {
    const auto power = std::ranges::count(variables, std::bit_cast<Variable>(atom));
    if (power > 1) return 0;
    if (power == 1) (coefficient > 0 ? falls : rises) = false;
  }
  return rises ? 1 : falls ? -1 : 0;
}

bool prove(const Polynomial& polynomial, int depth) {
  if (lowest(polynomial) >= 0) return true;
  Term atom;
  const auto rank = [](Term term) { return std::pair(term.depth(), term.hash()); };
  for (const auto& entry : polynomial) {
    for (const Variable each : entry.first) atom = !atom || rank(Term(each)) > rank(atom) ? Term(each) : atom;
  }
  if (depth == 0 || !atom || is_size(atom)) return false;
  const auto holds_for = [&](Term value, int64_t scale = 1) {
    return is_bounded(value) && prove(replaced(polynomial, atom, value, scale), depth - 1);
  };
  const int direction = slope(polynomial, atom);
  if (atom.kind() == TermKind::Size) return holds_for(atom.operand(0));
  if (atom.is(Min) || atom.is(Max) || atom.is(Select)) {
    const std::span<const Term> sides = atom.operands().last(2);
    const bool one_suffices = !atom.is(Select) && direction == (atom.is(Min) ? -1 : 1);
    return one_suffices ? std::ranges::any_of(sides, holds_for) : std::ranges::all_of(sides, holds_for);
  }
  if (direction == 0) return false;
  if (const std::optional<Dim> divisor = divisor_of(atom, FloorDiv); divisor && divisor->is_fixed()) {
    return holds_for(atom.operand(0) - (direction > 0 ? *divisor - 1 : 0), divisor->fixed());
  }
  return holds_for(direction > 0 ? atom.range().low : atom.range().high);
}

// That the dim is never negative.
bool has_proof(Dim least) {
  if (least.low() >= 0) return true;
  // The usual sizes are a quick counterexample, unless a narrowed dim has a usual value of its own.
  const auto is_narrowed = [](Term part) { return part.kind() == TermKind::Size && !is_size(part); };
  if (least.usual() < 0 && std::ranges::none_of(subterms(least), is_narrowed)) return false;
  return prove(expand(least), kDeepest);
}

}  // namespace

Dim upper_bound(Term term) { return Dim(bound(term, true, kDeepest)); }
Dim lower_bound(Term term) { return Dim(bound(term, false, kDeepest)); }

bool is_never_negative(Term term) {
  if (term.range().low >= 0 || term.range().high < 0) return term.range().low >= 0;
  if (!term.is_ranged() || !is_bounded(term)) return false;
  // The simplifier asks about the same few terms each time that it rebuilds a subscript.
  thread_local std::unordered_map<Term, bool> answers;
  if (const auto known = answers.find(term); known != answers.end()) return known->second;
  const bool answer = has_proof(lower_bound(term));
  answers.emplace(term, answer);
  return answer;
}

bool is_within(Term term, Dim extent) {
  if (term.range().within(extent.low())) return true;
  return term.is_ranged() && is_bounded(term) && is_never_negative(term) && is_never_negative(extent - 1 - term);
}

}  // namespace heddle
