#include "codegen/llvm/hopper.h"

#include <array>

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "runtime/program/program.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

namespace nvvm = llvm::Intrinsic;
using Value = llvm::Value;

constexpr unsigned kClusterSpace = 7;

// By rank.
constexpr std::array kLoads = {nvvm::nvvm_cp_async_bulk_tensor_g2s_tile_1d, nvvm::nvvm_cp_async_bulk_tensor_g2s_tile_2d,
                               nvvm::nvvm_cp_async_bulk_tensor_g2s_tile_3d, nvvm::nvvm_cp_async_bulk_tensor_g2s_tile_4d,
                               nvvm::nvvm_cp_async_bulk_tensor_g2s_tile_5d};
constexpr std::array kPrefetches = {
    nvvm::nvvm_cp_async_bulk_tensor_prefetch_tile_1d, nvvm::nvvm_cp_async_bulk_tensor_prefetch_tile_2d,
    nvvm::nvvm_cp_async_bulk_tensor_prefetch_tile_3d, nvvm::nvvm_cp_async_bulk_tensor_prefetch_tile_4d,
    nvvm::nvvm_cp_async_bulk_tensor_prefetch_tile_5d};
constexpr std::array kStores = {
    nvvm::nvvm_cp_async_bulk_tensor_s2g_tile_1d, nvvm::nvvm_cp_async_bulk_tensor_s2g_tile_2d,
    nvvm::nvvm_cp_async_bulk_tensor_s2g_tile_3d, nvvm::nvvm_cp_async_bulk_tensor_s2g_tile_4d,
    nvvm::nvvm_cp_async_bulk_tensor_s2g_tile_5d};

std::string constraint_for(const llvm::Type* type) {
  if (type->isFloatTy()) return "f";
  return type->isIntegerTy(1) ? "b" : type->isIntegerTy(32) ? "r" : "l";
}

// PTX's name for what tensor cores take.
std::string_view factor_name(DType dtype) {
  if (dtype == DType::F32) return "tf32";
  if (dtype == DType::I8) return "s8";
  return is_small(dtype) ? name_of(dtype).substr(2) : name_of(dtype);
}

// "$3", or "{$3, $4}".
std::string placeholders(unsigned first, unsigned count) {
  std::vector<std::string> names;
  for (unsigned i = 0; i < count; ++i) names.push_back(fmt::format("${}", first + i));
  return count == 1 ? names.front() : "{" + join(names, ", ") + "}";
}

}  // namespace

// The copy engine needs the parameter's own address, where LLVM would otherwise copy it to the stack.
void HopperEmitter::declare_map(llvm::Argument* parameter) {
  llvm::AttrBuilder attributes(ir_.getContext());
  attributes.addByValAttr(llvm::ArrayType::get(ir_.getInt8Ty(), TensorMap::kBytes))
      .addAlignmentAttr(TensorMap::kAlignment)
      .addAttribute("nvvm.grid_constant");
  parameter->addAttrs(attributes);
  maps_.push_back(parameter);
}

Value* HopperEmitter::map_at(Value* position) const {
  return maps_.at(llvm::cast<llvm::ConstantInt>(position)->getZExtValue());
}

void HopperEmitter::append_lanes(Values& list, Value* value) {
  for (int lane = 0; lane < lanes_of(value); ++lane) list.push_back(lane_of(value, lane));
}

Value* HopperEmitter::prefetch_map(Value* map) {
  return ir_.CreateIntrinsic(nvvm::nvvm_prefetch_tensormap, {ir_.getPtrTy()}, {map_at(map)});
}

Value* HopperEmitter::prefetch_box(Value* map, Value* corner) {
  Values operands{map_at(map)};
  append_lanes(operands, corner);
  operands.insert(operands.end(), {ir_.getInt64(0), ir_.getFalse()});  // No cache hint.
  return ir_.CreateIntrinsic(kPrefetches.at(lanes_of(corner) - 1), operands);
}

Value* HopperEmitter::load_box(Value* to, Value* map, Value* corner, Value* mbarrier, int64_t blocks) {
  // A block's own shared addresses are valid in its cluster's space as they are.
  Values operands{ir_.CreateIntToPtr(ir_.CreatePtrToInt(to, ir_.getInt32Ty()), ir_.getPtrTy(kClusterSpace)), mbarrier,
                  map_at(map)};
  append_lanes(operands, corner);
  // The ranks to multicast to and a cache hint, whether each of those counts, and no cta_group.
  operands.insert(operands.end(), {ir_.getInt16((1 << blocks) - 1), ir_.getInt64(0), ir_.getInt1(blocks > 1),
                                   ir_.getFalse(), ir_.getInt32(0)});
  return ir_.CreateIntrinsic(kLoads.at(lanes_of(corner) - 1), operands);
}

