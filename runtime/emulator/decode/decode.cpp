#include "runtime/emulator/decode/decode.h"

#include <algorithm>

#include "runtime/emulator/decode/kernel_decoder.h"
#include "runtime/emulator/decode/module.h"
#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/decode/ranks.h"
#include "runtime/emulator/machine/block.h"
#include "runtime/emulator/machine/citations.h"
#include "runtime/emulator/machine/fault.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/text.h"

namespace heddle::emulator {
namespace {

constexpr size_t kMaxRefusals = 50;
constexpr size_t kMaxStatements = 1 << 20;  // After inlining.
constexpr uint32_t kMaxRegisterBytes = 1 << 26;

using OpcodeMap = std::map<std::string_view, void (*)(Decoder&)>;

OpcodeMap index_opcodes(std::initializer_list<std::span<const Opcode>> families) {
  OpcodeMap map;
  for (const std::span<const Opcode> family : families) {
    for (const Opcode& opcode : family) map.emplace(opcode.mnemonic, opcode.decode);
  }
  return map;
}

// What came with sm_80 lies across many families of instructions. Later additions check their own targets.
bool came_with_sm_80(const Decoder& d) {
  return is_among(d.mnemonic(), "cp mbarrier redux createpolicy") || d.has_any("bf16 bf16x2 tf32 NaN relu") ||
         (is_among(d.mnemonic(), "min max") && d.has_any("f16 f16x2")) || (d.mnemonic() == "cvt" && d.has_any("f16x2"));
}

void decode_operation(Decoder& d) {
  static const OpcodeMap floats = index_opcodes({float_opcodes()});
  static const OpcodeMap others = index_opcodes(
      {integer_opcodes(), bit_opcodes(), comparison_opcodes(), conversion_opcodes(), memory_opcodes(), atomic_opcodes(),
       async_copy_opcodes(), synchronisation_opcodes(), warp_opcodes(), matrix_opcodes(), wgmma_opcodes(),
       mbarrier_opcodes(), cluster_opcodes(), tensor_map_opcodes(), wmma_opcodes()});
  const Type* type = d.last_type();
  const OpcodeMap& table = type != nullptr && type->is_float() && floats.contains(d.mnemonic()) ? floats : others;
  const auto found = table.find(d.mnemonic());
  if (found == table.end()) d.lacks();
  const bool needs_sm_80 = came_with_sm_80(d);
  found->second(d);
  if (needs_sm_80) d.need_capability(80);
}

void trap(Warp& warp, const Op&, Mask lanes) {
  const Grid& grid = warp.block().grid();
  fail_lane(first_lane(lanes), CUDA_ERROR_LAUNCH_FAILED, "the kernel trapped{}",
            grid.kernel.reads_grid_barrier && grid.barrier == 0
                ? ", as grid.sync() does unless the launch is cooperative"
                : "");
}

void fail_branch_index(Warp& warp, const Op& op, Mask lanes) {
  const int lane = first_lane(lanes);
  fail_lane(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the branch index {} is past the list of {}",
            warp.row<uint32_t>(op.rows[0])[lane], plural(op.immediate, "target"));
}

// Looks from a statement's scope outwards. Returns the entry and the scope that has it.
template <class Entry>
std::pair<const Entry*, int> find_in_scopes(const ptx::Function& function, int scope,
                                            std::map<std::string_view, Entry> ptx::Scope::* table,
                                            std::string_view name) {
  for (; scope >= 0; scope = function.scopes[scope].parent) {
    const auto& entries = function.scopes[scope].*table;
    if (const auto found = entries.find(name); found != entries.end()) return {&found->second, scope};
  }
  return {};
}

// A kernel that uses setmaxnreg starts with as many as its bounds allow.
std::optional<int> thread_registers(const ptx::Entry& entry) {
  constexpr int64_t kRegisterFile = 64 * 1024, kMost = 256, kStep = 8;
  const auto& block = entry.required_block;
  const std::optional<int64_t> threads = block ? (*block)[0] * (*block)[1] * (*block)[2] : entry.max_block_threads;
  const bool shares_file = threads && entry.min_blocks;
  if (!shares_file && !entry.max_registers) return std::nullopt;
  const int64_t sharers = shares_file ? round_up(*threads, 4 * kWarpSize) * std::min(*entry.min_blocks, kMost) : 1;
  return std::min({kMost, round_up(entry.max_registers.value_or(kMost), kStep),
                   kRegisterFile / std::max<int64_t>(sharers, 1) / kStep * kStep});
}

// The file of the outermost function that the first positioned statement belongs to.
std::optional<int> source_file(const ptx::Module& syntax, const ptx::Function& function) {
  const auto first =
      std::ranges::find_if(function.statements, [](const ptx::Statement& each) { return each.position >= 0; });
  if (first == function.statements.end()) return std::nullopt;
  int position = first->position;
  while (syntax.positions[position].inlined_at >= 0) position = syntax.positions[position].inlined_at;
  return syntax.positions[position].file;
}

// A shuffle has the most operands, with its member mask, and a match has the only wide one.
void allocate_meeting_rows(Builder& builder) {
  constexpr int kNarrowRows = 6;
  if (std::ranges::all_of(builder.kernel.ops, &Op::is_aligned)) return;
  for (int i = 0; i < kNarrowRows; ++i) builder.kernel.meeting_rows[0].push_back(builder.allocate(false).row);
  builder.kernel.meeting_rows[1].push_back(builder.allocate(true).row);
}

}  // namespace

Kernel KernelDecoder::run(const ptx::Entry& entry) && {
  Frame frame{syntax_.functions.at(entry.name)};
  d_.kernel.source_file = source_file(syntax_, frame.function);
  place_parameters(frame, entry);
  decode_body(frame);
  if (!routines_.empty()) {
    exits_.push_back(ops().size());
    ops().push_back({.flow = Flow::Branch, .statement = &frame.function.statements.back()});
  }
  for (size_t i = 0; i < routines_.size(); ++i) decode_routine(i);
  if (!refusals_.empty()) {
    for (const InputError& other : std::span(refusals_).subspan(1))
      refusals_[0].notes.push_back({other.location, other.message});
    throw InputError(std::move(refusals_[0]));
  }
  for (const size_t op : exits_) ops()[op].target = ops().size();
  ops().push_back({.flow = Flow::Exit});
  allocate_meeting_rows(d_);
  d_.symbols.finish();
  assign_ranks(ops());
  choose_watched_ops(d_.kernel);
  d_.kernel.thread_registers = thread_registers(entry);
  return std::move(d_.kernel);
}

void KernelDecoder::place_parameters(Frame& frame, const ptx::Entry& entry) {
  Layout& layout = d_.kernel.parameters;
  for (const ptx::Variable& parameter : frame.function.parameters) {
    const uint64_t address = layout.add(parameter.name, parameter.bytes(), parameter.alignment);
    frame.parameters[parameter.name] = {.space = Space::Param, .type = parameter.type, .address = address};
  }
  const uint64_t limit = syntax_.interface.version >= 81 ? 32764 : 4096;
  if (layout.bytes() > limit) {
    fail_input(entry.location, "in this version of PTX parameters may take {} bytes, found {}", limit, layout.bytes());
  }
}

// It goes on past a statement that it refuses, so that the user learns of them all at once.
void KernelDecoder::decode_body(Frame& frame) {
  callers_.push_back(&frame.function);
  Body body{frame};
  std::vector<uint32_t> starts;
  for (const ptx::Statement& statement : frame.function.statements) {
    starts.push_back(ops().size());
    if (refusals_.size() >= kMaxRefusals) continue;
    try {
      if (++statements_ > kMaxStatements || d_.kernel.register_bytes > kMaxRegisterBytes) {
        d_.reject(statement.offset, "the kernel is too large for the emulator");
      }
      decode_statement(body, statement);
    } catch (const InputError& error) {
      note_refusal(error, statement);
    }
  }
  starts.push_back(ops().size());
  for (const Jump& jump : body.jumps) ops()[jump.op].target = starts[jump.statement];
  callers_.pop_back();
}

void KernelDecoder::note_refusal(const InputError& error, const ptx::Statement& statement) {
  if (!reasons_.insert(error.message).second) return;
  refusals_.push_back(error);
  const Op op{.statement = &statement, .call = d_.inlined_call};
  if (const auto source = Citations(syntax_, d_.kernel).cite(op))
    refusals_.back().message += fmt::format(" ({})", *source);
}

void KernelDecoder::decode_statement(Body& body, const ptx::Statement& statement) {
  d_.begin(body.frame, statement);
  const std::string_view mnemonic = d_.mnemonic();
  if (is_among(mnemonic, "bra brx ret call")) d_.take("uni");
  if (mnemonic == "call") return decode_call(body.frame, statement);
  if (mnemonic == "bra") {
    body.jumps.push_back({emit_branch(), find_label(body, statement.scope, d_.operand(0))});
  } else if (mnemonic == "ret") {
    body.jumps.push_back({emit_branch(), body.frame.function.statements.size()});
  } else if (mnemonic == "exit") {
    exits_.push_back(emit_branch());
  } else if (mnemonic == "brx") {
    decode_indexed_branch(body, statement);
  } else if (mnemonic == "trap" || mnemonic == "brkpt") {
    d_.emit(trap);
  } else {
    decode_operation(d_);
  }
  d_.end();
}

size_t KernelDecoder::emit_branch() {
  d_.emit(nullptr).flow = Flow::Branch;
  return ops().size() - 1;
}

std::optional<size_t> KernelDecoder::emit_skip(const ptx::Statement& statement) {
  if (!statement.guard) return std::nullopt;
  const size_t skip = emit_branch();
  ops()[skip].guard_flip ^= kAllLanes;
  return skip;
}

size_t KernelDecoder::find_label(const Body& body, int scope, const ptx::Operand& label) const {
  const size_t* statement = find_in_scopes(body.frame.function, scope, &ptx::Scope::labels, label.name).first;
  if (statement == nullptr) d_.reject(label.offset, fmt::format("there is no label {}", quote(label.name)));
  return *statement;
}

void KernelDecoder::decode_indexed_branch(Body& body, const ptx::Statement& statement) {
  d_.need_any("idx");
  const Value index = d_.read(0, "u32");
  const ptx::Operand& list = d_.operand(1);
  const auto [labels, scope] =
      find_in_scopes(body.frame.function, statement.scope, &ptx::Scope::branch_targets, list.name);
  if (labels == nullptr) d_.reject(list.offset, fmt::format("there is no .branchtargets list {}", quote(list.name)));
  const std::optional<size_t> skip = emit_skip(statement);
  const Value chosen = d_.temporary();
  for (size_t i = 0; i < labels->size(); ++i, ++statements_) {
    d_.move(chosen, d_.map([](uint32_t a, uint32_t b) { return a == b; }, index, i));
    body.jumps.push_back({emit_branch(), find_label(body, scope, (*labels)[i])});
    ops().back().guard = chosen.row;
    ops().back().guard_flip = 0;
  }
  d_.emit(fail_branch_index, {index.row}).immediate = static_cast<int>(labels->size());
  if (skip) ops()[*skip].target = ops().size();
}

Kernel decode_kernel(const Module& module, const ptx::Entry& entry) { return KernelDecoder(module).run(entry); }

}  // namespace heddle::emulator
