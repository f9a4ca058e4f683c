
#include "codegen/loop/function.h"
#include "runtime/program/tensor_map.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle::loop {
namespace {

std::string to_string(Type type) {
  return std::string(name_of(type.dtype)) + (type.lanes == 1 ? "" : fmt::format("x{}", type.lanes));
}

std::string name_of(const Array& array) {
  return fmt::format("{}{}", array.space == Space::Global ? "global" : "shared", array.id);
}

class Printer {
 public:
  explicit Printer(const Function& function) : function_(function) {}

  std::string print() && {
    const auto& [capacity, block, shared_bytes] = function_.launch.size;
    const std::array<Dim, 3>& grid = function_.grid;
    text_ =
        fmt::format("kernel {} ({}) grid {}x{}x{} block {} shared {}{}{}{}\n", function_.name, function_.config,
                    grid[0], grid[1], grid[2], block[0], shared_bytes,
                    function_.launch.is_persistent ? " persistent" : "", function_.launch.starts_early ? " early" : "",
                    function_.launch.cluster[0] > 1 ? fmt::format(" cluster {}", function_.launch.cluster[0]) : "");
    for (const Array& array : function_.arrays) {
      text_ += fmt::format("  {}: {}[{}] align {}", name_of(array), heddle::name_of(array.dtype), array.size,
                           array.alignment);
      if (array.space == Space::Shared) text_ += fmt::format(" at {}", array.start);
      text_ += array.read_only ? " read-only\n" : "\n";
    }
    for (size_t i = 0; i < function_.tensor_maps.size(); ++i) {
      const auto& [array, map, extents, strides, offset] = function_.tensor_maps[i];
      text_ += fmt::format("  map {}: {} as {}\n", i, name_of(function_.arrays[array]), heddle::to_string(map));
    }
    print(function_.body);
    return std::move(text_);
  }

 private:
  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + '\n'; }

  void print(const Block& block) {
    ++depth_;
    for (const Stmt& statement : block) std::visit([&](const auto& form) { print(form); }, statement.form);
    --depth_;
  }
  void print(const Let& let) {
    line(fmt::format("{} {}: {} = {}", function_.variables[let.variable->id].is_mutable ? "var" : "let",
                     show(let.variable), to_string(let.variable.type()), show(let.value)));
  }
  void print(const Assign& assign) { line(show(assign.variable) + " = " + show(assign.value)); }
  void print(const Write& write) {
    line(fmt::format("write({}, {}){}", show(write.address), show(write.value),
                     write.mask ? " if " + show(write.mask) : ""));
  }
  void print(const Check& check) { line(fmt::format("fail({}) if {}", show(check.address), show(check.failed))); }
  void print(const Evaluate& evaluate) { line(show(evaluate.call)); }
  void print(const If& branch) {
    line("if " + show(branch.condition) + ":");
    print(branch.then);
    if (!branch.otherwise.empty()) line("else:");
    print(branch.otherwise);
  }
  void print(const For& loop) {
    line(fmt::format("for {} in {} .. {}{}:", show(loop.variable), show(loop.begin), show(loop.end),
                     loop.step == 1 ? "" : fmt::format(" step {}", loop.step)));
    print(loop.body);
  }

  static bool is_infix(const Expr& expr) { return expr->kind == ExprKind::Apply && !info(expr->op).symbol.empty(); }
  std::string show_operand(const Expr& expr) const { return is_infix(expr) ? "(" + show(expr) + ")" : show(expr); }
  std::string show_call(std::string_view name, const Expr& expr) const {
    return fmt::format("{}({})", name, join(expr->operands, ", ", [&](const Expr& each) { return show(each); }));
  }

  std::string show(const Expr& expr) const {
    const Exprs& operands = expr->operands;
    switch (expr->kind) {
      case ExprKind::Constant: return heddle::to_string(expr->value);
      case ExprKind::Variable: return fmt::format("{}{}", function_.variables[expr->id].name, expr->id);
      case ExprKind::Cast: return show_call(heddle::name_of(expr.dtype()), expr);
      case ExprKind::Bitcast: return show_call("bitcast." + to_string(expr.type()), expr);
      case ExprKind::Apply:
        if (!is_infix(expr)) return show_call(info(expr->op).name, expr);
        return fmt::format("{} {} {}", show_operand(operands[0]), info(expr->op).symbol, show_operand(operands[1]));
      case ExprKind::Fma: return show_call("fma", expr);
      case ExprKind::Broadcast: return show_call(fmt::format("x{}", expr.lanes()), expr);
      case ExprKind::Ramp: return show_call(fmt::format("ramp{}", expr.lanes()), expr);
      case ExprKind::Shuffle:
        return fmt::format("{}[{}]", operands.size() == 1 ? show_operand(operands[0]) : show_call("", expr),
                           join(expr->picks, " ", [](int pick) { return std::to_string(pick); }));
      case ExprKind::Reduce: return show_call(fmt::format("reduce.{}", info(expr->op).name), expr);
      case ExprKind::Address:
        return fmt::format("{}[{}] align {}", name_of(expr->array), show(operands[0]), expr->alignment);
      case ExprKind::Load: return show_call("load." + to_string(expr.type()), expr);
      case ExprKind::Call: return show_call(loop::name_of(expr->intrinsic), expr);
    }
    HEDDLE_UNREACHABLE();
  }

  const Function& function_;
  std::string text_;
  int depth_ = 0;
};

}  // namespace

std::string to_string(const Function& function) { return Printer(function).print(); }

}  // namespace heddle::loop
