#include "codegen/loop/builder.h"

#include <algorithm>

#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"

namespace heddle::loop {

Builder::Builder(Function function) : function_(std::move(function)), shared_top_(function_.launch.size.shared_bytes) {
  open_.push_back(std::move(function_.body));
}

Function Builder::finish() && {
  HEDDLE_ASSERT(open_.size() == 1);
  function_.body = std::move(open_.front());
  std::ranges::transform(function_.grid, function_.launch.size.grid.begin(), &Dim::high);
  return std::move(function_);
}

Array Builder::parameter(DType dtype, Dim size, int alignment, bool read_only) {
  const int id = static_cast<int>(function_.arrays.size());
  return function_.arrays.emplace_back(Array{id, dtype, Space::Global, size, alignment, read_only});
}

Expr Builder::tensor_map(const MapParameter& parameter) {
  const Array& array = function_.arrays[parameter.array];
  HEDDLE_ASSERT(array.space == Space::Global && array.dtype == parameter.map.dtype);
  std::vector<MapParameter>& maps = function_.tensor_maps;
  const int64_t position = std::ranges::find(maps, parameter) - maps.begin();
  if (position == std::ssize(maps)) maps.push_back(parameter);
  return i32(position);
}

Array Builder::allocate(DType dtype, int64_t size, int alignment) {
  HEDDLE_ASSERT(alignment <= kSharedAlignment);
  Array array{static_cast<int>(function_.arrays.size()), dtype, Space::Shared, size, alignment};
  array.start = round_up(shared_top_, alignment);
  shared_top_ = array.start + size * size_of(dtype);
  function_.launch.size.shared_bytes = std::max(function_.launch.size.shared_bytes, shared_top_);
  return function_.arrays.emplace_back(array);
}

Expr Builder::declare(Type type, std::string_view name, bool is_mutable) {
  const int id = static_cast<int>(function_.variables.size());
  function_.variables.push_back({std::string(name), is_mutable});
  visible_.push_back(id);
  return Expr({.kind = ExprKind::Variable, .type = type, .id = id});
}

Expr Builder::let(const Expr& value, std::string_view name) {
  const bool is_fixed = value->kind == ExprKind::Constant ||
                        (value->kind == ExprKind::Variable && !function_.variables[value->id].is_mutable);
  return is_fixed ? value : define(value, name);
}

Expr Builder::define(const Expr& value, std::string_view name) {
  Expr variable = declare(value.type(), name, false);
  append({Let{variable, value}});
  return variable;
}

Expr Builder::variable(const Expr& initial, std::string_view name) {
  Expr variable = declare(initial.type(), name, true);
  append({Let{variable, initial}});
  return variable;
}

void Builder::assign(const Expr& variable, const Expr& value) {
  append({Assign{variable, broadcast(value, variable.lanes())}});
}

void Builder::write(const Expr& address, const Expr& value, const Expr& mask) {
  append({Write{address, address.lanes() > 1 ? broadcast(value, address.lanes()) : value, mask}});
}

void Builder::check(const Expr& address, const Expr& failed) { append({Check{address, failed}}); }

void Builder::run(Intrinsic intrinsic, Exprs operands) { append({Evaluate{call(intrinsic, std::move(operands))}}); }

void Builder::when(const Expr& condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  if (condition && condition->kind != ExprKind::Constant) {
    append({If{condition, nested(then), otherwise ? nested(otherwise) : Block{}}});
  } else if (!condition || condition->value.as_bool()) {
    then();
  } else if (otherwise) {
    otherwise();
  }
}

void Builder::loop(const Expr& begin, const Expr& end, int64_t step, const std::function<void(Expr)>& body) {
  Expr variable;
  Block block = nested([&] {
    variable = declare(begin.type(), "i", false);
    body(variable);
  });
  append({For{variable, begin, end, step, std::move(block)}});
}

bool Builder::in_scope(const Expr& value) const {
  return value->kind == ExprKind::Constant ||
         (value->kind == ExprKind::Variable && std::ranges::binary_search(visible_, value->id));
}

void Builder::append(Stmt statement) { open_.back().push_back(std::move(statement)); }

Block Builder::nested(const std::function<void()>& build) {
  const size_t visible = visible_.size();
  open_.emplace_back();
  build();
  Block block = std::move(open_.back());
  open_.pop_back();
  visible_.resize(visible);
  return block;
}

}  // namespace heddle::loop
