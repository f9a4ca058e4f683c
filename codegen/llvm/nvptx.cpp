// What is particular to PTX: the kernel's signature, accesses, intrinsics and libdevice.
#include <algorithm>
#include <array>
#include <mutex>

#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>

#include "codegen/llvm/emitter.h"
#include "codegen/llvm/hopper.h"
#include "codegen/llvm/libdevice.h"
#include "codegen/llvm/ptx_version.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"
#include "runtime/tensor/float_codes.h"
#include "runtime/tensor/half.h"

namespace heddle {
namespace {

using loop::Intrinsic;
namespace nvvm = llvm::Intrinsic;

constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;
constexpr uint64_t kWidestAccess = 16;

// Vectors matter only to loads and stores here, so the rest is split early, when it simplifies best. The back end runs
// its own passes on addresses and loops.
constexpr const char* kPasses =
    "nvvm-reflect,function(sroa,scalarizer,early-cse,simplifycfg),always-inline,globaldce,"
    "function(instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse)";

struct ByteMma {
  DType a, b;
  nvvm::ID id;
  nvvm::ID small = nvvm::not_intrinsic;  // For 8 rows and 16 of k.
};

constexpr ByteMma kByteMmas[] = {
    {DType::U8, DType::U8, nvvm::nvvm_mma_m16n8k32_row_col_u8, nvvm::nvvm_mma_m8n8k16_row_col_u8},
    {DType::U8, DType::I8, nvvm::nvvm_mma_m16n8k32_row_col_u8_s8, nvvm::nvvm_mma_m8n8k16_row_col_u8_s8},
    {DType::I8, DType::U8, nvvm::nvvm_mma_m16n8k32_row_col_s8_u8, nvvm::nvvm_mma_m8n8k16_row_col_s8_u8},
    {DType::I8, DType::I8, nvvm::nvvm_mma_m16n8k32_row_col_s8, nvvm::nvvm_mma_m8n8k16_row_col_s8},
    {DType::F8E4M3, DType::F8E4M3, nvvm::nvvm_mma_m16n8k32_row_col_f32_e4m3_e4m3_f32},
    {DType::F8E4M3, DType::F8E5M2, nvvm::nvvm_mma_m16n8k32_row_col_f32_e4m3_e5m2_f32},
    {DType::F8E5M2, DType::F8E4M3, nvvm::nvvm_mma_m16n8k32_row_col_f32_e5m2_e4m3_f32},
    {DType::F8E5M2, DType::F8E5M2, nvvm::nvvm_mma_m16n8k32_row_col_f32_e5m2_e5m2_f32},
};

const ByteMma& byte_mma(DType a, DType b) {
  const auto* found = std::ranges::find_if(kByteMmas, [&](const ByteMma& each) { return each.a == a && each.b == b; });
  HEDDLE_ASSERT(found != std::end(kByteMmas));
  return *found;
}

class NvptxEmitter : public HopperEmitter {
 public:
  NvptxEmitter(const loop::Function& function, const Architecture& gpu, llvm::Module& module)
      : HopperEmitter(function, module), gpu_(gpu) {}

