#include "passes/autodiff/inversion.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"

namespace heddle::autodiff {
namespace {

using enum ScalarOp;

bool is_index(const StridedPart& part) { return part.atom.kind() == TermKind::Index; }

// A sum of multiples of indices, and of such sums' quotients and remainders by dims.
bool is_affine(Term term) {
  return is_bounded(term) && std::ranges::all_of(strided_parts(term), [](const StridedPart& part) {
           const Term atom = part.atom;
           return is_index(part) ||
                  ((divisor_of(atom, FloorDiv) || divisor_of(atom, FloorMod)) && is_affine(atom.operand(0)));
         });
}

bool counts_down(Dim coefficient) { return coefficient.high() <= 0; }

// Solves linear equations in unknowns that each run from 0 to an extent.
class Solver {
 public:
  // The equations' values use the indices of a tensor of that shape. Free unknown u becomes the u-th index after those.
  Solver(const Dims& extents, const Dims& shape)
      : first_free_(static_cast<int>(shape.size())), elements_(element_count(shape)) {
    for (const Dim extent : extents) unknowns_.push_back({extent});
  }

  void require(Term affine, Term value) {
    Equation equation{.value = value};
    add(equation, affine);
    equations_.push_back(std::move(equation));
  }

  // The equation that wastes the least goes first, and what it decides is known in the others.
  void solve() {
    while (!equations_.empty()) {
      for (Equation& equation : equations_) move_known(equation);
      const auto best =
          std::ranges::min_element(equations_, {}, [&](const Equation& each) { return plan(each).waste; });
      solve(*best);
      equations_.erase(best);
    }
    for (size_t u = 0; u < unknowns_.size(); ++u) {
      if (!unknowns_[u].value) unknowns_[u].value = make_free(u, unknowns_[u].extent);
    }
  }

  Term value(size_t unknown) const { return unknowns_[unknown].value; }
  const std::map<int, Dim>& free() const { return free_; }  // Extents by id.
  const Terms& conditions() const { return conditions_; }

 private:
  struct Unknown {
    Dim extent;
    Term value;
  };
  struct Equation {
    std::map<size_t, Dim> coefficients;
    Term value;
  };
  // An unknown with a positive weight: where its coefficient is negative, it counts down from its end.
  struct Digit {
    size_t unknown;
    Dim weight, extent;
    bool counts_down;
  };
  struct Plan {
    std::vector<Digit> solved, free;  // The solved ones by weight.
    double waste = 1;
  };

  // The dividend gets two more unknowns, its quotient and its remainder, and the equation that ties them to it.
  void add(Equation& equation, Term affine) {
    equation.value = equation.value - fixed_part(affine);
    for (const StridedPart& part : strided_parts(affine)) {
      if (is_index(part)) {
        equation.coefficients[part.atom.id()] += part.stride;
        continue;
      }
      const Term dividend = part.atom.operand(0);
      const Dim divisor(part.atom.operand(1)), least = floor_div(lower_bound(dividend), divisor);
      const auto [entry, is_new] = quotients_[dividend].try_emplace(divisor, unknowns_.size());
      const size_t quotient = entry->second, remainder = quotient + 1;
      if (is_new) {
        unknowns_.push_back({maximum(floor_div(upper_bound(dividend), divisor) - least + 1, 0)});
        unknowns_.push_back({divisor});
        Equation tie{{{quotient, -divisor}, {remainder, -1}}, least * divisor};
        add(tie, dividend);
        equations_.push_back(std::move(tie));
      }
      equation.coefficients[part.atom.is(FloorDiv) ? quotient : remainder] += part.stride;
      if (part.atom.is(FloorDiv)) equation.value = equation.value - least * part.stride;
    }
  }

  void move_known(Equation& equation) const {
    std::erase_if(equation.coefficients, [&](const auto& entry) {
      const Term known = unknowns_[entry.first].value;
      if (known) equation.value = equation.value - known * entry.second;
      return known || entry.second == 0;
    });
  }

  // Adds a digit if, at every size, each weight then still exceeds all that the lighter digits can add up to.
  static bool try_add(std::vector<Digit>& digits, const Digit& digit) {
    if (digit.weight.low() < 0) return false;
    const auto heaviest = [](const Digit& each) { return each.weight.high(); };
    const auto added = digits.insert(std::ranges::upper_bound(digits, heaviest(digit), {}, heaviest), digit);
    for (Dim span = 0; const Digit& each : digits) {
      if (!is_certain(lt(span, each.weight))) {
        digits.erase(added);
        return false;
      }
      span += each.weight * (each.extent - 1);
    }
    return true;
  }

  Plan plan(const Equation& equation) const {
    Plan plan;
    for (const auto& [unknown, coefficient] : equation.coefficients) {
      const bool is_down = counts_down(coefficient);
      plan.free.push_back({unknown, is_down ? -coefficient : coefficient, unknowns_[unknown].extent, is_down});
    }
    std::ranges::sort(plan.free, {}, [](const Digit& digit) { return std::pair(-digit.extent.high(), digit.unknown); });
    // A weight that may be 0 fits only above the digit whose extent it is, so a digit may fit at a later try.
    while (std::erase_if(plan.free, [&](const Digit& digit) { return try_add(plan.solved, digit); }) > 0) {
    }
    for (const Digit& digit : plan.free) plan.waste *= static_cast<double>(digit.extent.high());
    return plan;
  }

