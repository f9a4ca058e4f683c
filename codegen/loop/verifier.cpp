#include <optional>
#include <unordered_set>

#include "codegen/loop/function.h"
#include "runtime/cuda/architectures.h"
#include "runtime/program/tensor_map.h"
#include "runtime/support/error.h"

namespace heddle::loop {
namespace {

class Verifier {
 public:
  explicit Verifier(const Function& function) : function_(function), types_(function.variables.size()) {}

  void verify() {
    const LaunchSize& size = function_.launch.size;
    for (int axis = 0; axis < 3; ++axis) {
      // A CPU counts its tasks along the first axis, with no limit.
      require(size.grid[axis] >= 1 && (axis == 0 || size.grid[axis] <= kMaxGridSize[axis]), "the grid is out of range");
    }
    require(size.block[0] >= 1 && size.block[0] <= kMaxBlockThreads, "the block is out of range");
    for (const Array& array : function_.arrays) {
      require(array.space != Space::Shared || array.start + array.bytes() <= size.shared_bytes,
              "an array lies past the shared bytes");
    }
    for (const MapParameter& each : function_.tensor_maps) {
      const auto flaw = find_flaw(each.map, function_.arrays[each.array].bytes());
      require(!flaw, flaw.value_or(""));
    }
    verify(function_.body);
  }

 private:
  void require(bool condition, std::string_view fault) const {
    if (!condition) fail_internal("in the loop IR of {} ({}), {}", function_.name, function_.config, fault);
  }

  void verify(const Block& block) {
    for (const Stmt& statement : block) {
      seen_.clear();
      std::visit([&](const auto& form) { verify(form); }, statement.form);
    }
    for (const Stmt& statement : block) {
      if (const auto* let = std::get_if<Let>(&statement.form)) types_[let->variable->id].reset();
    }
  }

  void define(const Expr& variable) {
    require(variable->kind == ExprKind::Variable && variable->id < types_.size() && !types_[variable->id],
            "a variable is undeclared or defined twice");
    types_[variable->id] = variable.type();
  }

  void verify(const Let& let) {
    verify(let.value, let.variable.type());
    define(let.variable);
  }
  void verify(const Assign& assign) {
    verify(assign.variable, assign.value.type());
    verify(assign.value);
    require(assign.variable->kind == ExprKind::Variable && function_.variables[assign.variable->id].is_mutable,
            "something that is not a mutable variable is assigned");
  }
  void verify(const Write& write) {
    const int lanes = write.value.lanes();
    verify_destination(write.address);
    verify(write.value, {write.address.dtype(), write.address.lanes() == 1 ? lanes : write.address.lanes()});
    if (write.mask) verify(write.mask, {DType::Bool, write.mask.lanes() == 1 ? 1 : lanes});
  }
  void verify(const Check& check) {
    verify_destination(check.address);
    require(check.address.type() == Type{DType::U32}, "a check's address is not of one status word");
    verify(check.failed, {DType::Bool});
  }
  void verify(const Evaluate& evaluate) {
    require(evaluate.call->kind == ExprKind::Call, "something that is not a call is evaluated for its effect");
    verify(evaluate.call);
  }
  void verify(const If& branch) {
    verify(branch.condition, {DType::Bool});
    verify(branch.then);
    verify(branch.otherwise);
  }
  void verify(const For& loop) {
    const Type type = loop.variable.type();
    require(is_signed_integer(type.dtype) && type.lanes == 1 && loop.step > 0, "a loop doesn't count upwards");
    verify(loop.begin, type);
    verify(loop.end, type);
    define(loop.variable);
    verify(loop.body);
    types_[loop.variable->id].reset();
  }

  void verify_destination(const Expr& address) {
    require(address->kind == ExprKind::Address && !address->array.read_only, "a write has no writable address");
    verify(address->operands[0]);
  }
  void verify(const Expr& expr, Type expected) {
    require(expr.type() == expected, "an expression has the wrong type");
    verify(expr);
  }
  void verify(const Expr& expr, bool may_be_address = false) {
    require(expr->kind != ExprKind::Address || may_be_address, "an address is used as a value");
    if (!seen_.insert(&*expr).second) return;
    if (expr->kind == ExprKind::Variable) {
      require(expr->id < types_.size() && types_[expr->id] == expr.type(), "a variable is used out of its scope");
    }
    for (const Expr& operand : expr->operands) {
      verify(operand, expr->kind == ExprKind::Load || expr->kind == ExprKind::Call);
    }
  }

  const Function& function_;
  std::vector<std::optional<Type>> types_;    // Of the variables in scope.
  std::unordered_set<const ExprNode*> seen_;  // Within one statement.
};

}  // namespace

void verify(const Function& function) { Verifier(function).verify(); }

}  // namespace heddle::loop