  void emit_kernel() {
    llvm::Function* kernel = declare_kernel();
    ir_.SetInsertPoint(llvm::BasicBlock::Create(ir_.getContext(), "entry", kernel));
    Values parameters;
    for (llvm::Argument& argument : kernel->args()) parameters.push_back(&argument);
    auto* shared = new llvm::GlobalVariable(module_, llvm::ArrayType::get(ir_.getInt8Ty(), 0), false,
                                            llvm::GlobalValue::ExternalLinkage, nullptr, "shared_bytes", nullptr,
                                            llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    shared->setAlignment(llvm::Align(loop::kSharedAlignment));
    emit_body(parameters, shared);
    ir_.CreateRetVoid();
    if (uses_libdevice_) link_libdevice(*kernel);
  }

 private:
  llvm::Function* declare_kernel() {
    std::vector<const loop::Array*> parameters;
    for (const loop::Array& array : function_.arrays) {
      if (array.space == loop::Space::Global) parameters.push_back(&array);
    }
    std::vector<llvm::Type*> types(parameters.size(), ir_.getPtrTy(kGlobalSpace));
    types.resize(types.size() + function_.tensor_maps.size(), ir_.getPtrTy());
    llvm::Function* kernel = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), types, false),
                                                    llvm::GlobalValue::ExternalLinkage, function_.name, module_);
    kernel->setCallingConv(llvm::CallingConv::PTX_Kernel);
    kernel->setConvergent();
    kernel->addFnAttr("nvvm.maxntid", std::to_string(function_.launch.size.block[0]));
    // Otherwise ptxas saves registers so that more blocks fit a multiprocessor: it spaces loads out, and even spills.
    kernel->addFnAttr("nvvm.minctasm", "1");
    if (function_.launch.cluster[0] > 1)
      kernel->addFnAttr("nvvm.cluster_dim", std::to_string(function_.launch.cluster[0]));
    // Inputs are then loaded through the read-only cache, and may move above stores. In a kernel that starts early they
    // could move above its wait too.
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i]->read_only || function_.launch.starts_early) continue;
      kernel->addParamAttr(i, llvm::Attribute::NoAlias);
      kernel->addParamAttr(i, llvm::Attribute::ReadOnly);
    }
    for (size_t i = parameters.size(); i < types.size(); ++i) declare_map(kernel->getArg(i));
    return kernel;
  }

  void link_libdevice(const llvm::Function& kernel) {
    std::unique_ptr<llvm::Module> library =
        llvm::cantFail(llvm::getLazyBitcodeModule({libdevice_bitcode(), "libdevice"}, ir_.getContext()));
    library->setTargetTriple(module_.getTargetTriple());
    library->setDataLayout(module_.getDataLayout());
    const bool failed = llvm::Linker::linkModules(module_, std::move(library), llvm::Linker::LinkOnlyNeeded);
    HEDDLE_ASSERT(!failed);
    for (llvm::GlobalObject& object : module_.global_objects()) {
      if (&object != &kernel && !object.isDeclaration()) object.setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  }

  Value* emit_math(ScalarOp op, const Values& operands) override {
    uses_libdevice_ = true;
    llvm::Type* type = operands.front()->getType()->getScalarType();
    const std::string name =
        fmt::format("__nv_{}{}", op == ScalarOp::Rem ? "fmod" : info(op).name, type->isFloatTy() ? "f" : "");
    const llvm::FunctionCallee callee =
        module_.getOrInsertFunction(name, llvm::FunctionType::get(type, std::vector(operands.size(), type), false));
    return map_lanes(operands, [&](const Values& scalars) { return ir_.CreateCall(callee, scalars); });
  }

  // PTX's name for a pair of 8-bit floats that this GPU converts in one instruction, else "".
  std::string_view pair_type(DType dtype) const {
    if (!gpu_.has(Architecture::kFp8)) return "";
    return dtype == DType::F8E4M3 ? "e4m3x2" : dtype == DType::F8E5M2 ? "e5m2x2" : "";
  }

  // Converts lanes two at a time. An odd last one is paired with itself.
  Value* map_pairs(Value* value, const std::function<Value*(Value*, Value*)>& convert) {
    const int lanes = lanes_of(value);
    Values results;
    for (int first = 0; first < lanes; first += 2) {
      Value* pair = convert(lane_of(value, first), lane_of(value, std::min(first + 1, lanes - 1)));
      results.insert(results.end(), {lane_of(pair, 0), lane_of(pair, 1)});
    }
    results.resize(lanes);
    return from_lanes(results);
  }

  Value* call_pure(const std::string& text, const char* constraints, llvm::Type* result, const Values& operands) {
    const std::vector<llvm::Type*> types(operands.size(), operands[0]->getType());
    llvm::CallInst* call = ir_.CreateCall(
        llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text, constraints, false), operands);
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return call;
  }

  Value* widen(Value* value, DType from) override {
    if (pair_type(from).empty()) return Emitter::widen(value, from);
    const std::string text = fmt::format("cvt.rn.f16x2.{} $0, $1;", pair_type(from));
    Value* halves = map_pairs(value, [&](Value* low, Value* high) {
      Value* codes = ir_.CreateBitCast(from_lanes({low, high}), ir_.getInt16Ty());
      return ir_.CreateBitCast(call_pure(text, "=r,h", ir_.getInt32Ty(), {codes}), type_of({DType::F16, 2}));
    });
    return Emitter::widen(halves, DType::F16);
  }

  // The instruction always saturates. An overflow's code is the one after the largest number's.
  Value* narrow(Value* value, DType to) override {
    if (pair_type(to).empty()) return Emitter::narrow(value, to);
    const std::string text = fmt::format("cvt.rn.satfinite.{}.f32 $0, $1, $2;", pair_type(to));
    Value* codes = map_pairs(value, [&](Value* low, Value* high) {
      return ir_.CreateBitCast(call_pure(text, "=h,f,f", ir_.getInt16Ty(), {high, low}), type_of({to, 2}));
    });
    const int largest = FloatCodes(to).largest;
    const double tie = largest_float(to) + (largest_float(to) - widen_float(largest - 1, to)) / 2;
    Value* overflows =
        ir_.CreateFCmp(largest % 2 == 0 ? llvm::CmpInst::FCMP_OGT : llvm::CmpInst::FCMP_OGE,
                       ir_.CreateUnaryIntrinsic(nvvm::fabs, value), llvm::ConstantFP::get(value->getType(), tie));
    return ir_.CreateAdd(codes, ir_.CreateZExt(overflows, codes->getType()));
  }

  // One instruction's worth of an Access.
  struct Piece {
    int first, lanes;
    Value* pointer;
    Value* mask;
    llvm::Align alignment;
  };

  std::vector<Piece> pieces_of(const Access& access) {
    llvm::Type* element = access.type->getScalarType();
    const int size = size_of(access.array.dtype);
    const int lanes = static_cast<int>(access.type->getPrimitiveSizeInBits() / 8 / size);
    const bool by_lane = !access.pointer || (access.mask && lanes_of(access.mask) > 1);
    int width = by_lane ? 1 : static_cast<int>(std::min(access.alignment.value(), kWidestAccess)) / size;
    while (lanes % width != 0) width /= 2;
    std::vector<Piece> pieces;
    for (int first = 0; first < lanes; first += width) {
      Value* pointer = access.pointer ? ir_.CreateConstGEP1_32(element, access.pointer, first)
                                      : ir_.CreateGEP(element, access.base, lane_of(access.offsets, first));
      pieces.push_back(
          {first, width, pointer, access.mask ? lane_of(access.mask, first) : nullptr, llvm::Align(width * size)});
    }
    return pieces;
  }

  Value* load_piece(const Access& access, const Piece& piece) {
    llvm::Type* element = access.type->getScalarType();
    llvm::Type* type = piece.lanes == 1 ? element : llvm::FixedVectorType::get(element, piece.lanes);
    const auto load = [&] { return ir_.CreateAlignedLoad(type, piece.pointer, piece.alignment); };
    if (!piece.mask) return load();
    return access.array.read_only ? load_input_if(piece.mask, piece.pointer, type)
                                  : emit_if_else_zero(piece.mask, load);
  }

  // LLVM has no predicated load. Without branches between them, all of a thread's loads are in flight together.
  Value* load_input_if(Value* condition, Value* pointer, llvm::Type* type) {
    const unsigned bits = type->getPrimitiveSizeInBits(), count = std::max(bits / 32, 1U);
    llvm::Type* word = bits < 32 ? ir_.getInt16Ty() : ir_.getInt32Ty();
    std::vector<std::string> registers, outputs, ties;
    for (unsigned i = 0; i < count; ++i) {
      registers.push_back(fmt::format("${}", i));
      outputs.emplace_back(bits < 32 ? "=h" : "=r");
      ties.push_back(std::to_string(i));
    }
    const std::string_view load = function_.launch.starts_early ? "ld.global" : "ld.global.nc";
    const std::string text = count == 1 ? fmt::format("@$1 {}.b{} $0, [$2];", load, bits)
                                        : fmt::format("@${} {}.v{}.b32 {{{}}}, [${}];", count, load, count,
                                                      join(registers, ", "), count + 1);
    Values operands{condition, pointer};
    operands.resize(2 + count, llvm::Constant::getNullValue(word));
    std::vector<llvm::Type*> types;
    for (Value* operand : operands) types.push_back(operand->getType());
    llvm::Type* result = count == 1 ? word : llvm::StructType::get(ir_.getContext(), std::vector(count, word));
    llvm::CallInst* call = ir_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                                               join(outputs, ",") + ",b,l," + join(ties, ","), false),
                                          operands);
    // Inputs never change, unless the kernel before is still at work.
    function_.launch.starts_early ? call->setOnlyReadsMemory() : call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return ir_.CreateBitCast(count == 1 ? ir_.CreateTrunc(call, ir_.getIntNTy(bits)) : fields_of(call), type);
  }

  Value* emit_load(const Access& access) override {
    const std::vector<Piece> pieces = pieces_of(access);
    if (pieces.size() == 1) return load_piece(access, pieces.front());
    Values lanes;
    for (const Piece& piece : pieces) {
      Value* value = load_piece(access, piece);
      for (int lane = 0; lane < piece.lanes; ++lane) lanes.push_back(lane_of(value, lane));
    }
    return from_lanes(lanes);
  }

  void emit_write(const Access& access, Value* value) override {
    if (access.mask && lanes_of(access.mask) == 1) {
      Access unmasked = access;
      unmasked.mask = nullptr;
      return emit_if(access.mask, [&] { emit_write(unmasked, value); });
    }
    for (const Piece& piece : pieces_of(access)) {
      Values lanes;
      for (int lane = 0; lane < piece.lanes; ++lane) lanes.push_back(lane_of(value, piece.first + lane));
      const auto write = [&] { ir_.CreateAlignedStore(from_lanes(lanes), piece.pointer, piece.alignment); };
      piece.mask ? emit_if(piece.mask, write) : write();
    }
  }

  Value* emit_intrinsic(const loop::ExprNode& call, const Values& operands) override {
    Value* all_lanes = ir_.getInt32(~0U);
    switch (call.intrinsic) {
      case Intrinsic::TaskBegin:
      case Intrinsic::TaskEnd:
      case Intrinsic::WriteStreaming:
      case Intrinsic::FenceStreaming:
      case Intrinsic::MultiplyPairs:
      case Intrinsic::MultiplyBytePairs:
      case Intrinsic::AddByteProducts:
      case Intrinsic::AddBf16Products: fail_internal("{} is not for GPUs", name_of(call.intrinsic));
      case Intrinsic::Prefetch: return prefetch(operands[0]);
      case Intrinsic::ThreadIndex: return read_register(nvvm::nvvm_read_ptx_sreg_tid_x, function_.launch.size.block[0]);
      case Intrinsic::BlockIndex: {
        constexpr std::array kAxes = {nvvm::nvvm_read_ptx_sreg_ctaid_x, nvvm::nvvm_read_ptx_sreg_ctaid_y,
                                      nvvm::nvvm_read_ptx_sreg_ctaid_z};
        const int64_t axis = call.operands[0]->value.as_int();
        return read_register(kAxes[axis], function_.launch.size.grid[axis]);
      }
      case Intrinsic::BlockCount:
        return read_register(nvvm::nvvm_read_ptx_sreg_nctaid_x, function_.launch.size.grid[0] + 1);
      case Intrinsic::Barrier: return ir_.CreateIntrinsic(nvvm::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
      case Intrinsic::ShuffleXor:
        return map_lanes(operands, [&](const Values& scalars) { return shuffle_xor(scalars[0], scalars[1]); });
      case Intrinsic::Exp2:
        return map_lanes(operands, [&](const Values& scalars) {
          return ir_.CreateIntrinsic(nvvm::nvvm_ex2_approx_ftz, {ir_.getFloatTy()}, scalars);
        });
      case Intrinsic::Divide: return in_each_lane(nvvm::nvvm_div_full, operands);
      case Intrinsic::Reciprocal: return in_each_lane(nvvm::nvvm_rcp_approx_ftz_f, operands);
      case Intrinsic::Tanh:
        return map_lanes(operands, [&](const Values& scalars) {
          return call_pure("tanh.approx.f32 $0, $1;", "=f,f", ir_.getFloatTy(), scalars);
        });
      case Intrinsic::CopyAsync: return copy_async(operands[0], operands[1], operands[2]);
      case Intrinsic::CommitCopies: return if_copies_are_async(nvvm::nvvm_cp_async_commit_group, {});
      case Intrinsic::WaitCopies: return if_copies_are_async(nvvm::nvvm_cp_async_wait_group, operands);
      case Intrinsic::LoadMatrices: return load_matrices(nvvm::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16, operands[0]);
      case Intrinsic::LoadMatricesTransposed:
        return load_matrices(nvvm::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16, operands[0]);
      case Intrinsic::MmaF16: return mma_f16(operands[0], operands[1], operands[2]);
      case Intrinsic::MmaBf16: return mma(nvvm::nvvm_mma_m16n8k16_row_col_bf16, operands);
      case Intrinsic::MmaTf32: return mma(nvvm::nvvm_mma_m16n8k8_row_col_tf32, operands);
      case Intrinsic::MmaBytes:
        return mma_bytes(byte_mma(dtype_in(call, 3), dtype_in(call, 4)), operands[1], operands[2], operands[0]);
      case Intrinsic::FmaHalves: return fma_halves(dtype_in(call, 3), {operands[0], operands[1], operands[2]});
      case Intrinsic::PermuteBytes: return ir_.CreateIntrinsic(nvvm::nvvm_prmt, operands);
      case Intrinsic::RoundToTf32:
        return map_lanes(operands, [&](const Values& scalars) {
          return ir_.CreateBitCast(ir_.CreateIntrinsic(nvvm::nvvm_f2tf32_rna, scalars), ir_.getFloatTy());
        });
      case Intrinsic::AwaitPrevious: return ir_.CreateIntrinsic(nvvm::nvvm_griddepcontrol_wait, {});
      case Intrinsic::StartNext: return ir_.CreateIntrinsic(nvvm::nvvm_griddepcontrol_launch_dependents, {});
      case Intrinsic::SyncWarp: return ir_.CreateIntrinsic(nvvm::nvvm_bar_warp_sync, {all_lanes});
      case Intrinsic::SyncNamed: return ir_.CreateIntrinsic(nvvm::nvvm_barrier_cta_sync_aligned_count, operands);
      case Intrinsic::ArriveNamed: return ir_.CreateIntrinsic(nvvm::nvvm_barrier_cta_arrive_aligned_count, operands);
      case Intrinsic::FirstLane:
        return ir_.CreateIntrinsic(nvvm::nvvm_shfl_sync_idx_i32,
                                   {all_lanes, operands[0], ir_.getInt32(0), ir_.getInt32(kWarpSize - 1)});
      case Intrinsic::Elect: return ir_.CreateExtractValue(ir_.CreateIntrinsic(nvvm::nvvm_elect_sync, {all_lanes}), 1);
      case Intrinsic::GrowRegisters: return ir_.CreateIntrinsic(nvvm::nvvm_setmaxnreg_inc_sync_aligned_u32, operands);
      case Intrinsic::ShrinkRegisters: return ir_.CreateIntrinsic(nvvm::nvvm_setmaxnreg_dec_sync_aligned_u32, operands);
      case Intrinsic::SharedAddress: return ir_.CreatePtrToInt(operands[0], ir_.getInt32Ty());
      case Intrinsic::StoreMatrices: return store_matrices(operands[0], operands[1]);
      case Intrinsic::InitMbarrier: return ir_.CreateIntrinsic(nvvm::nvvm_mbarrier_init_shared, operands);
      case Intrinsic::Arrive: return ir_.CreateIntrinsic(nvvm::nvvm_mbarrier_arrive_shared, operands);
      case Intrinsic::ArriveExpecting:
        return ir_.CreateIntrinsic(nvvm::nvvm_mbarrier_arrive_expect_tx_scope_cta_space_cta, operands);
      case Intrinsic::ArriveAfterCopies:
        return ir_.CreateIntrinsic(nvvm::nvvm_cp_async_mbarrier_arrive_noinc_shared, operands);
      case Intrinsic::ArriveInCluster: return arrive_in_cluster(operands[0], operands[1]);
      case Intrinsic::SyncCluster: return sync_cluster();
      case Intrinsic::WaitMbarrier: return wait_mbarrier(operands[0], operands[1]);
      case Intrinsic::FenceAsyncProxy: return ir_.CreateIntrinsic(nvvm::nvvm_fence_proxy_async_shared_cta, {});
      case Intrinsic::PrefetchMap: return prefetch_map(operands[0]);
      case Intrinsic::PrefetchBox: return prefetch_box(operands[0], operands[1]);
      case Intrinsic::LoadBox:
        return load_box(operands[0], operands[1], operands[2], operands[3], call.operands[4]->value.as_int());
      case Intrinsic::StoreBox: return store_box(operands[0], operands[1], operands[2]);
      case Intrinsic::CommitBoxes: return ir_.CreateIntrinsic(nvvm::nvvm_cp_async_bulk_commit_group, {});
      case Intrinsic::WaitBoxes: return ir_.CreateIntrinsic(nvvm::nvvm_cp_async_bulk_wait_group_read, operands);
      case Intrinsic::Wgmma: return wgmma(call, operands);
      case Intrinsic::FenceWgmmas: return ir_.CreateIntrinsic(nvvm::nvvm_wgmma_fence_sync_aligned, {});
      case Intrinsic::CommitWgmmas: return ir_.CreateIntrinsic(nvvm::nvvm_wgmma_commit_group_sync_aligned, {});
      case Intrinsic::WaitWgmmas:
        return ir_.CreateIntrinsic(nvvm::nvvm_wgmma_wait_group_sync_aligned,
                                   {ir_.CreateZExt(operands[0], ir_.getInt64Ty())});
      case Intrinsic::Pin: return pin(operands[0]);
    }
    HEDDLE_UNREACHABLE();
  }

  Value* in_each_lane(nvvm::ID id, const Values& operands) {
    return map_lanes(operands, [&](const Values& scalars) { return ir_.CreateIntrinsic(id, scalars); });
  }

  Value* read_register(nvvm::ID id, int64_t extent) {
    llvm::CallInst* value = ir_.CreateIntrinsic(id, {});
    value->addRangeRetAttr(llvm::ConstantRange(llvm::APInt(32, 0), llvm::APInt(32, extent)));
    return value;
  }

  // The instruction moves 32 bits, so other types go as whole words.
  Value* shuffle_xor(Value* value, Value* mask) {
    llvm::Type* bits_type = ir_.getIntNTy(value->getType()->getPrimitiveSizeInBits());
    const int count = bits_type->isIntegerTy(64) ? 2 : 1;
    llvm::Type* padded_type = ir_.getIntNTy(32 * count);
    Value* padded = ir_.CreateZExt(ir_.CreateBitCast(value, bits_type), padded_type);
    Value* words = map_lanes({ir_.CreateBitCast(padded, type_of({DType::U32, count}))}, [&](const Values& word) {
      return ir_.CreateIntrinsic(nvvm::nvvm_shfl_sync_bfly_i32,
                                 {ir_.getInt32(~0U), word[0], mask, ir_.getInt32(kWarpSize - 1)});
    });
    return ir_.CreateBitCast(ir_.CreateTrunc(ir_.CreateBitCast(words, padded_type), bits_type), value->getType());
  }

  // LLVM's intrinsic needs sm_90, though the instruction doesn't.
  Value* prefetch(Value* pointer) {
    llvm::FunctionType* type = llvm::FunctionType::get(ir_.getVoidTy(), {pointer->getType()}, false);
    return ir_.CreateCall(llvm::InlineAsm::get(type, "prefetch.global.L2 [$0];", "l", true), {pointer});
  }

  Value* if_copies_are_async(nvvm::ID id, const Values& operands) {
    return gpu_.has(Architecture::kCopyAsync) ? ir_.CreateIntrinsic(id, operands) : nullptr;
  }

  // A GPU without the instruction copies through registers, and is done at once.
  Value* copy_async(Value* to, Value* from, Value* valid) {
    if (!gpu_.has(Architecture::kCopyAsync)) {
      return ir_.CreateAlignedStore(load_input_if(valid, from, type_of({DType::U32, 4})), to,
                                    llvm::Align(kWidestAccess));
    }
    if (valid == ir_.getTrue()) return ir_.CreateIntrinsic(nvvm::nvvm_cp_async_cg_shared_global_16, {to, from});
    Value* bytes = ir_.CreateSelect(valid, ir_.getInt32(kWidestAccess), ir_.getInt32(0));
    return ir_.CreateIntrinsic(nvvm::nvvm_cp_async_cg_shared_global_16_s, {to, from, bytes});
  }

  Value* load_matrices(nvvm::ID id, Value* pointer) {
    return fields_of(ir_.CreateIntrinsic(id, {pointer->getType()}, {pointer}));
  }

  // The intrinsic takes each register of the three fragments in turn, in a type of its own choosing.
  Value* mma(nvvm::ID id, const Values& fragments) {
    llvm::Function* callee = nvvm::getOrInsertDeclaration(&module_, id);
    Values registers;
    for (Value* fragment : fragments) {
      for (int lane = 0; lane < lanes_of(fragment); ++lane) {
        registers.push_back(ir_.CreateBitCast(lane_of(fragment, lane), callee->getArg(registers.size())->getType()));
      }
    }
    return fields_of(ir_.CreateCall(callee, registers));
  }

  // A's registers alternate between the upper 8 rows and the lower, and each register of B covers half of k.
  Value* mma_f16(Value* a, Value* b, Value* sums) {
    if (gpu_.has(Architecture::kDeepMma)) return mma(nvvm::nvvm_mma_m16n8k16_row_col_f32_f32, {a, b, sums});
    for (const int k : {0, 1})
      sums = mma(nvvm::nvvm_mma_m16n8k8_row_col_f32_f32, {two_lanes(a, 2 * k), lane_of(b, k), sums});
    return sums;
  }

  Value* mma_bytes(const ByteMma& instruction, Value* a, Value* b, Value* sums) {
    if (gpu_.has(Architecture::kDeepMma)) return mma(instruction.id, {a, b, sums});
    Values results;
    for (const int rows : {0, 1}) {
      Value* own = two_lanes(sums, 2 * rows);
      for (const int k : {0, 1}) own = mma(instruction.small, {lane_of(a, 2 * k + rows), lane_of(b, k), own});
      results.insert(results.end(), {lane_of(own, 0), lane_of(own, 1)});
    }
    return from_lanes(results);
  }

  Value* two_lanes(Value* vector, int first) {
    return from_lanes({lane_of(vector, first), lane_of(vector, first + 1)});
  }

  Value* fma_halves(DType dtype, Values words) {
    for (Value*& word : words) word = ir_.CreateBitCast(word, type_of({dtype, 2}));
    const nvvm::ID id = dtype == DType::F16 ? nvvm::nvvm_fma_rn_f16x2 : nvvm::nvvm_fma_rn_bf16x2;
    return ir_.CreateBitCast(ir_.CreateIntrinsic(id, words), ir_.getInt32Ty());
  }

  Value* fields_of(Value* record) {
    Values fields(record->getType()->getStructNumElements());
    for (unsigned i = 0; i < fields.size(); ++i) fields[i] = ir_.CreateExtractValue(record, i);
    return from_lanes(fields);
  }

  const Architecture& gpu_;
  bool uses_libdevice_ = false;
};

void initialise() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // LLVM has no other way to ask for 32-bit shared addresses, or for libdevice's exact division and square root.
  constexpr std::array kOptions = {"heddle", "-nvptx-short-ptr", "-nvvm-reflect-add=__CUDA_PREC_DIV=1",
                                   "-nvvm-reflect-add=__CUDA_PREC_SQRT=1"};
  LLVMParseCommandLineOptions(kOptions.size(), kOptions.data(), "");
}

}  // namespace

Machine nvptx_machine(const loop::Function& kernel, const Target& target) {
  static std::once_flag once;
  std::call_once(once, initialise);
  return {"nvptx64-nvidia-cuda", target.name, fmt::format("+ptx{}", ptx_version_for(kernel, *target.gpu)), kPasses,
          [](const loop::Function& function, const Target& chosen, llvm::Module& module) {
            NvptxEmitter(function, *chosen.gpu, module).emit_kernel();
          }};
}

}  // namespace heddle
