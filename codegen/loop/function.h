// The statements and functions of the loop IR, which schedules build and LLVM emission reads.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "codegen/loop/expr.h"
#include "runtime/program/program.h"

namespace heddle::loop {

struct Stmt;
using Block = std::vector<Stmt>;

// Defines a variable for the rest of its block.
struct Let {
  Expr variable, value;
};

struct Assign {
  Expr variable, value;
};

// The address and the mask are as in a Load.
struct Write {
  Expr address, value, mask;
};

// If `failed`, sets the status word at the address to 1. Any number of threads may do so at once.
struct Check {
  Expr address, failed;
};

// A Call, for its effect.
struct Evaluate {
  Expr call;
};

struct If {
  Expr condition;
  Block then, otherwise;
};

// From `begin` while less than `end`, which is evaluated once. Schedules unroll for themselves.
struct For {
  Expr variable, begin, end;
  int64_t step = 1;
  Block body;
};

struct Stmt {
  std::variant<Let, Assign, Write, Check, Evaluate, If, For> form;
};

struct Variable {
  std::string name;  // A hint for the reader.
  bool is_mutable = false;
};

struct MapParameter {
  int array;      // A Global one's id, which is also its place among the parameters.
  TensorMap map;  // At the capacity.
  // The live extent and stride of each axis, and the live offset. The first two are empty if the map is fixed.
  Dims extents, strides;
  Dim offset;
  bool operator==(const MapParameter&) const = default;
};

// The most that a Shared array may ask for on a GPU: the period of the widest swizzle.
inline constexpr int kSharedAlignment = 1024;

// One kernel. Its parameters are its Global arrays, in order: a pointer for each input, one for each output, one to
// the status words if it has check sites, and one to the i64 values of sizes_of(kernel) if there are any. Its tensor
// maps follow, by value.
struct Function {
  std::string name;    // The entry's.
  std::string config;  // Which schedule made it, and how it was set.
  Launch launch;       // Its size, and how it may be started. The program fills in the kernel and its arguments.
  // The blocks or tasks that the live sizes need, of which `launch` has the capacity. So that steps of similar sizes
  // can share a CUDA graph, a GPU may start more along a ranged axis, up to that capacity, and those must do nothing.
  std::array<Dim, 3> grid{1, 1, 1};
  std::vector<Array> arrays;
  std::vector<MapParameter> tensor_maps;
  std::vector<Variable> variables;
  Block body;
};

std::string to_string(const Function& function);

// Checks what the constructors of expressions cannot: scopes, assignments, writes and the launch size. A fault is an
// InternalError.
void verify(const Function& function);

// Calls `see` on every expression in the block, operands first.
void visit(const Block& block, const std::function<void(const Expr&)>& see);

class Builder;
// Rebuilds every expression, operands first. `change` returns it or a replacement of the same type, and what it adds
// through the builder goes just before the statement.
Function mutate(Function function, const std::function<Expr(Builder&, const Expr&)>& change);

}  // namespace heddle::loop
