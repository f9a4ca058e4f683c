#include "passes/quantisation/parameters.h"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "passes/common/statements.h"

namespace heddle {
namespace {

// The most elements that are computed when compiling.
constexpr int64_t kLongestTable = 1 << 16;

Range whole_range(DType dtype) { return {Scalar::lowest(dtype).as_int(), Scalar::highest(dtype).as_int()}; }

template <class Byte>
Range range_of_bytes(const Tensor& tensor) {
  auto low = static_cast<Byte>(tensor.data()[0]), high = low;
  for (const std::byte each : std::span(tensor.data(), tensor.size())) {
    low = std::min(low, static_cast<Byte>(each));
    high = std::max(high, static_cast<Byte>(each));
  }
  return {low, high};
}

Range range_of_elements(const Tensor& tensor) {
  if (tensor.dtype() == DType::U8) return range_of_bytes<uint8_t>(tensor);
  if (tensor.dtype() == DType::I8) return range_of_bytes<int8_t>(tensor);
  const auto [low, high] = std::ranges::minmax(tensor.ints());
  return {low, high};
}

// It follows terms of up to 32 bits, so that no product of two bounds overflows.
class RangeTracer {
 public:
  RangeTracer(const Graph& graph, int64_t most_scanned) : graph_(graph), most_scanned_(most_scanned) {}

  Range of(Term term) {
    const bool is_narrow = term.dtype() == DType::I32 || (is_integer(term.dtype()) && bits_of(term.dtype()) < 32);
    if (!is_narrow || --budget_ < 0) return term.range();
    const Range found = unwrapped(term);
    return fits(found, term.dtype()) ? found : term.range();
  }

 private:
  Range unwrapped(Term term) {
    if (term.kind() == TermKind::Read) return of_value(graph_.source_of(term));
    if (term.kind() == TermKind::Cast) return of(term.operand(0));
    const bool is_select = term.is(ScalarOp::Select);
    if (!is_select && !term.is(ScalarOp::Add) && !term.is(ScalarOp::Sub) && !term.is(ScalarOp::Mul))
      return term.range();
    const auto [a, b] = of(term.operand(is_select ? 1 : 0));
    const auto [c, d] = of(term.operands().back());
    if (is_select) return {std::min(a, c), std::max(b, d)};
    if (term.is(ScalarOp::Add)) return {a + c, b + d};
    if (term.is(ScalarOp::Sub)) return {a - d, b - c};
    const auto [low, high] = std::minmax({a * c, a * d, b * c, b * d});
    return {low, high};
  }

  Range of_value(const Value* value) {
    const Tensor* tensor = constant_of(value);
    if (tensor && tensor->size() > 0 && tensor->size() <= most_scanned_) return range_of_elements(*tensor);
    const auto* statement = value->producer ? value->producer->as<Statement>() : nullptr;
    if (!statement) return whole_range(value->dtype());
    if (!statement->reduction) return of(body_of(*value->producer));
    const int64_t steps = element_count(statement->reduced).high();
    if (statement->reduction != ReduceOp::Sum || !fits({0, steps}, DType::I32)) return whole_range(value->dtype());
    const Range each = of(body_of(*value->producer));
    return {std::min<int64_t>(each.low, 0) * steps, std::max<int64_t>(each.high, 0) * steps};
  }

  const Graph& graph_;
  int64_t most_scanned_;
  int budget_ = 256;  // The terms that it may still visit.
};

// Whether a constant is short, and a few maps make it from short tensors.
bool is_quick_to_compute(const Value* value, int depth = 0) {
  constexpr int kDeepest = 4;
  if (value->type.size().high() > kLongestTable) return false;
  if (constant_of(value)) return true;
  const auto is_quick = [&](const Value* input) { return is_quick_to_compute(input, depth + 1); };
  return depth < kDeepest && as_map(value->producer) && std::ranges::all_of(value->producer->inputs, is_quick);
}

}  // namespace

bool reads_bytes(const Graph& graph) {
  return std::ranges::any_of(
      nested_nodes(graph), [](const Node* node) { return std::ranges::any_of(node->inputs, is_byte, &Value::dtype); });
}

Range traced_range(const Graph& graph, Term term, int64_t most_scanned) {
  return RangeTracer(graph, most_scanned).of(term);
}

bool is_constant_term(const Graph& graph, Term term) {
  return !term.is_ranged() && !term.has(TermKind::Checked) && reads_only_constants(graph, term);
}

Term tabulated(Builder& builder, Term term) {
  if (term.kind() == TermKind::Constant || term.kind() == TermKind::Read) return term;
  Terms used = subterms(term), renamed;
  std::erase_if(used, [](Term each) { return each.kind() != TermKind::Index; });
  std::ranges::sort(used, {}, &Term::id);
  Dims shape;
  for (const Term each : used) {
    renamed.resize(each.id() + 1);
    renamed.back() = index(static_cast<int>(shape.size()), each.extent());
    shape.push_back(each.extent());
  }
  const auto is_as_large = [&](Term read) {
    return builder.graph().source_of(read)->type.size().high() >= element_count(shape).high();
  };
  if (std::ssize(shape) > kMaxRank || std::ranges::none_of(reads_of(term), is_as_large)) return {};
  Value* table = builder.statement({term.dtype(), shape}, {substitute(term, renamed)});
  // That is quicker than compiling a kernel for it.
  const auto tensor = is_quick_to_compute(table) ? builder.try_contents(table) : std::nullopt;
  return read(tensor ? builder.constant(*tensor) : table, used);
}

Term with_constants_tabulated(Builder& builder, Term term) {
  std::unordered_map<Term, Term> done;
  const std::function<Term(Term)> rebuilt = [&](Term part) {
    // A Select may be what keeps a Read in range.
    if (part.kind() == TermKind::Read || !part.has(TermKind::Read) || part.is(ScalarOp::Select)) return part;
    if (const auto known = done.find(part); known != done.end()) return known->second;
    Term result = is_constant_term(builder.graph(), part) ? tabulated(builder, part) : Term();
    if (!result && part.kind() == TermKind::Apply) {
      Terms operands;
      for (const Term operand : part.operands()) operands.push_back(rebuilt(operand));
      result = apply(part.op(), std::span<const Term>(operands));
    }
    if (!result) result = part.kind() == TermKind::Cast ? cast(rebuilt(part.operand(0)), part.dtype()) : part;
    return done[part] = result;
  };
  return rebuilt(term);
}

std::optional<std::vector<double>> values_of(Builder& builder, Term term) {
  const Term table = is_constant_term(builder.graph(), term) ? tabulated(builder, term) : Term();
  if (!table) return std::nullopt;
  if (table.kind() == TermKind::Constant) return std::vector{table.value().as_float()};
  Value* value = builder.graph().source_of(as_read(table));
  const auto tensor = value->type.size().high() <= kLongestTable ? builder.try_contents(value) : std::nullopt;
  return tensor ? std::optional(tensor->floats()) : std::nullopt;
}

}  // namespace heddle
