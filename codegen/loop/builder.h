// Builds a loop IR function, one statement after another.
#pragma once

#include <functional>
#include <string_view>

#include "codegen/loop/function.h"

namespace heddle::loop {

class Builder {
 public:
  // Statements go after any that the function has.
  explicit Builder(Function function = {});
  Function finish() &&;

  // The launch's own grid is filled in from the other when the function is finished.
  Launch& launch() { return function_.launch; }
  std::array<Dim, 3>& grid() { return function_.grid; }

  Array parameter(DType dtype, Dim size, int alignment, bool read_only);
  // A parameter by which the copy engine sees a Global array. The result is the MAP that intrinsics take.
  Expr tensor_map(const MapParameter& parameter);
  // A Shared array. It lives as long as the function, starts undefined, and is counted in the launch's shared_bytes.
  Array allocate(DType dtype, int64_t size, int alignment = 64);
  // Later Shared arrays reuse the bytes of those so far.
  void release_shared() { shared_top_ = 0; }

  // Evaluates the value here. A constant or an immutable variable is returned as it is.
  Expr let(const Expr& value, std::string_view name = "t");
  // The same, but always in a new variable.
  Expr define(const Expr& value, std::string_view name = "t");
  // A variable that `assign` may change. It lives in registers.
  Expr variable(const Expr& initial, std::string_view name = "acc");
  void assign(const Expr& variable, const Expr& value);
  void write(const Expr& address, const Expr& value, const Expr& mask = {});
  void check(const Expr& address, const Expr& failed);
  void run(Intrinsic intrinsic, Exprs operands = {});

  // A null condition is true. A constant one leaves only its side.
  void when(const Expr& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  // The variable has the type of the bounds.
  void loop(const Expr& begin, const Expr& end, int64_t step, const std::function<void(Expr)>& body);

  // Whether a constant, or a variable whose block is still open.
  bool in_scope(const Expr& value) const;

  // For code that makes statements itself.
  void append(Stmt statement);
  Block nested(const std::function<void()>& build);

 private:
  Expr declare(Type type, std::string_view name, bool is_mutable);

  Function function_;
  std::vector<Block> open_;   // Outermost first.
  std::vector<int> visible_;  // The variables of the open blocks, ascending.
  int64_t shared_top_ = 0;
};

}  // namespace heddle::loop
