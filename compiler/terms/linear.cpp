#include "compiler/terms/linear.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "compiler/terms/size_products.h"
#include "compiler/terms/sizes.h"
#include "compiler/terms/term_node.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

using enum ScalarOp;
using Part = Linear::Part;

Term raw(ScalarOp op, Term a, Term b) {
  return intern({.kind = TermKind::Apply, .dtype = DType::I64, .op = op, .operands = {a, b}});
}

// The most that any partial sum of the form can be.
__int128 magnitude(const Linear& form) {
  __int128 total = std::abs(form.constant);
  for (const auto& [atom, coefficient] : form.parts) {
    total += __int128{std::abs(coefficient)} * std::max({int64_t{1}, -atom.range().low, atom.range().high});
  }
  return total;
}

void add(Linear& form, const Linear& other, int64_t scale = 1) {
  form.constant += other.constant * scale;
  for (const auto& [atom, coefficient] : other.parts) {
    const auto same = std::ranges::find(form.parts, atom, &Part::atom);
    if (same == form.parts.end()) {
      form.parts.push_back({atom, coefficient * scale});
    } else {
      same->coefficient += coefficient * scale;
    }
  }
  std::erase_if(form.parts, [](const Part& part) { return part.coefficient == 0; });
  std::ranges::sort(form.parts, {}, [](const Part& part) {
    const bool is_index = part.atom.kind() == TermKind::Index;
    return std::tuple(-std::abs(part.coefficient), !is_index, is_index ? part.atom.id() : 0, part.atom.hash());
  });
}

Range range_of(const Linear& form) {
  Range range{form.constant, form.constant};
  for (const auto& [atom, coefficient] : form.parts) {
    range.low += coefficient * (coefficient > 0 ? atom.range().low : atom.range().high);
    range.high += coefficient * (coefficient > 0 ? atom.range().high : atom.range().low);
  }
  return range;
}

// Joins two neighbouring digits of one number, if the form has any: low = x % m, with m times its coefficient on either
// x // m or (x // m) % n.
bool join_digits(Linear& form) {
  const auto fits = [](Dim a, Dim b) { return __int128{magnitude_of(a)} * magnitude_of(b) <= kLargestBounded; };
  // An atom of sizes alone is a digit like any other.
  const auto strided = [](const Part& part) {
    const auto [core, sizes] = split_atom(part.atom);
    return core ? StridedPart{core, sizes * part.coefficient} : StridedPart{part.atom, part.coefficient};
  };
  for (const Part low_part : form.parts) {
    const auto [low, scale] = strided(low_part);
    const auto m = divisor_of(low, FloorMod);
    if (!m || !fits(*m, scale)) continue;
    for (const Part high_part : form.parts) {
      const auto [high, high_scale] = strided(high_part);
      if (high == low || high_scale != *m * scale) continue;
      Term joined;
      if (high == floor_div(low.operand(0), *m)) {
        joined = low.operand(0);
      } else if (const auto n = divisor_of(high, FloorMod); n && fits(*m, *n)) {
        const Term whole = high.operand(0) * *m + low;
        const Linear parts = to_linear(whole);
        if (!is_bounded(whole) || std::ranges::count(parts.parts, low, &Part::atom) > 0) continue;
        joined = floor_mod(whole, *m * *n);
      }
      if (!joined || __int128{magnitude_of(joined)} * magnitude_of(scale) > kLargestBounded) continue;
      add(form, {{low_part, high_part}}, -1);
      add(form, to_linear(scale.is_fixed() ? joined : joined * scale), scale.as_int().value_or(1));
      return true;
    }
  }
  return false;
}

Term to_term(Linear form) {
  while (join_digits(form)) {
  }
  Term sum;
  for (const auto& [atom, coefficient] : form.parts) {
    const Term part = coefficient == 1 ? atom : raw(Mul, atom, coefficient);
    sum = sum ? raw(Add, sum, part) : part;
  }
  if (!sum) return form.constant;
  return form.constant == 0 ? sum : raw(Add, sum, form.constant);
}

// form = divisor * quotient + rest, where the rest has the parts that don't divide, and a constant in [0, divisor).
struct Split {
  int64_t divisor;
  Linear quotient, rest;
};

Split split(const Linear& form, int64_t divisor) {
  Split result{divisor, {{}, floor_div(form.constant, divisor)}, {{}, floor_mod(form.constant, divisor)}};
  for (const auto& [atom, coefficient] : form.parts) {
    if (coefficient % divisor == 0) {
      result.quotient.parts.push_back({atom, coefficient / divisor});
    } else {
      result.rest.parts.push_back({atom, coefficient});
    }
  }
  return result;
}

// Moves a whole multiple of the divisor out of the rest, if that leaves it in [0, divisor).
bool settle(Split& split) {
  const Range range = range_of(split.rest);
  const int64_t bucket = floor_div(range.low, split.divisor);
  if (bucket != floor_div(range.high, split.divisor)) return false;
  split.quotient.constant += bucket;
  split.rest.constant -= bucket * split.divisor;
  return true;
}