Value* HopperEmitter::store_box(Value* from, Value* map, Value* corner) {
  Values operands{from, map_at(map)};
  append_lanes(operands, corner);
  operands.insert(operands.end(), {ir_.getInt64(0), ir_.getFalse()});  // No cache hint.
  return ir_.CreateIntrinsic(kStores.at(lanes_of(corner) - 1), operands);
}

Value* HopperEmitter::store_matrices(Value* to, Value* registers) {
  Values operands{to};
  append_lanes(operands, registers);
  return ir_.CreateIntrinsic(nvvm::nvvm_stmatrix_sync_aligned_m8n8_x4_b16, {to->getType()}, operands);
}

Value* HopperEmitter::arrive_in_cluster(Value* mbarrier, Value* rank) {
  Value* remote = ir_.CreateIntrinsic(nvvm::nvvm_mapa_shared_cluster, {mbarrier, rank});
  return ir_.CreateIntrinsic(nvvm::nvvm_mbarrier_arrive_scope_cta_space_cluster, {remote, ir_.getInt32(1)});
}

// An arrival that releases would wait for all of the thread's writes to reach the whole GPU.
Value* HopperEmitter::sync_cluster() {
  ir_.CreateIntrinsic(nvvm::nvvm_fence_mbarrier_init_release_cluster, {});
  ir_.CreateIntrinsic(nvvm::nvvm_barrier_cluster_arrive_relaxed_aligned, {});
  return ir_.CreateIntrinsic(nvvm::nvvm_barrier_cluster_wait_aligned, {});
}

// The instruction gives up after a while.
Value* HopperEmitter::wait_mbarrier(Value* mbarrier, Value* parity) {
  llvm::Function* kernel = ir_.GetInsertBlock()->getParent();
  llvm::BasicBlock* wait = llvm::BasicBlock::Create(ir_.getContext(), "wait", kernel);
  llvm::BasicBlock* ready = llvm::BasicBlock::Create(ir_.getContext(), "ready", kernel);
  ir_.CreateBr(wait);
  ir_.SetInsertPoint(wait);
  ir_.CreateCondBr(ir_.CreateIntrinsic(nvvm::nvvm_mbarrier_try_wait_parity_scope_cta_space_cta, {mbarrier, parity}),
                   ready, wait);
  ir_.SetInsertPoint(ready);
  return nullptr;
}

Value* HopperEmitter::wgmma(const loop::ExprNode& call, const Values& operands) {
  const auto setting = [&](size_t position) { return call.operands[position]->value.as_int(); };
  Value *sums = operands[0], *a = operands[1], *adds = operands[3];
  const unsigned lanes = lanes_of(sums), a_lanes = lanes_of(a);
  const auto dtype = static_cast<DType>(setting(4));
  std::string text =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {}, {}, ${}, ${}", 2 * lanes, 32 / size_of(dtype),
                  is_float(dtype) ? "f32" : "s32", factor_name(dtype), factor_name(static_cast<DType>(setting(7))),
                  placeholders(0, lanes), placeholders(lanes, a_lanes), lanes + a_lanes, lanes + a_lanes + 1);
  if (is_float(dtype)) text += ", 1, 1";  // Neither operand is negated.
  // Only 16-bit operands in shared memory can be transposed.
  HEDDLE_ASSERT((is_half(dtype) || setting(6) == 0) && ((is_half(dtype) && a_lanes == 1) || setting(5) == 0));
  if (is_half(dtype) && a_lanes == 1) text += fmt::format(", {}", setting(5));
  if (is_half(dtype)) text += fmt::format(", {}", setting(6));
  Values inputs;
  append_lanes(inputs, a);
  inputs.insert(inputs.end(), {operands[2], adds});
  return assemble(text + ";", sums->getType(), adds == ir_.getFalse() ? nullptr : sums, inputs);
}

Value* HopperEmitter::pin(Value* value) { return assemble("", value->getType(), value, {}); }

Value* HopperEmitter::assemble(const std::string& text, llvm::Type* type, Value* initial, const Values& inputs) {
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(type)->getNumElements();
  std::vector<std::string> constraints(lanes, "=" + constraint_for(type->getScalarType()));
  for (const Value* input : inputs) constraints.push_back(constraint_for(input->getType()));
  Values operands = inputs;
  if (initial) append_lanes(operands, initial);
  for (unsigned i = 0; initial && i < lanes; ++i) constraints.push_back(std::to_string(i));
  constraints.emplace_back("~{memory}");

  std::vector<llvm::Type*> types;
  for (const Value* operand : operands) types.push_back(operand->getType());
  llvm::Type* record = llvm::StructType::get(ir_.getContext(), std::vector(lanes, type->getScalarType()));
  llvm::CallInst* call = ir_.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(record, types, false), text, join(constraints, ","), true),
      operands);
  call->setConvergent();
  Value* result = llvm::PoisonValue::get(type);
  for (unsigned i = 0; i < lanes; ++i) result = ir_.CreateInsertElement(result, ir_.CreateExtractValue(call, i), i);
  return result;
}

}  // namespace heddle