  void solve(const Equation& equation) {
    auto [solved, free, waste] = plan(equation);
    Term rest = equation.value;
    for (const auto& [unknown, coefficient] : equation.coefficients) {
      if (counts_down(coefficient)) rest = rest - coefficient * (unknowns_[unknown].extent - 1);
    }
    std::map<size_t, Term> high_parts;
    for (const Digit& digit : free) {
      // With a stride s, only every s-th tap of a window reaches an element. Which ones is solved for.
      const int64_t stride = solved.empty() ? 1 : solved[0].weight.as_int().value_or(1);
      const bool has_phases = digit.weight == 1 && stride > 1 && digit.extent.high() > stride &&
                              try_add(solved, {digit.unknown, 1, stride, digit.counts_down});
      const Term chosen = has_phases ? make_free(digit.unknown, ceil_div(digit.extent, stride)) * stride
                                     : make_free(digit.unknown, digit.extent);
      rest = rest - chosen * digit.weight;
      if (has_phases) {
        high_parts[digit.unknown] = chosen;
      } else {
        set(digit, chosen);
      }
    }
    for (const Digit& digit : std::views::reverse(solved)) {
      // A weight is 0 only where the statement has no steps. The tensor may still have elements then.
      if (digit.weight.low() == 0 && !is_multiple(elements_, digit.weight)) require(gt(digit.weight, 0));
      const Term own = floor_div(rest, digit.weight);
      set(digit, high_parts.contains(digit.unknown) ? high_parts.at(digit.unknown) + own : own);
      if (high_parts.contains(digit.unknown)) require(lt(own, digit.extent));
      rest = floor_mod(rest, digit.weight);
    }
    require(eq(rest, 0));
  }

  void set(const Digit& digit, Term count) {
    Unknown& unknown = unknowns_[digit.unknown];
    unknown.value = digit.counts_down ? unknown.extent - 1 - count : count;
    require(ge(unknown.value, 0));
    require(lt(unknown.value, unknown.extent));
  }

  void require(Term condition) {
    if (condition.as_int() != 1) conditions_.push_back(condition);
  }

  Term make_free(size_t unknown, Dim extent) {
    const int id = first_free_ + static_cast<int>(unknown);
    if (extent != 1) free_[id] = extent;
    return index(id, extent);
  }

  int first_free_;
  Dim elements_;
  std::vector<Unknown> unknowns_;
  std::vector<Equation> equations_;
  std::unordered_map<Term, std::unordered_map<Term, size_t>> quotients_;  // By dividend and divisor.
  std::map<int, Dim> free_;
  Terms conditions_;
};

// The end of the shortest run of axes from `first` whose joint offset needs no division, as a reshape's doesn't. If
// there is none the axis stands alone.
size_t end_of_run(const Terms& subscripts, const Dims& shape, size_t first) {
  for (size_t last = first + 1; last <= shape.size(); ++last) {
    if (!is_within(subscripts[last - 1], shape[last - 1]) || !is_affine(subscripts[last - 1])) break;
    const Term offset = flatten(part(subscripts, first, last), part(shape, first, last));
    if (std::ranges::all_of(strided_parts(offset), is_index)) return last;
  }
  return first + 1;
}

}  // namespace

std::optional<Inverse> Inverse::of(Terms subscripts, const Dims& shape, const Dims& extents) {
  // A subscript that names an element has passed its check.
  for (Term& subscript : subscripts) {
    if (subscript.kind() == TermKind::Checked && is_affine(subscript.operand(0))) subscript = subscript.operand(0);
  }
  const int rank = static_cast<int>(shape.size());
  const Terms element = indices(shape);
  Inverse inverse;
  inverse.shape_ = shape;
  Solver solver(extents, shape);
  for (size_t first = 0, last = 0; first < shape.size(); first = last) {
    last = end_of_run(subscripts, shape, first);
    const Dims dims = part(shape, first, last);
    const bool is_solved = is_affine(subscripts[first]);
    if (is_solved)
      solver.require(flatten(part(subscripts, first, last), dims), flatten(part(element, first, last), dims));
    for (size_t axis = first; axis < last; ++axis) inverse.subscripts_.push_back(is_solved ? subscripts[axis] : Term());
  }
  solver.solve();

  Terms renumbered;
  for (const auto& [id, extent] : solver.free()) {
    renumbered.resize(id + 1);
    renumbered[id] = index(rank + static_cast<int>(inverse.free.size()), extent);
    inverse.free.push_back(extent);
  }
  for (size_t i = 0; i < extents.size(); ++i) inverse.steps_.push_back(substitute(solver.value(i), renumbered));
  for (const Term condition : solver.conditions()) inverse.in_range.push_back(substitute(condition, renumbered));
  for (int axis = 0; axis < rank; ++axis) {
    if (inverse.subscripts_[axis]) continue;
    const Term subscript = inverse(subscripts[axis]);
    const auto is_free = [&](Term term) { return term.kind() == TermKind::Index && term.id() >= rank; };
    if (std::ranges::any_of(subterms(subscript), is_free)) return std::nullopt;
    inverse.matches.push_back(eq(subscript, element[axis]));
  }
  return inverse;
}

Term Inverse::operator()(Term term) const {
  // A solved subscript is the element's own index, which the simplifier could not always tell from the steps.
  const int first = static_cast<int>(steps_.size());
  const Term marked = transform(term, [&](Term part) {
    const auto axis = static_cast<size_t>(std::ranges::find(subscripts_, part) - subscripts_.begin());
    const bool is_solved = axis < shape_.size() && part.kind() == TermKind::Apply && part.has(TermKind::Index);
    return is_solved ? index(first + static_cast<int>(axis), shape_[axis]) : part;
  });
  Terms replacements = steps_;
  std::ranges::copy(indices(shape_), std::back_inserter(replacements));
  return substitute(marked, replacements);
}

}  // namespace heddle::autodiff