// An exact division of the form by the largest factor of `multiple` that its leading parts allow.
std::optional<Split> split_by_factor(const Linear& form, int64_t multiple) {
  int64_t factor = multiple;
  for (const Part& part : form.parts) {
    factor = std::gcd(factor, part.coefficient);
    if (factor == 1) break;
    if (Split parts = split(form, factor); settle(parts)) return parts;
  }
  return std::nullopt;
}

Term divide(const Linear& form, int64_t divisor) {
  Split parts = split(form, divisor);
  if (settle(parts)) return to_term(parts.quotient);
  const Term whole = to_term(parts.quotient);
  if (const auto inner = split_by_factor(parts.rest, divisor)) {
    return whole + floor_div(to_term(inner->quotient), divisor / inner->divisor);
  }
  const Term rest = to_term(parts.rest);
  if (const auto first = divisor_of(rest, FloorDiv); first && first->high() <= kLargestBounded / divisor) {
    return whole + floor_div(rest.operand(0), *first * divisor);
  }
  if (const auto modulus = divisor_of(rest, FloorMod); modulus && is_multiple(*modulus, divisor)) {
    return whole + floor_mod(floor_div(rest.operand(0), divisor), floor_div(*modulus, divisor));
  }
  return whole + raw(FloorDiv, rest, divisor);
}

Term remainder(const Linear& form, int64_t divisor) {
  Split parts = split(form, divisor);
  if (settle(parts)) return to_term(parts.rest);
  if (const auto inner = split_by_factor(parts.rest, divisor)) {
    return floor_mod(to_term(inner->quotient), divisor / inner->divisor) * inner->divisor + to_term(inner->rest);
  }
  // An inner modulo that only removes multiples of the divisor does nothing.
  for (const auto& [atom, coefficient] : parts.rest.parts) {
    const auto modulus = divisor_of(atom, FloorMod);
    if (!modulus || __int128{known_divisor(*modulus)} * coefficient % divisor != 0) continue;
    const Term wider = to_term(parts.rest) - atom * coefficient + atom.operand(0) * coefficient;
    if (is_bounded(wider)) return floor_mod(wider, divisor);
  }
  return raw(FloorMod, to_term(parts.rest), divisor);
}

// Whether the form is negative, or with `negate` whether it isn't, if that is simpler than it looks: with j < 8,
// i * 8 + j < 32 is i < 4.
std::optional<Term> test_sign(const Linear& form, bool negate) {
  const Range range = range_of(form);
  if (range.high < 0 || range.low >= 0) return Term(Scalar::from_bool((range.high < 0) != negate));
  auto parts = split_by_factor(form, 0);
  if (!parts || parts->rest.parts.empty()) return std::nullopt;
  const int64_t limit = -std::exchange(parts->quotient.constant, 0);
  return negate ? le(limit, to_term(parts->quotient)) : lt(to_term(parts->quotient), limit);
}

std::optional<Linear> combine(Term a, int64_t a_scale, Term b, int64_t b_scale) {
  const Linear x = to_linear(a), y = to_linear(b);
  if (magnitude(x) * std::abs(a_scale) + magnitude(y) * std::abs(b_scale) > kLargestBounded) return std::nullopt;
  Linear form;
  add(form, x, a_scale);
  add(form, y, b_scale);
  return form;
}

}  // namespace

bool is_bounded(Term term) {
  return term.dtype() == DType::I64 && term.range().low >= -kLargestBounded && term.range().high <= kLargestBounded;
}

Linear to_linear(Term term) {
  if (!is_bounded(term)) return {{{term, 1}}};
  if (const auto value = term.as_int()) return {{}, *value};
  std::optional<Linear> form;
  if (term.is(Add) && std::ranges::all_of(term.operands(), is_bounded)) {
    form = combine(term.operand(0), 1, term.operand(1), 1);
  } else if (term.is(Mul) && std::ranges::all_of(term.operands(), is_bounded) && term.operand(1).as_int()) {
    form = combine(term.operand(0), *term.operand(1).as_int(), 0, 0);
  }
  return form ? *form : Linear{{{term, 1}}};
}

int64_t magnitude_of(Term term) {
  return static_cast<int64_t>(std::min<__int128>(magnitude(to_linear(term)), kLargestBounded + 1));
}

std::vector<StridedPart> strided_parts(Term term) {
  std::vector<StridedPart> parts;
  for (const auto& [atom, coefficient] : to_linear(term).parts) {
    const auto [core, sizes] = split_atom(atom);
    if (!core) continue;
    if (const auto known = std::ranges::find(parts, core, &StridedPart::atom); known != parts.end()) {
      known->stride += sizes * coefficient;
    } else {
      parts.push_back({core, sizes * coefficient});
    }
  }
  return parts;
}

