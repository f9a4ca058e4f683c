#include "compiler/terms/size_products.h"

#include <algorithm>
#include <numeric>

#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"
#include "compiler/terms/term_node.h"

namespace heddle {
namespace {

using enum ScalarOp;

// core * factors... * coefficient. The core is null, or is not of sizes alone. Each factor is a ranged dim that is no
// product, and has no common divisor in its parts.
struct Product {
  int64_t coefficient = 1;
  Terms factors;
  Term core;
};

Term raw_of_sizes(ScalarOp op, Term a, Term b, std::optional<int64_t> high = {}) {
  return intern({.kind = TermKind::Apply, .dtype = DType::I64, .op = op, .operands = {a, b}}, high);
}

Product product_of(const Linear::Part& part) {
  Product product{part.coefficient};
  Term rest = part.atom;
  for (; rest.is(Mul) && is_of_sizes(rest.operand(1)); rest = rest.operand(0))
    product.factors.push_back(rest.operand(1));
  if (is_of_sizes(rest)) {
    product.factors.push_back(rest);
  } else {
    product.core = rest;
  }
  return product;
}

Term term_of(Product product) {
  std::ranges::sort(product.factors, {}, [](Term factor) { return std::pair(factor.depth(), factor.hash()); });
  Term atom = product.core;
  for (const Term factor : product.factors) atom = atom ? raw_of_sizes(Mul, atom, factor) : factor;
  if (!atom) return product.coefficient;
  return product.coefficient == 1 ? atom : atom * product.coefficient;
}

std::optional<Product> divided(Product product, const Product& divisor) {
  if (product.coefficient % divisor.coefficient != 0) return std::nullopt;
  product.coefficient /= divisor.coefficient;
  for (const Term factor : divisor.factors) {
    const auto found = std::ranges::find(product.factors, factor);
    if (found == product.factors.end()) return std::nullopt;
    product.factors.erase(found);
  }
  return product;
}

// A dim, with what its parts have in common taken out.
Product factorize(Term dim) {
  const Linear form = to_linear(dim);
  if (form.parts.empty()) return {form.constant};
  if (form.parts.size() == 1 && form.constant == 0) return product_of(form.parts[0]);
  Product common{known_divisor(dim)};
  for (const Term factor : form.constant == 0 ? product_of(form.parts[0]).factors : Terms()) {
    common.factors.push_back(factor);
    const auto has_it = [&](const Linear::Part& part) { return divided(product_of(part), common).has_value(); };
    if (!std::ranges::all_of(form.parts, has_it)) common.factors.pop_back();
  }
  Term sum = form.constant / common.coefficient;
  for (const Linear::Part& part : form.parts) sum = sum + term_of(*divided(product_of(part), common));
  common.factors.push_back(sum);
  return common;
}

// The parts of a term that are not of sizes alone, and the sum of the others.
std::pair<std::vector<Product>, Term> sort_parts(Term term) {
  const Linear form = to_linear(term);
  std::vector<Product> varying;
  Term sizes = form.constant;
  for (const Linear::Part& part : form.parts) {
    if (is_of_sizes(part.atom)) {
      sizes = sizes + part.atom * part.coefficient;
    } else {
      varying.push_back(product_of(part));
    }
  }
  return {varying, sizes};
}

// term = quotient * divisor + rest
struct SizeSplit {
  Term quotient = 0, rest = 0;
};

SizeSplit split(Term term, const Product& divisor) {
  auto [products, sizes] = sort_parts(term);
  SizeSplit result;
  if (const Product whole = factorize(sizes); divided(whole, divisor)) {
    products.push_back(whole);
  } else {
    const Linear form = to_linear(sizes);
    for (const Linear::Part& part : form.parts) products.push_back(product_of(part));
    result.rest = form.constant;
  }
  for (const Product& product : products) {
    if (const std::optional<Product> quotient = divided(product, divisor)) {
      result.quotient = result.quotient + term_of(*quotient);
    } else {
      result.rest = result.rest + term_of(product);
    }
  }
  return result;
}

// The split whose rest is in [0, divisor), if one can be proved. It takes the divisor to be positive.
std::optional<SizeSplit> split_exactly(Term term, const Product& product) {
  const SizeSplit parts = split(term, product);
  const Term divisor = term_of(product), last = divisor - 1;
  const auto holds = [&](Term gap) { return is_never_negative(gap) || is_never_negative(gap - last); };
  // A divisor that is a sum may lie in the rest a few times over, spelled out.
  int64_t times = 0;
  if (const Linear form = to_linear(divisor); !form.parts.empty()) {
    for (const auto& [atom, coefficient] : to_linear(parts.rest).parts) {
      if (atom == form.parts[0].atom) times = coefficient / form.parts[0].coefficient;
    }
  }
  for (const int64_t moved : {times, times - 1}) {
    const Term rest = parts.rest - divisor * moved;
    if (holds(rest) && holds(last - rest)) return SizeSplit{parts.quotient + moved, rest};
  }
  return std::nullopt;
}

// An exact split by one of a divisor's several factors, that factor, and the product of the others.
struct PartialSplit {
  SizeSplit split;
  Term factor, others;
};

std::optional<PartialSplit> split_by_factor(Term term, const Product& divisor) {
  std::vector<Product> candidates;
  for (const Term factor : divisor.factors) candidates.push_back({1, {factor}});
  if (divisor.coefficient > 1) candidates.push_back({divisor.coefficient});
  // A part of the coefficient may do: with lane < 4, (v * 4 + lane) // (tokens * 64) is v // (tokens * 16).
  for (int64_t common = divisor.coefficient; const Linear::Part& part : to_linear(term).parts) {
    const int64_t smaller = std::gcd(common, part.coefficient);
    if (smaller > 1 && smaller < common) candidates.push_back({smaller});
    common = smaller;
  }
  if (candidates.size() < 2) return std::nullopt;
  for (const Product& candidate : candidates) {
    const Term factor = term_of(candidate), others = term_of(*divided(divisor, candidate));
    if (factor.range().low < 0 || others.range().low < 0) continue;
    if (const auto parts = split_exactly(term, candidate)) return PartialSplit{*parts, factor, others};
  }
  return std::nullopt;
}

}  // namespace

std::pair<Term, Dim> split_atom(Term atom) {
  if (!atom.has(TermKind::Size) || !is_bounded(atom)) return {atom, 1};
  if (is_of_sizes(atom)) return {{}, Dim(atom)};
  const Product product = product_of({atom, 1});
  return {product.core, Dim(term_of({1, product.factors}))};
}

std::optional<Term> multiply_by_size(Term a, Term b) {
  if (__int128{magnitude_of(a)} * magnitude_of(b) > kLargestBounded) return std::nullopt;
  const Product multiplier = factorize(b);
  auto [products, sizes] = sort_parts(a);
  products.push_back(factorize(sizes));
  Term sum = 0;
  for (Product& product : products) {
    product.coefficient *= multiplier.coefficient;
    product.factors.insert(product.factors.end(), multiplier.factors.begin(), multiplier.factors.end());
    sum = sum + term_of(product);
  }
  return sum;
}

Term divide_by_size(Term a, Term b) {
  const Product divisor = factorize(b);
  if (const auto parts = split_exactly(a, divisor)) return parts->quotient;
  if (const auto partial = split_by_factor(a, divisor)) return floor_div(partial->split.quotient, partial->others);
  const auto [whole, rest] = split(a, divisor);
  if (const std::optional<Dim> first = divisor_of(rest, FloorDiv);
      first && first->high() < kLargestBounded / b.range().high) {
    return whole + floor_div(rest.operand(0), *first * b);
  }
  if (const std::optional<Dim> modulus = divisor_of(rest, FloorMod); modulus && is_multiple(*modulus, Dim(b))) {
    return whole + floor_mod(floor_div(rest.operand(0), b), floor_div(*modulus, b));
  }
  // Intervals alone would say that i // tokens, for i < 12 * tokens, may be 12 times the capacity.
  if (is_of_sizes(rest) || rest.as_int() || rest.range().low < 0) return whole + raw_of_sizes(FloorDiv, rest, b);
  const int64_t high = floor_div(upper_bound(rest), Dim(b)).high();
  return high <= 0 && !rest.has(TermKind::Checked)
             ? whole
             : whole + raw_of_sizes(FloorDiv, rest, b, std::max<int64_t>(high, 0));
}

Term remainder_by_size(Term a, Term b) {
  const Product divisor = factorize(b);
  if (const auto parts = split_exactly(a, divisor)) return parts->rest;
  if (const auto partial = split_by_factor(a, divisor)) {
    return floor_mod(partial->split.quotient, partial->others) * partial->factor + partial->split.rest;
  }
  const Term rest = split(a, divisor).rest;
  // An inner modulo that only removes multiples of the divisor does nothing.
  for (const StridedPart& part : strided_parts(rest)) {
    const std::optional<Dim> modulus = divisor_of(part.atom, FloorMod);
    if (!modulus || !is_multiple(*modulus * part.stride, Dim(b))) continue;
    const Term wider = rest - part.atom * part.stride + part.atom.operand(0) * part.stride;
    if (is_bounded(wider)) return floor_mod(wider, b);
  }
  return raw_of_sizes(FloorMod, rest, b);
}

}  // namespace heddle
