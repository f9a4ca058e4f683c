#include "compiler/terms/sizes.h"

#include <algorithm>
#include <cmath>

#include "compiler/terms/linear.h"
#include "compiler/terms/term_node.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using enum ScalarOp;

// A number as numerator / denominator. A float is this exactly, or else is the nearest float to it, which is on the
// same side of every integer.
struct Ratio {
  Term numerator;
  int64_t denominator = 1;
  bool is_exact = true;
};

constexpr int64_t kLargestDenominator = 1 << 20;

bool is_past_i64(Scalar value) { return value.dtype() == DType::U64 && value.as_int() < 0; }

std::optional<Ratio> ratio_of_constant(Scalar value) {
  if (is_past_i64(value)) return std::nullopt;
  if (!is_float(value.dtype())) return Ratio{value.as_int()};
  for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    const double scaled = value.as_float() * static_cast<double>(denominator);
    if (std::abs(scaled) < 0x1p53 && scaled == std::floor(scaled))
      return Ratio{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

// Whether a value of this dtype can hold the ratio, with no wrapping or rounding.
bool fits(const Ratio& ratio, DType dtype) {
  const Range range = ratio.numerator.range();
  if (!is_bounded(ratio.numerator) || ratio.denominator > kLargestDenominator) return false;
  if (dtype == DType::U64) return range.low >= 0;
  if (!is_float(dtype))
    return range.low >= Scalar::lowest(dtype).as_int() && range.high <= Scalar::highest(dtype).as_int();
  if (is_small(dtype)) return false;
  const int64_t limit = dtype == DType::F64 ? int64_t{1} << 52 : dtype == DType::F32 ? 1 << 23 : 1 << 7;
  return std::max(-range.low, range.high) <= limit;
}

Term truth_of(const Ratio& ratio) {
  const Term number = ratio.numerator;
  return number.kind() == TermKind::Cast && number.operand(0).dtype() == DType::Bool ? number.operand(0)
                                                                                     : ne(number, 0);
}

std::optional<Ratio> convert(const Ratio& x, DType dtype) {
  if (dtype == DType::Bool) return Ratio{cast(truth_of(x), DType::I64)};
  return is_float(dtype) ? x : Ratio{x.numerator / x.denominator};
}

std::optional<Ratio> apply_to_floats(ScalarOp op, const Ratio& x, const Ratio& y) {
  if (op == Floor) return Ratio{floor_div(x.numerator, x.denominator)};
  if (op == Ceil) return Ratio{floor_div(x.numerator + (x.denominator - 1), x.denominator)};
  if (!x.is_exact || !y.is_exact) return std::nullopt;
  if (op == Neg || op == Abs) return Ratio{apply(op, x.numerator), x.denominator};
  if (op == Mul) return Ratio{x.numerator * y.numerator, x.denominator * y.denominator};
  if (op == Div) {
    const int64_t divisor = y.numerator.as_int().value_or(0);
    if (divisor <= 0 || divisor > kLargestDenominator) return std::nullopt;
    return Ratio{x.numerator * y.denominator, x.denominator * divisor, false};
  }
  if (op != Add && op != Sub && op != Min && op != Max && !is_comparison(op)) return std::nullopt;
  const int64_t common = std::max(x.denominator, y.denominator);
  const Term result = apply(op, x.numerator * (common / x.denominator), y.numerator * (common / y.denominator));
  return is_comparison(op) ? Ratio{cast(result, DType::I64)} : Ratio{result, common};
}

std::optional<Ratio> apply_to_integers(Term term, std::span<const Ratio> operands) {
  const ScalarOp op = term.op();
  const bool is_logical = term.dtype() == DType::Bool && (op == And || op == Or || op == Not);
  if (!is_logical && !is_comparison(op) && op > Abs) return std::nullopt;
  Terms values;
  for (const Ratio& each : operands) values.push_back(is_logical ? truth_of(each) : each.numerator);
  return Ratio{cast(apply(op, std::span<const Term>(values)), DType::I64)};
}

std::optional<Ratio> ratio_of(Term term, std::span<const Ratio> operands) {
  if (term.kind() == TermKind::Constant) return ratio_of_constant(term.value());
  if (term.kind() == TermKind::Size) return Ratio{term};
  if (term.kind() == TermKind::Cast) return convert(operands[0], term.dtype());
  if (term.is(Select)) {
    const Ratio &x = operands[1], &y = operands[2];
    if (x.denominator != y.denominator) return std::nullopt;
    return Ratio{select(truth_of(operands[0]), x.numerator, y.numerator), x.denominator, x.is_exact && y.is_exact};
  }
  if (is_float(term.operand(0).dtype())) return apply_to_floats(term.op(), operands.front(), operands.back());
  return apply_to_integers(term, operands);
}

}  // namespace

bool is_of_sizes(Term term) {
  using enum TermKind;
  return term.has(Size) && !term.has(Index) && !term.has(Read) && !term.has(Local) && !term.has(Checked);
}

bool is_size(Term term) { return term.kind() == TermKind::Size && term.operands().empty(); }
const std::string& size_name(Term size) { return key_of(size).size->name; }
int serial_of(Term size) { return key_of(size).size->serial; }

void add_sizes(Terms& sizes, Term root) {
  if (!root.has(TermKind::Size)) return;
  for (const Term term : subterms(root)) {
    if (is_size(term) && std::ranges::count(sizes, term) == 0) sizes.push_back(term);
    if (term.kind() == TermKind::Checked) add_sizes(sizes, term.extent());
  }
}

void add_sizes(Terms& sizes, const Dims& dims) {
  for (const Dim dim : dims) {
    if (!dim.is_fixed()) add_sizes(sizes, dim);
  }
}

Terms sizes_in(std::span<const Term> roots) {
  Terms sizes;
  for (const Term root : roots) add_sizes(sizes, root);
  return sizes;
}

std::string how_to_fix(const Terms& sizes) {
  if (std::ranges::any_of(sizes, is_measured)) return "; that depends on data";
  return "; fix it with " + join(sizes, " ", [](Term size) { return fmt::format("--dim {}=N", size_name(size)); });
}

Term replace_sizes(Term root, const std::function<Dim(Term)>& change) {
  if (!root.is_ranged()) return root;
  std::unordered_map<Term, Term> done;
  for (const Term term : subterms(root)) {
    Terms operands;
    for (const Term operand : term.operands()) operands.push_back(done.at(operand));
    const auto extent = [&] { return Dim(replace_sizes(term.extent(), change)); };
    done.emplace(term, is_size(term)                      ? Term(change(term))
                       : term.kind() == TermKind::Index   ? index(term.id(), extent())
                       : term.kind() == TermKind::Checked ? checked(operands[0], extent(), term.id())
                                                          : rebuild(term, operands));
  }
  return done.at(root);
}

int64_t live_value(Term term, const LiveSizes& sizes) {
  return evaluate_sizes(term, [&](Term size) { return sizes.at(size); }).as_int();
}

Shape live_shape(const Dims& dims, const LiveSizes& sizes) {
  Shape shape;
  for (const Dim dim : dims) shape.push_back(dim.is_fixed() ? dim.fixed() : live_value(dim, sizes));
  return shape;
}

std::optional<Dim> as_dim(Term term) {
  if (term.as_int() && !is_past_i64(term.value())) return *term.as_int();
  if (!is_of_sizes(term) || is_float(term.dtype())) return std::nullopt;
  std::unordered_map<Term, Ratio> done;
  for (const Term part : subterms(term)) {
    std::vector<Ratio> operands;
    for (const Term operand : part.operands()) operands.push_back(done.at(operand));
    const std::optional<Ratio> ratio = ratio_of(part, operands);
    if (!ratio || (part.kind() != TermKind::Constant && !fits(*ratio, part.dtype()))) return std::nullopt;
    done.emplace(part, *ratio);
  }
  return Dim(done.at(term).numerator);
}

}  // namespace heddle
