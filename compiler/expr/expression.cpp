#include "compiler/expr/expression.h"

#include <algorithm>
#include <array>

#include "runtime/support/text.h"

namespace heddle {
namespace {

using Kind = Expression::Kind;

struct OperatorInfo {
  std::string_view name;
  int precedence;
};

// Each table is in its enum's order.
constexpr std::array kOperators = std::to_array<OperatorInfo>({
    {"-", 11}, {"~", 11}, {"not", 3}, {"or", 1}, {"and", 2}, {"==", 4},  {"!=", 4}, {"<", 4},
    {"<=", 4}, {">", 4},  {">=", 4},  {"in", 4}, {"|", 5},   {"^", 6},   {"&", 7},  {"<<", 8},
    {">>", 8}, {"+", 9},  {"-", 9},   {"*", 10}, {"/", 10},  {"//", 10}, {"%", 10}, {"**", 12},
});
static_assert(kOperators.size() == static_cast<size_t>(Operator::Power) + 1);
constexpr int kAtomPrecedence = 13;

constexpr std::array kFunctions = std::to_array<FunctionInfo>({
    {"shape", 1},
    {"dim", 2},
    {"rank", 1},
    {"size", 1},
    {"dtype", 1},
    {"present", 1},
    {"is_const", 1},
    {"is_known", 1},
    {"is_fixed", 1},
    {"scalar", 1},
    {"values", 1},
    {"len", 1},
    {"broadcast", 2},
    {"ceildiv", 2},
    {"abs", 1, ScalarOp::Abs},
    {"exp", 1, ScalarOp::Exp},
    {"log", 1, ScalarOp::Log},
    {"log1p", 1, ScalarOp::Log1p},
    {"sqrt", 1, ScalarOp::Sqrt},
    {"rsqrt", 1, ScalarOp::Rsqrt},
    {"tanh", 1, ScalarOp::Tanh},
    {"erf", 1, ScalarOp::Erf},
    {"sigmoid", 1},
    {"sin", 1, ScalarOp::Sin},
    {"cos", 1, ScalarOp::Cos},
    {"floor", 1, ScalarOp::Floor},
    {"ceil", 1, ScalarOp::Ceil},
    {"round", 1, ScalarOp::Round},
    {"isnan", 1},
    {"min", 2, ScalarOp::Min},
    {"max", 2, ScalarOp::Max},
    {"select", 3, ScalarOp::Select},
    {"scratch", 1},
    {"tensor_map", 3},
});
static_assert(kFunctions.size() == static_cast<size_t>(Function::TensorMap) + 1);

constexpr std::array kReducers =
    std::to_array<std::string_view>({"sum", "mean", "prod", "max", "min", "argmax", "argmin"});
static_assert(kReducers.size() == static_cast<size_t>(Reducer::ArgMin) + 1);

std::string show(const Expression& expression, int least_precedence) {
  const int own = expression.kind == Kind::Operation ? precedence(expression.op) : kAtomPrecedence;
  return own < least_precedence ? "(" + to_string(expression) + ")" : to_string(expression);
}

std::string show_all(std::span<const Expression> expressions, std::string_view separator = ", ") {
  return join(expressions, separator, [](const Expression& expression) { return to_string(expression); });
}

std::string show_indices(const std::vector<IndexSpec>& indices) {
  return join(indices, ", ", [](const IndexSpec& index) {
    return index.bound.empty() ? index.name : index.name + " < " + show(index.bound[0], precedence(Operator::BitOr));
  });
}

std::string show_operation(const Expression& expression) {
  const Operator op = expression.op;
  const int own = precedence(op);
  const Expression& first = expression.operands[0];
  if (expression.operands.size() == 1) {
    return fmt::format("{}{}{}", name_of(op), op == Operator::Not ? " " : "", show(first, own));
  }
  // `**` groups to the right, and comparisons would chain.
  const int left = op == Operator::Power || is_comparison(op) ? own + 1 : own;
  const int right = op == Operator::Power ? precedence(Operator::Negate) : own + 1;
  return fmt::format("{} {} {}", show(first, left), name_of(op), show(expression.operands[1], right));
}

std::string show_text(std::string_view text) {
  std::string shown = "'";
  for (const char c : text) {
    if (c == '\'' || c == '\\') shown += '\\';
    shown += c;
  }
  return shown + "'";
}

void collect_names(const Expression& expression, std::vector<std::string_view>& declared,
                   std::vector<const Expression*>& names) {
  if (expression.kind == Kind::Name && std::ranges::find(declared, expression.text) == declared.end()) {
    names.push_back(&expression);
  }
  const size_t outer = declared.size();
  for (const IndexSpec& index : expression.indices) {
    for (const Expression& bound : index.bound) collect_names(bound, declared, names);
    declared.push_back(index.name);
  }
  for (const Expression& operand : expression.operands) collect_names(operand, declared, names);
  declared.resize(outer);
}

}  // namespace

const FunctionInfo& info(Function function) { return kFunctions[static_cast<size_t>(function)]; }

std::optional<Function> find_function(std::string_view name) {
  const auto found = std::ranges::find(kFunctions, name, &FunctionInfo::name);
  if (found == kFunctions.end()) return std::nullopt;
  return static_cast<Function>(found - kFunctions.begin());
}

std::optional<Reducer> find_reducer(std::string_view name) {
  const auto found = std::ranges::find(kReducers, name);
  if (found == kReducers.end()) return std::nullopt;
  return static_cast<Reducer>(found - kReducers.begin());
}

std::vector<std::string> callable_names() {
  std::vector<std::string> names(kReducers.begin(), kReducers.end());
  for (const FunctionInfo& function : kFunctions) names.emplace_back(function.name);
  for (const DType dtype : kDTypes) names.emplace_back(name_of(dtype));
  return names;
}

std::string_view name_of(Operator op) { return kOperators[static_cast<size_t>(op)].name; }
std::string_view name_of(Reducer reducer) { return kReducers[static_cast<size_t>(reducer)]; }
int precedence(Operator op) { return kOperators[static_cast<size_t>(op)].precedence; }

std::string to_string(const Expression& expression) {
  const std::span<const Expression> operands = expression.operands;
  switch (expression.kind) {
    case Kind::Number: return to_string(expression.number);
    case Kind::Text: return show_text(expression.text);
    case Kind::Name: return expression.text;
    case Kind::List: return "[" + show_all(operands) + "]";
    case Kind::Ellipsis: return "...";
    case Kind::Operation: return show_operation(expression);
    case Kind::Call: return fmt::format("{}({})", info(expression.function).name, show_all(operands));
    case Kind::Cast: return fmt::format("{}({})", name_of(expression.dtype), show_all(operands));
    case Kind::Subscript:
      return fmt::format("{}[{}]", show(operands[0], kAtomPrecedence), show_all(operands.subspan(1)));
    case Kind::Slice:
      return fmt::format("{}[{}]", show(operands[0], kAtomPrecedence),
                         show_all(operands.subspan(1, operands[3].kind == Kind::Omitted ? 2 : 3), ":"));
    case Kind::Omitted: return "";
    case Kind::Reduction:
      return fmt::format("{}({}: {})", name_of(expression.reducer), show_indices(expression.indices),
                         show_all(operands));
  }
  HEDDLE_UNREACHABLE();
}

std::string to_string(const ComputeStatement& statement) {
  const std::string subscript = statement.is_tensor ? "[" + show_indices(statement.indices) + "]" : "";
  return fmt::format("{}{} = {}", statement.name, subscript, to_string(statement.value));
}

std::vector<const Expression*> free_names(const Expression& expression) {
  std::vector<std::string_view> declared;
  std::vector<const Expression*> names;
  collect_names(expression, declared, names);
  return names;
}

}  // namespace heddle
