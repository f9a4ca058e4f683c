#include "codegen/llvm/emitter.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include <llvm/IR/Module.h>

#include "runtime/support/error.h"

namespace heddle {

using namespace loop;
using llvm::BasicBlock;

Emitter::Emitter(const Function& function, llvm::Module& module)
    : function_(function), module_(module), ir_(module.getContext()), variables_(function.variables.size()) {}

void Emitter::emit_body(const Values& parameters, Value* shared) {
  size_t next_parameter = 0;
  for (const Array& array : function_.arrays) {
    arrays_.push_back(array.space == Space::Global ? parameters[next_parameter++]
                                                   : ir_.CreateConstGEP1_64(ir_.getInt8Ty(), shared, array.start));
  }
  emit(function_.body);
}

llvm::Type* Emitter::type_of(Type type) {
  llvm::Type* element = ir_.getIntNTy(type.dtype == DType::Bool ? 1 : bits_of(type.dtype));
  if (type.dtype == DType::F16) element = ir_.getHalfTy();
  if (type.dtype == DType::BF16) element = ir_.getBFloatTy();
  if (type.dtype == DType::F32) element = ir_.getFloatTy();
  if (type.dtype == DType::F64) element = ir_.getDoubleTy();
  // An 8-bit float is held as its code.
  HEDDLE_ASSERT(!shares_bytes(type.dtype) &&
                (is_small(type.dtype) || element->isFloatingPointTy() == is_float(type.dtype)));
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

llvm::Type* Emitter::memory_type_of(Type type) {
  return type_of({type.dtype == DType::Bool ? DType::U8 : type.dtype, type.lanes});
}

llvm::AllocaInst* Emitter::allocate(llvm::Type* type) {
  BasicBlock& entry = ir_.GetInsertBlock()->getParent()->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

int Emitter::lanes_of(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector ? static_cast<int>(vector->getNumElements()) : 1;
}

llvm::Value* Emitter::lane_of(Value* value, int lane) {
  return lanes_of(value) == 1 ? value : ir_.CreateExtractElement(value, lane);
}

// Any new lanes are undefined.
llvm::Value* Emitter::resize(Value* value, int lanes) {
  if (lanes == lanes_of(value)) return value;
  std::vector<int> picks(lanes, llvm::PoisonMaskElem);
  std::iota(picks.begin(), picks.begin() + std::min(lanes, lanes_of(value)), 0);
  return ir_.CreateShuffleVector(value, picks);
}

// Between blocks, LLVM keeps a vector of several registers as scalars unless its lanes are a power of two.
llvm::Value* Emitter::pad(Value* value) {
  return resize(value, static_cast<int>(std::bit_ceil<unsigned>(lanes_of(value))));
}

llvm::Value* Emitter::from_lanes(const Values& lanes) {
  if (lanes.size() == 1) return lanes.front();
  Value* vector = llvm::PoisonValue::get(llvm::FixedVectorType::get(lanes.front()->getType(), lanes.size()));
  for (size_t lane = 0; lane < lanes.size(); ++lane) vector = ir_.CreateInsertElement(vector, lanes[lane], lane);
  return vector;
}

llvm::Value* Emitter::map_lanes(const Values& operands, const std::function<Value*(const Values&)>& scalar) {
  Values results;
  for (int lane = 0; lane < lanes_of(operands.front()); ++lane) {
    Values scalars;
    for (Value* operand : operands) scalars.push_back(lane_of(operand, lane));
    results.push_back(scalar(scalars));
  }
  return from_lanes(results);
}

void Emitter::emit_if(Value* condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  llvm::Function* parent = ir_.GetInsertBlock()->getParent();
  BasicBlock* if_true = BasicBlock::Create(ir_.getContext(), "then");
  BasicBlock* after = BasicBlock::Create(ir_.getContext(), "after");
  BasicBlock* if_false = otherwise ? BasicBlock::Create(ir_.getContext(), "else") : after;
  ir_.CreateCondBr(condition, if_true, if_false);
  const auto fill = [&](BasicBlock* block, const std::function<void()>& body) {
    block->insertInto(parent);
    ir_.SetInsertPoint(block);
    body();
    ir_.CreateBr(after);
  };
  fill(if_true, then);
  if (otherwise) fill(if_false, otherwise);
  after->insertInto(parent);
  ir_.SetInsertPoint(after);
}

llvm::Value* Emitter::emit_if_else_zero(Value* condition, const std::function<Value*()>& then) {
  BasicBlock* before = ir_.GetInsertBlock();
  BasicBlock* inside = nullptr;
  Value* value = nullptr;
  int lanes = 1;
  emit_if(condition, [&] {
    value = then();
    lanes = lanes_of(value);
    value = pad(value);
    inside = ir_.GetInsertBlock();
  });
  llvm::PHINode* result = ir_.CreatePHI(value->getType(), 2);
  result->addIncoming(value, inside);
  result->addIncoming(llvm::Constant::getNullValue(value->getType()), before);
  return resize(result, lanes);
}

void Emitter::emit(const Block& block) {
  for (const Stmt& statement : block) {
    emitted_.clear();
    std::visit([&](const auto& form) { emit_statement(form); }, statement.form);
  }
}

void Emitter::emit_statement(const Let& let) {
  Value* value = emit(let.value);
  Value*& variable = variables_[let.variable->id];
  if (function_.variables[let.variable->id].is_mutable) {
    value = pad(value);
    variable = allocate(value->getType());
    ir_.CreateStore(value, variable);
  } else {
    variable = value;
  }
}

void Emitter::emit_statement(const Assign& assign) {
  ir_.CreateStore(pad(emit(assign.value)), variables_[assign.variable->id]);
}

void Emitter::emit_statement(const Write& write) {
  Value* value = emit(write.value);
  const Access access = emit_access(write.address, write.value.lanes(), write.mask);
  emit_write(access, write.value.dtype() == DType::Bool ? ir_.CreateZExt(value, access.type) : value);
}

void Emitter::emit_statement(const Check& check) {
  emit_if(emit(check.failed), [&] {
    ir_.CreateAlignedStore(ir_.getInt32(1), emit(check.address), llvm::Align(4))
        ->setAtomic(llvm::AtomicOrdering::Monotonic);
  });
}

void Emitter::emit_statement(const Evaluate& evaluate) { emit(evaluate.call); }

void Emitter::emit_statement(const If& branch) {
  std::function<void()> otherwise;
  if (!branch.otherwise.empty()) otherwise = [&] { emit(branch.otherwise); };
  emit_if(emit(branch.condition), [&] { emit(branch.then); }, otherwise);
}

// The test is at the bottom, which is the form that LLVM's loop passes want.
void Emitter::emit_statement(const For& loop) {
  Value* begin = emit(loop.begin);
  Value* end = emit(loop.end);
  emit_if(ir_.CreateICmpSLT(begin, end), [&] {
    BasicBlock* before = ir_.GetInsertBlock();
    BasicBlock* body = BasicBlock::Create(ir_.getContext(), "loop", before->getParent());
    ir_.CreateBr(body);
    ir_.SetInsertPoint(body);
    llvm::PHINode* variable = ir_.CreatePHI(begin->getType(), 2);
    variables_[loop.variable->id] = variable;
    emit(loop.body);
    Value* next = ir_.CreateNSWAdd(variable, llvm::ConstantInt::get(begin->getType(), loop.step));
    variable->addIncoming(begin, before);
    variable->addIncoming(next, ir_.GetInsertBlock());
    BasicBlock* done = BasicBlock::Create(ir_.getContext(), "done", before->getParent());
    ir_.CreateCondBr(ir_.CreateICmpSLT(next, end), body, done);
    ir_.SetInsertPoint(done);
  });
}

llvm::Value* Emitter::emit(const Expr& expr) {
  if (const auto found = emitted_.find(&*expr); found != emitted_.end()) return found->second;
  Value* value = emit_node(expr);
  return emitted_[&*expr] = value;
}

llvm::Value* Emitter::emit_node(const Expr& expr) {
  const ExprNode& node = *expr;
  const auto [dtype, lanes] = node.type;
  Values operands;
  if (node.kind != ExprKind::Address && node.kind != ExprKind::Load) {
    for (const Expr& operand : node.operands) operands.push_back(emit(operand));
  }
  switch (node.kind) {
    case ExprKind::Constant: return emit_constant(node.value, lanes);
    case ExprKind::Variable: {
      if (!function_.variables[node.id].is_mutable) return variables_[node.id];
      auto* slot = llvm::cast<llvm::AllocaInst>(variables_[node.id]);
      return resize(ir_.CreateLoad(slot->getAllocatedType(), slot), lanes);
    }
    case ExprKind::Cast: return emit_cast(operands[0], node.operands[0].dtype(), dtype);
    case ExprKind::Bitcast: return ir_.CreateBitCast(operands[0], type_of(node.type));
    case ExprKind::Apply: return emit_apply(node.op, node.operands.back().dtype(), operands, node.no_overflow);
    case ExprKind::Fma: return ir_.CreateIntrinsic(llvm::Intrinsic::fma, {type_of(node.type)}, operands);
    case ExprKind::Broadcast: return ir_.CreateVectorSplat(lanes, operands[0]);
    case ExprKind::Ramp: {
      Value* steps = ir_.CreateMul(ir_.CreateStepVector(type_of(node.type)), ir_.CreateVectorSplat(lanes, operands[1]));
      return ir_.CreateAdd(ir_.CreateVectorSplat(lanes, operands[0]), steps);
    }
    case ExprKind::Shuffle: return emit_shuffle(node, operands);
    case ExprKind::Reduce: return emit_reduce(node, operands[0]);
    case ExprKind::Address: return emit_pointer(node.array, node.operands[0]);
    case ExprKind::Load: {
      Value* value =
          emit_load(emit_access(node.operands[0], lanes, node.operands.size() > 1 ? node.operands[1] : Expr()));
      return dtype == DType::Bool ? ir_.CreateIsNotNull(value) : value;
    }
    case ExprKind::Call: return emit_intrinsic(node, operands);
  }
  HEDDLE_UNREACHABLE();
}

llvm::Value* Emitter::emit_shuffle(const ExprNode& node, const Values& sources) {
  if (node.type.lanes > 1 && lanes_of(sources[0]) > 1) {
    if (sources.size() == 1) return ir_.CreateShuffleVector(sources[0], node.picks);
    if (sources.size() == 2 && sources[0]->getType() == sources[1]->getType()) {
      return ir_.CreateShuffleVector(sources[0], sources[1], node.picks);
    }
  }
  Values lanes;
  for (int pick : node.picks) {
    size_t source = 0;
    for (; pick >= lanes_of(sources[source]); ++source) pick -= lanes_of(sources[source]);
    lanes.push_back(lane_of(sources[source], pick));
  }
  return from_lanes(lanes);
}

llvm::Value* Emitter::emit_reduce(const ExprNode& node, Value* value) {
  for (int half = lanes_of(value) / 2; half >= 1; half /= 2) {
    const auto part = [&](int first) {
      std::vector<int> picks(half);
      std::iota(picks.begin(), picks.end(), first);
      return half == 1 ? lane_of(value, first) : ir_.CreateShuffleVector(value, picks);
    };
    value = emit_apply(node.op, node.type.dtype, {part(0), part(half)});
  }
  return value;
}

// A constant that is added last becomes a step of its own, so that neighbouring accesses share the rest. No step is
// `inbounds`: a masked access may point anywhere.
llvm::Value* Emitter::emit_pointer(const Array& array, const Expr& offset) {
  llvm::Type* element = memory_type_of({array.dtype});
  if (offset->kind == ExprKind::Apply && offset->op == ScalarOp::Add && offset->no_overflow &&
      offset->operands[1]->kind == ExprKind::Constant) {
    Value* pointer = emit_pointer(array, offset->operands[0]);
    return ir_.CreateGEP(element, pointer, emit(offset->operands[1]));
  }
  return ir_.CreateGEP(element, arrays_[array.id], emit(offset));
}

Emitter::Access Emitter::emit_access(const Expr& address, int lanes, const Expr& mask) {
  const Array& array = address->array;
  const Expr& offset = address->operands[0];
  Access access{.array = array,
                .base = arrays_[array.id],
                .type = memory_type_of({array.dtype, lanes}),
                .alignment = llvm::Align(address->alignment),
                .mask = mask ? emit(mask) : nullptr};
  if (offset.lanes() == 1) {
    access.pointer = emit(address);
  } else {
    access.offsets = emit(offset);
  }
  return access;
}

llvm::Value* Emitter::emit_load(const Access& access) {
  Value* zero = llvm::Constant::getNullValue(access.type);
  const bool by_lane = access.mask && lanes_of(access.mask) > 1;
  const auto load = [&]() -> Value* {
    if (!access.pointer) {
      Value* pointers = ir_.CreateGEP(access.type->getScalarType(), access.base, access.offsets);
      return ir_.CreateMaskedGather(access.type, pointers, access.alignment, by_lane ? access.mask : nullptr, zero);
    }
    if (by_lane) return ir_.CreateMaskedLoad(access.type, access.pointer, access.alignment, access.mask, zero);
    return ir_.CreateAlignedLoad(access.type, access.pointer, access.alignment);
  };
  return access.mask && !by_lane ? emit_if_else_zero(access.mask, load) : load();
}

void Emitter::emit_write(const Access& access, Value* value) {
  const bool by_lane = access.mask && lanes_of(access.mask) > 1;
  const auto write = [&] {
    if (!access.pointer) {
      Value* pointers = ir_.CreateGEP(access.type->getScalarType(), access.base, access.offsets);
      ir_.CreateMaskedScatter(value, pointers, access.alignment, by_lane ? access.mask : nullptr);
    } else if (by_lane) {
      ir_.CreateMaskedStore(value, access.pointer, access.alignment, access.mask);
    } else {
      ir_.CreateAlignedStore(value, access.pointer, access.alignment);
    }
  };
  access.mask && !by_lane ? emit_if(access.mask, write) : write();
}

}  // namespace heddle
