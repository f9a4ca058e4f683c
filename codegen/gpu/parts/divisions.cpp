#include "codegen/gpu/parts/divisions.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

namespace heddle::gpu {
namespace {

using namespace loop;

std::vector<Block*> blocks_of(Stmt& statement) {
  if (auto* branch = std::get_if<If>(&statement.form)) return {&branch->then, &branch->otherwise};
  if (auto* inner = std::get_if<For>(&statement.form)) return {&inner->body};
  return {};
}

bool is_slow_division(const Expr& expr) {
  using enum ScalarOp;
  if (expr->kind != ExprKind::Apply || !is_integer(expr.dtype())) return false;
  const bool divides = expr->op == Div || expr->op == Rem || expr->op == FloorDiv || expr->op == FloorMod;
  return divides && expr->operands[1]->kind != ExprKind::Constant;
}

bool has_slow_division(const Expr& expr) {
  return is_slow_division(expr) || std::ranges::any_of(expr->operands, has_slow_division);
}

// Takes out of one loop its unchanging divisions, and the Lets that lead up to them.
class Hoister {
 public:
  Hoister(const std::vector<Variable>& variables, For& loop) : variables_(variables), changing_{loop.variable->id} {
    survey(loop.body);
  }

  void move_out(Block& from, Block& to) const {
    Block kept;
    for (Stmt& statement : from) {
      for (Block* inner : blocks_of(statement)) move_out(*inner, to);
      const auto* let = std::get_if<Let>(&statement.form);
      (let && wanted_.contains(let->variable->id) ? to : kept).push_back(std::move(statement));
    }
    from = std::move(kept);
  }

 private:
  void survey(Block& block) {
    for (Stmt& statement : block) {
      if (const auto* inner = std::get_if<For>(&statement.form)) changing_.insert(inner->variable->id);
      for (Block* inner : blocks_of(statement)) survey(*inner);
      const auto* let = std::get_if<Let>(&statement.form);
      if (!let) continue;
      if (may_change(let->variable) || may_change(let->value)) {
        changing_.insert(let->variable->id);
        continue;
      }
      values_[let->variable->id] = let->value;
      if (has_slow_division(let->value)) want(let->variable);
    }
  }

  bool may_change(const Expr& expr) const {
    if (expr->kind == ExprKind::Load || expr->kind == ExprKind::Call) return true;
    if (expr->kind == ExprKind::Variable) return variables_[expr->id].is_mutable || changing_.contains(expr->id);
    return std::ranges::any_of(expr->operands, [&](const Expr& operand) { return may_change(operand); });
  }

  void want(const Expr& expr) {
    for (const Expr& operand : expr->operands) want(operand);
    if (expr->kind != ExprKind::Variable) return;
    const auto found = values_.find(expr->id);
    if (found != values_.end() && wanted_.insert(expr->id).second) want(found->second);
  }

  const std::vector<Variable>& variables_;
  // These hold variables that the loop defines, by id.
  std::unordered_set<int> changing_, wanted_;
  std::unordered_map<int, Expr> values_;  // Of those that don't change.
};

// Inner loops go first, so that a division rises through as many as it can.
void hoist_in(const std::vector<Variable>& variables, Block& block) {
  Block result;
  for (Stmt& statement : block) {
    for (Block* inner : blocks_of(statement)) hoist_in(variables, *inner);
    if (auto* loop = std::get_if<For>(&statement.form)) Hoister(variables, *loop).move_out(loop->body, result);
    result.push_back(std::move(statement));
  }
  block = std::move(result);
}

}  // namespace

void hoist_divisions(Function& function) { hoist_in(function.variables, function.body); }

}  // namespace heddle::gpu
