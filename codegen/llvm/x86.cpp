// What is particular to x86-64: the entry's signature, calls to libm, and bf16.
#include <algorithm>
#include <bit>
#include <mutex>

#include <llvm-c/Target.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/extensions.h"
#include "codegen/cpu/math.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/x86_bytes.h"
#include "codegen/loop/builder.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// LLVM's names for an intrinsic on registers of 16, 32 and 64 bytes.
struct VectorInstruction {
  loop::Intrinsic intrinsic;
  const char* names[3];
};

constexpr VectorInstruction kVectorInstructions[] = {
    {loop::Intrinsic::MultiplyPairs,
     {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx512.pmaddw.d.512"}},
    {loop::Intrinsic::MultiplyBytePairs,
     {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx512.pmaddubs.w.512"}},
    {loop::Intrinsic::AddByteProducts,
     {"llvm.x86.avx512.vpdpbusd.128", "llvm.x86.avx512.vpdpbusd.256", "llvm.x86.avx512.vpdpbusd.512"}},
    {loop::Intrinsic::AddBf16Products,
     {"llvm.x86.avx512bf16.dpbf16ps.128", "llvm.x86.avx512bf16.dpbf16ps.256", "llvm.x86.avx512bf16.dpbf16ps.512"}},
};

std::string feature_text(const Target& target, cpu::Extensions used) {
  std::vector<std::string> features = cpu::features_with(target.cpu, used);
  if (target.cpu.has_prefetchw) features.emplace_back("prfchw");
  // Or LLVM would split vpdpwssd again, to shorten chains of sums that a tile has enough of.
  if (used.byte_dots) features.emplace_back("fast-dpwssd");
  return join(features, ",", [](const std::string& feature) { return "+" + feature; });
}

class X86Emitter final : Emitter {
 public:
  using Emitter::Emitter;

  // A CpuKernelFunction.
  void emit_entry(const Target& target) {
    llvm::Type* pointer = ir_.getPtrTy();
    auto* type =
        llvm::FunctionType::get(ir_.getVoidTy(), {pointer, ir_.getInt64Ty(), ir_.getInt64Ty(), pointer}, false);
    entry_ = llvm::Function::Create(type, llvm::Function::ExternalLinkage, function_.name, module_);
    entry_->setDoesNotThrow();
    entry_->addParamAttr(kScratch, llvm::Attribute::NoAlias);
    for (const char* name : {"prefer-vector-width", "min-legal-vector-width"}) {
      entry_->addFnAttr(name, std::to_string(8 * target.vector_bytes));
    }
    entry_->addFnAttr("target-features", feature_text(target, cpu::extensions_in(function_)));
    register_lanes_ = target.cpu.dot_lanes;
    ir_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "entry", entry_));

    Values parameters;
    for (const loop::Array& array : function_.arrays) {
      if (array.space != loop::Space::Global) continue;
      Value* slot = ir_.CreateConstGEP1_64(pointer, entry_->getArg(kArguments), parameters.size());
      parameters.push_back(ir_.CreateLoad(pointer, slot));
    }
    emit_body(parameters, entry_->getArg(kScratch));
    ir_.CreateRetVoid();
  }

 private:
  enum Parameter { kArguments, kBegin, kEnd, kScratch };

  Value* emit_math(ScalarOp op, const Values& operands) override {
    if (op == ScalarOp::Rsqrt) {
      Value* root = ir_.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, operands[0]);
      return ir_.CreateFDiv(llvm::ConstantFP::get(root->getType(), 1), root);
    }
    llvm::Type* type = operands[0]->getType()->getScalarType();
    const std::string name =
        fmt::format("{}{}", op == ScalarOp::Rem ? "fmod" : info(op).name, type->isFloatTy() ? "f" : "");
    const std::vector<llvm::Type*> types(operands.size(), type);
    auto* callee = llvm::cast<llvm::Function>(
        module_.getOrInsertFunction(name, llvm::FunctionType::get(type, types, false)).getCallee());
    callee->setDoesNotAccessMemory();  // Nothing reads errno.
    callee->setDoesNotThrow();
    callee->setWillReturn();
    // Or LLVM might turn the call into one that the runtime doesn't import.
    callee->addFnAttr(llvm::Attribute::NoBuiltin);
    return map_lanes(operands, [&](const Values& lane) { return ir_.CreateCall(callee, lane); });
  }

  Value* emit_intrinsic(const loop::ExprNode& call, const Values& operands) override {
    if (call.intrinsic == loop::Intrinsic::TaskBegin) return entry_->getArg(kBegin);
    if (call.intrinsic == loop::Intrinsic::TaskEnd) return entry_->getArg(kEnd);
    const auto* instruction = std::ranges::find(kVectorInstructions, call.intrinsic, &VectorInstruction::intrinsic);
    if (instruction != std::end(kVectorInstructions)) return call_instruction(*instruction, operands);
    if (call.intrinsic == loop::Intrinsic::Pin) return pin(operands[0]);
    if (call.intrinsic == loop::Intrinsic::WriteStreaming) {
      const llvm::Align alignment(std::min(call.operands[1].type().bytes(), 64));
      ir_.CreateAlignedStore(operands[1], operands[0], alignment)
          ->setMetadata(llvm::LLVMContext::MD_nontemporal,
                        llvm::MDNode::get(module_.getContext(), llvm::ConstantAsMetadata::get(ir_.getInt32(1))));
    } else if (call.intrinsic == loop::Intrinsic::FenceStreaming) {
      ir_.CreateCall(module_.getOrInsertFunction("llvm.x86.sse.sfence", ir_.getVoidTy()));
    } else {
      HEDDLE_ASSERT(call.intrinsic == loop::Intrinsic::Prefetch);
      constexpr int kIntoL2 = 2, kData = 1;
      const bool to_write = !call.operands[0]->array.read_only;
      ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                          {operands[0], ir_.getInt32(to_write), ir_.getInt32(kIntoL2), ir_.getInt32(kData)});
    }
    return nullptr;
  }

  // The operands and the result are registers, which the instruction may see as lanes of another type.
  Value* call_instruction(const VectorInstruction& instruction, const Values& operands) {
    const int lanes = lanes_of(operands[0]);
    const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(instruction.names[std::bit_width(lanes / 8U)]);
    HEDDLE_ASSERT(id != llvm::Intrinsic::not_intrinsic);
    llvm::Function* callee = llvm::Intrinsic::getOrInsertDeclaration(&module_, id);
    Values arguments;
    for (Value* operand : operands) {
      arguments.push_back(ir_.CreateBitCast(operand, callee->getArg(arguments.size())->getType()));
    }
    return ir_.CreateBitCast(ir_.CreateCall(callee, arguments), operands[0]->getType());
  }

  // An empty instruction, which LLVM can't see through. The value is one register.
  Value* pin(Value* value) {
    auto* type = llvm::FunctionType::get(value->getType(), {value->getType()}, false);
    llvm::CallInst* call = ir_.CreateCall(llvm::InlineAsm::get(type, "", "=v,0", false), {value});
    call->setDoesNotAccessMemory();
    return call;
  }

  // The parameters come out of memory, so only this tells LLVM that stores leave the inputs alone.
  Value* emit_load(const Access& access) override {
    Value* value = Emitter::emit_load(access);
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(value); load && access.array.read_only) {
      load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(module_.getContext(), {}));
    }
    return value;
  }

  // LLVM would call a helper for each lane of a bf16.
  Value* narrow(Value* value, DType to) override {
    if (to != DType::BF16) return Emitter::narrow(value, to);
    const int lanes = lanes_of(value);
    Value* bits = ir_.CreateBitCast(value, type_of({DType::U32, lanes}));
    Value* upper = ir_.CreateLShr(bits, 16);
    Value* half_way = ir_.CreateAdd(ir_.CreateAnd(upper, 1), llvm::ConstantInt::get(bits->getType(), 0x7FFF));
    Value* rounded = ir_.CreateLShr(ir_.CreateAdd(bits, half_way), 16);
    Value* result = ir_.CreateSelect(ir_.CreateFCmpUNO(value, value), ir_.CreateOr(upper, 0x40), rounded);
    return ir_.CreateBitCast(ir_.CreateTrunc(result, type_of({DType::U16, lanes})), type_of({to, lanes}));
  }

  // LLVM would saturate one lane at a time. A conversion that is out of range is poison, but is never the one chosen.
  Value* float_to_integer(Value* value, DType to) override {
    if (to == DType::U32 || size_of(to) > size_of(DType::I32)) return Emitter::float_to_integer(value, to);
    const int lanes = lanes_of(value);
    if (bits_of(to) == 8 && lanes > 1 && value->getType()->getScalarType()->isFloatTy()) {
      return floats_to_bytes(ir_, value, is_signed_integer(to), register_lanes_);
    }
    Value* result = ir_.CreateFPToSI(value, type_of({DType::I32, lanes}));
    for (const auto& [limit, is_past] : {std::pair{Scalar::lowest(to).as_int(), llvm::CmpInst::FCMP_OLE},
                                         {Scalar::highest(to).as_int(), llvm::CmpInst::FCMP_OGE}}) {
      Value* bound = llvm::ConstantFP::get(value->getType(), static_cast<double>(limit));
      result = ir_.CreateSelect(ir_.CreateFCmp(is_past, value, bound),
                                llvm::ConstantInt::getSigned(result->getType(), limit), result);
    }
    result = ir_.CreateSelect(ir_.CreateFCmpUNO(value, value), llvm::Constant::getNullValue(result->getType()), result);
    return ir_.CreateTrunc(result, type_of({to, lanes}));
  }

  llvm::Function* entry_ = nullptr;
  int register_lanes_ = 0;
};

