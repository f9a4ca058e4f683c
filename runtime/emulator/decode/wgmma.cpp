// wgmma and its fence, commit and wait.
#include "runtime/emulator/machine/wgmma.h"

#include "runtime/emulator/decode/opcodes.h"

namespace heddle::emulator {
namespace {

uint32_t take_columns(Decoder& d, int depth) {
  for (uint32_t columns = 8; columns <= 256; columns += 8) {
    if (d.take(fmt::format("m64n{}k{}", columns, depth))) return columns;
  }
  d.lacks();
}

// Reads an operand that must be one of two integers, and says whether it is the second.
bool read_choice(Decoder& d, int index, int64_t usual, int64_t other) {
  const ptx::Operand& given = d.operand(index);
  const auto value = static_cast<int64_t>(given.value);
  if (given.form != ptx::Operand::Form::Integer || (value != usual && value != other)) {
    d.reject(given.offset, fmt::format("expected {} or {}", usual, other));
  }
  return value == other;
}

void decode_product(Decoder& d) {
  const Type& sum_type = d.take_type("f32 f16");
  const Type& type = d.take_type(sum_type.bits == 16 ? "f16" : "f16 bf16 tf32");
  d.take_type(type.name);
  WgmmaForm form{.type = type.bits == 32      ? WgmmaType::Tf32
                         : type.name == "f16" ? WgmmaType::F16
                                              : WgmmaType::Bf16,
                 .columns = take_columns(d, 256 / type.bits),
                 .has_half_sums = sum_type.bits == 16,
                 .has_fragment = d.operand(1).form == ptx::Operand::Form::Vector};
  form.negates = read_choice(d, 4, 1, -1) != read_choice(d, 5, 1, -1);
  if (type.bits == 16) {
    form.transposes_a = !form.has_fragment && read_choice(d, 6, 0, 1);
    form.transposes_b = read_choice(d, form.has_fragment ? 6 : 7, 0, 1);
  }

  const int sums = form.columns * sum_type.bits / 64;
  std::vector<Row> rows;
  for (const ptx::Operand& element : d.elements(0, sums)) rows.push_back(d.target(element, "b32").row);
  for (const ptx::Operand& element : d.elements(1, form.has_fragment ? 4 : 1)) {
    rows.push_back(d.read(element, form.has_fragment ? "b32" : "b64").row);
  }
  rows.insert(rows.end(), {d.read(2, "b64").row, d.read(3, "pred").row});
  Op& op = emit_collective(d, issue_wgmma, std::move(rows), {}).with(Effect::Transfer, sums);
  op.is_wgmma = true;
  op.immediate = std::bit_cast<int>(form);
}

void decode_wgmma(Decoder& d) {
  d.need_target("sm_90a");
  d.need_any("sync");
  d.need_any("aligned");
  const std::string_view form = d.need_any("mma_async fence commit_group wait_group");
  if (form == "mma_async") return decode_product(d);
  if (form != "wait_group") {
    emit_collective(d, form == "fence" ? fence_wgmmas : commit_wgmmas, {}, {});
    return;
  }
  const int spared = d.small_integer(0);
  Op& op = d.emit(wait_for_wgmmas);
  op.flow = Flow::Barrier;
  op.immediate = spared;
}

constexpr Opcode kOpcodes[] = {{"wgmma", decode_wgmma}};

}  // namespace

std::span<const Opcode> wgmma_opcodes() { return kOpcodes; }

}  // namespace heddle::emulator
