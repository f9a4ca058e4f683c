// The visitor and the mutator. An expression that a statement holds twice is seen once.
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "codegen/loop/builder.h"
#include "runtime/support/error.h"

namespace heddle::loop {
namespace {

// Passes each expression that the statement evaluates, null masks included, and then each of its blocks.
template <class Statement, class OnExpr, class OnBlock>
void for_each_part(Statement& statement, const OnExpr& on_expr, const OnBlock& on_block) {
  const auto each = [](const auto& action, auto&... parts) { (action(parts), ...); };
  std::visit(
      [&]<class Form>(Form& form) {
        using Plain = std::remove_const_t<Form>;
        if constexpr (std::is_same_v<Plain, Write>) {
          each(on_expr, form.address, form.value, form.mask);
        } else if constexpr (std::is_same_v<Plain, Check>) {
          each(on_expr, form.address, form.failed);
        } else if constexpr (std::is_same_v<Plain, Evaluate>) {
          on_expr(form.call);
        } else if constexpr (std::is_same_v<Plain, If>) {
          on_expr(form.condition);
          each(on_block, form.then, form.otherwise);
        } else if constexpr (std::is_same_v<Plain, For>) {
          each(on_expr, form.begin, form.end);
          on_block(form.body);
        } else {
          on_expr(form.value);
        }
      },
      statement.form);
}

void visit(const Expr& expr, std::unordered_set<const ExprNode*>& seen, const std::function<void(const Expr&)>& see) {
  if (!expr || !seen.insert(&*expr).second) return;
  for (const Expr& operand : expr->operands) visit(operand, seen, see);
  see(expr);
}

class Mutator {
 public:
  Mutator(Builder& builder, const std::function<Expr(Builder&, const Expr&)>& change)
      : builder_(builder), change_(change) {}

  void append(const Block& block) {
    for (Stmt statement : block) {
      changed_.clear();
      for_each_part(
          statement, [&](Expr& expr) { expr = rebuild(expr); },
          [&](Block& inner) { inner = builder_.nested([&] { append(inner); }); });
      builder_.append(std::move(statement));
    }
  }

 private:
  Expr rebuild(const Expr& expr) {
    if (!expr) return expr;
    if (const auto found = changed_.find(&*expr); found != changed_.end()) return found->second;
    ExprNode node = *expr;
    for (Expr& operand : node.operands) operand = rebuild(operand);
    const Expr result = change_(builder_, Expr(std::move(node)));
    HEDDLE_ASSERT(result.type() == expr.type());
    return changed_[&*expr] = result;
  }

  Builder& builder_;
  const std::function<Expr(Builder&, const Expr&)>& change_;
  std::unordered_map<const ExprNode*, Expr> changed_;
};

}  // namespace

void visit(const Block& block, const std::function<void(const Expr&)>& see) {
  for (const Stmt& statement : block) {
    std::unordered_set<const ExprNode*> seen;
    for_each_part(
        statement, [&](const Expr& expr) { visit(expr, seen, see); }, [&](const Block& inner) { visit(inner, see); });
  }
}

Function mutate(Function function, const std::function<Expr(Builder&, const Expr&)>& change) {
  const Block body = std::exchange(function.body, {});
  Builder builder(std::move(function));
  Mutator(builder, change).append(body);
  return std::move(builder).finish();
}

}  // namespace heddle::loop