// Picks the lanes from two vectors, which start at the first lane and end at the last. Under a mask, each of the two
// reads only the places of the lanes that are wanted.
loop::Expr load_and_shuffle(const loop::Array& array, const loop::Expr& first, int stride, int lanes,
                            const loop::Expr& mask) {
  const int width = (stride + 1) / 2 * lanes, second = (lanes - 1) * stride + 1 - width;
  std::vector<int> picks;
  for (int at = 0; at < lanes * stride; at += stride) picks.push_back(at < width ? at : width + at - second);
  const auto load = [&](int offset) {
    const loop::Expr address = loop::address(array, first + offset);
    if (!mask || mask.lanes() == 1) return loop::load(address, width, mask);
    std::vector<int> wanted;
    for (int at = offset; at < offset + width; ++at) wanted.push_back(at % stride == 0 ? at / stride : lanes);
    // LLVM would shuffle bools one at a time.
    const loop::Expr zeros = loop::broadcast(loop::i32(0), lanes);
    const loop::Expr words = loop::shuffle({loop::select(mask, loop::i32(-1), zeros), zeros}, wanted);
    return loop::load(address, width, loop::less(words, loop::i32(0)));
  };
  return loop::shuffle({load(0), load(second)}, picks);
}

// Lanes at a constant stride are quicker shuffled, or loaded one by one at displacements from one address, than
// gathered.
loop::Expr split_strided_load(loop::Builder& builder, const loop::Expr& expr) {
  if (expr->kind != loop::ExprKind::Load) return expr;
  const loop::ExprNode& address = *expr->operands[0];
  const loop::ExprNode& offsets = *address.operands[0];
  if (offsets.kind != loop::ExprKind::Ramp) return expr;
  const int64_t stride = offsets.operands[1]->value.as_int();
  const bool shuffles = cpu::is_small_stride(stride) && expr.lanes() >= 4, is_masked = expr->operands.size() > 1;
  if (is_masked && !shuffles) return expr;
  const loop::Expr first = builder.let(loop::cast(offsets.operands[0], DType::I64));
  if (shuffles) {
    const loop::Expr mask = is_masked ? builder.let(expr->operands[1]) : loop::Expr();
    return load_and_shuffle(address.array, first, static_cast<int>(stride), expr.lanes(), mask);
  }
  loop::Exprs lanes;
  for (int lane = 0; lane < expr.lanes(); ++lane)
    lanes.push_back(loop::load(loop::address(address.array, first + lane * stride)));
  return loop::concat(lanes);
}

void emit_x86(const loop::Function& function, const Target& target, llvm::Module& module) {
  const loop::Function expanded = loop::mutate(cpu::expand_math(function, target), split_strided_load);
  X86Emitter(expanded, module).emit_entry(target);
}

}  // namespace

Machine x86_machine(const Target& target) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });
  // Schedules have vectorised and unrolled already.
  return {.triple = "x86_64-unknown-linux-gnu",
          .cpu = "x86-64",
          .features = feature_text(target, {}),
          .passes = "function(sroa,early-cse,simplifycfg,loop-mssa(licm),simplifycfg)",
          .emit = emit_x86};
}

}  // namespace heddle