Dim fixed_part(Term term) {
  const Linear form = to_linear(term);
  Dim sum = form.constant;
  for (const auto& [atom, coefficient] : form.parts) {
    if (const auto [core, sizes] = split_atom(atom); !core) sum += sizes * coefficient;
  }
  return sum;
}

std::optional<Dim> divisor_of(Term term, ScalarOp op) {
  if (!term.is(op) || !is_bounded(term.operand(0)) || !is_bounded(term.operand(1))) return std::nullopt;
  const Term divisor = term.operand(1);
  const bool is_one = divisor.as_int() > 0 || (is_of_sizes(divisor) && divisor.range().low >= 0);
  return is_one ? std::optional(Dim(divisor)) : std::nullopt;
}

std::optional<Dim> stride_along(Term term, int id) {
  Dim result = 0;
  for (const auto& [atom, stride] : strided_parts(term)) {
    if (atom.kind() == TermKind::Index && atom.id() == id) {
      result = stride;
    } else if (uses_index(atom, id)) {
      return std::nullopt;
    }
  }
  return result;
}

int64_t known_divisor(Term term) {
  const Linear form = to_linear(term);
  int64_t divisor = std::abs(form.constant);
  for (const Part& part : form.parts) divisor = std::gcd(divisor, part.coefficient);
  return divisor;
}

std::optional<Digit> as_digit(Term atom) {
  Digit digit{.index = atom};
  const std::optional<Dim> modulus = divisor_of(atom, FloorMod);
  if (modulus) digit.index = atom.operand(0);
  if (const auto below = divisor_of(digit.index, FloorDiv)) digit = {digit.index.operand(0), *below};
  if (digit.index.kind() != TermKind::Index) return std::nullopt;
  digit.extent = modulus ? *modulus : floor_div(digit.index.extent() - 1, digit.below) + 1;
  return digit;
}

std::optional<Terms> invert_permutation(Term offset, Dim size, Term position) {
  if (fixed_part(offset) != 0) return std::nullopt;
  // The parts must be the digits of the offset...
  std::vector<std::pair<Digit, Term>> digits;
  Dim covered = 1;
  for (std::vector<StridedPart> parts = strided_parts(offset); !parts.empty();) {
    const auto part = std::ranges::find_if(parts, [&](const StridedPart& each) { return same(each.stride, covered); });
    const auto digit = part == parts.end() ? std::nullopt : as_digit(part->atom);
    if (!digit) return std::nullopt;
    digits.emplace_back(*digit, floor_mod(floor_div(position, covered), digit->extent));
    covered *= digit->extent;
    parts.erase(part);
  }
  if (!same(covered, size)) return std::nullopt;
  // ...and between them, each digit of each index once.
  Terms result;
  while (!digits.empty()) {
    const Term index = digits.back().first.index;
    Term value = 0;
    for (Dim reached = 1; !same(reached, index.extent());) {
      const auto next = std::ranges::find_if(
          digits, [&](const auto& entry) { return entry.first.index == index && same(entry.first.below, reached); });
      if (next == digits.end()) return std::nullopt;
      value = value + next->second * reached;
      reached *= next->first.extent;
      digits.erase(next);
    }
    result.resize(std::max<size_t>(result.size(), index.id() + 1));
    if (std::exchange(result[index.id()], value)) return std::nullopt;
  }
  return result;
}

bool is_permutation(Term offset, Dim size) { return invert_permutation(offset, size, 0).has_value(); }

std::optional<Term> simplify_index_arithmetic(ScalarOp op, std::span<const Term> operands) {
  const Term a = operands.front(), b = operands.back();
  if ((op == FloorDiv || op == FloorMod) && b.as_int() > 0) {
    return op == FloorDiv ? divide(to_linear(a), *b.as_int()) : remainder(to_linear(a), *b.as_int());
  }
  if ((op == FloorDiv || op == FloorMod) && is_of_sizes(b) && b.range().low >= 0) {
    return op == FloorDiv ? divide_by_size(a, b) : remainder_by_size(a, b);
  }
  if (op == Mul && !a.as_int() && !b.as_int() && (is_of_sizes(a) || is_of_sizes(b))) {
    return is_of_sizes(b) ? multiply_by_size(a, b) : multiply_by_size(b, a);
  }
  if (op == Lt || op == Le) {
    const auto difference = op == Lt ? combine(a, 1, b, -1) : combine(b, 1, a, -1);
    return difference ? test_sign(*difference, op == Le) : std::nullopt;
  }
  std::optional<Linear> form;
  if (op == Add || op == Sub) form = combine(a, 1, b, op == Add ? 1 : -1);
  if (op == Neg) form = combine(a, -1, 0, 0);
  if (op == Mul && a.as_int()) form = combine(b, *a.as_int(), 0, 0);
  if (op == Mul && b.as_int()) form = combine(a, *b.as_int(), 0, 0);
  return form ? std::optional(to_term(*form)) : std::nullopt;
}

}  // namespace heddle
