// Turns loop IR into LLVM IR. This class does what the targets share, and each has a subclass for the rest.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <llvm/IR/IRBuilder.h>

#include "codegen/loop/function.h"
#include "compiler/ir/target.h"

namespace heddle {

// What LLVM must know of a target.
struct Machine {
  std::string triple, cpu, features;
  std::string passes;  // In the syntax of `opt -passes`.
  // Fills an empty module whose triple and data layout are set.
  void (*emit)(const loop::Function& function, const Target& target, llvm::Module& module);
};

// These also register their back end with LLVM, once.
Machine nvptx_machine(const loop::Function& kernel, const Target& target);
Machine x86_machine(const Target& target);

class Emitter {
 public:
  Emitter(const loop::Function& function, llvm::Module& module);
  virtual ~Emitter() = default;

 protected:
  using Value = llvm::Value;
  using Values = std::vector<Value*>;

  // A Load's or a Write's place.
  struct Access {
    const loop::Array& array;
    Value* pointer;    // To lane 0 of consecutive lanes; else null.
    Value* offsets;    // Where `pointer` is null: each lane's, in elements from `base`.
    Value* base;       // Likewise.
    llvm::Type* type;  // Of all the lanes, in memory.
    llvm::Align alignment;
    Value* mask;  // Null, an i1, or an i1 for each lane.
  };

  // Emits the function's body at the insertion point. `parameters` has a pointer for each Global array, and `shared`
  // points to the Shared bytes.
  void emit_body(const Values& parameters, Value* shared);

  // The float functions from Rsqrt on, and Rem of floats. The operands are f32 or f64, and may be vectors.
  virtual Value* emit_math(ScalarOp op, const Values& operands) = 0;
  // An Address operand comes as a pointer. The result is null if there is none.
  virtual Value* emit_intrinsic(const loop::ExprNode& call, const Values& operands) = 0;
  // By default these use LLVM's masked loads, stores, gathers and scatters.
  virtual Value* emit_load(const Access& access);
  virtual void emit_write(const Access& access, Value* value);
  // Between f32 and a float that is only for storage. By default, fpext and fptrunc, or byte_floats.h.
  virtual Value* widen(Value* value, DType from);
  virtual Value* narrow(Value* value, DType to);
  // It truncates and saturates, and NaN gives 0.
  virtual Value* float_to_integer(Value* value, DType to);

  llvm::Type* type_of(loop::Type type);  // In registers, where a bool is an i1.
  static int lanes_of(const Value* value);
  Value* lane_of(Value* value, int lane);  // A scalar is the same in every lane.
  Value* from_lanes(const Values& lanes);
  // Applies a scalar function to each lane of the operands.
  Value* map_lanes(const Values& operands, const std::function<Value*(const Values&)>& scalar);
  void emit_if(Value* condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  // What `then` gives if the condition holds, else zero.
  Value* emit_if_else_zero(Value* condition, const std::function<Value*()>& then);

  const loop::Function& function_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;

 private:
  void emit(const loop::Block& block);
  void emit_statement(const loop::Let& let);
  void emit_statement(const loop::Assign& assign);
  void emit_statement(const loop::Write& write);
  void emit_statement(const loop::Check& check);
  void emit_statement(const loop::Evaluate& evaluate);
  void emit_statement(const loop::If& branch);
  void emit_statement(const loop::For& loop);
  Value* emit(const loop::Expr& expr);
  Value* emit_node(const loop::Expr& expr);
  Value* emit_shuffle(const loop::ExprNode& node, const Values& sources);
  Value* emit_reduce(const loop::ExprNode& node, Value* value);
  Value* emit_pointer(const loop::Array& array, const loop::Expr& offset);
  Access emit_access(const loop::Expr& address, int lanes, const loop::Expr& mask);
  llvm::Type* memory_type_of(loop::Type type);
  llvm::AllocaInst* allocate(llvm::Type* type);
  Value* resize(Value* value, int lanes);
  Value* pad(Value* value);

  // In arithmetic.cpp.
  Value* emit_constant(Scalar value, int lanes);
  Value* emit_cast(Value* value, DType from, DType to);
  Value* emit_apply(ScalarOp op, DType dtype, const Values& operands, bool no_overflow = false);
  Value* round_to_odd_f32(Value* value);

  Values arrays_;                                              // Where each starts.
  Values variables_;                                           // A value, or a mutable variable's slot.
  std::unordered_map<const loop::ExprNode*, Value*> emitted_;  // Within one statement.
};

}  // namespace heddle
