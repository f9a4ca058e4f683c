// wgmma and its fence, commit and wait.
#include "runtime/emulator/machine/wgmma.h"

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/decode/product.h"

namespace heddle::emulator {
namespace {

// Past 32 columns, integers have only the multiples of 16.
int take_columns(Decoder& d, int depth, bool is_integer) {
  for (int columns = 8; columns <= kMaxWgmmaColumns; columns += is_integer && columns >= 32 ? 16 : 8) {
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
  ProductForm form = take_product_types(d);
  const int bits = bits_of(form.a);
  if (bits < 8) d.lacks();
  form.depth = 8 * kMaxDepthBytes / bits;
  const int columns = take_columns(d, form.depth, form.is_integer());
  const bool has_fragment = d.operand(1).form == ptx::Operand::Form::Vector;
  if (!form.is_integer()) form.negates = read_choice(d, 4, 1, -1) != read_choice(d, 5, 1, -1);
  if (bits == 16) {
    form.transposes_a = !has_fragment && read_choice(d, 6, 0, 1);
    form.transposes_b = read_choice(d, has_fragment ? 6 : 7, 0, 1);
  }

  const int sums = columns / (form.sum == Sum::F16 ? 4 : 2);
  std::vector<Row> rows;
  for (const ptx::Operand& element : d.elements(0, sums)) rows.push_back(d.target(element, "b32").row);
  for (const ptx::Operand& element : d.elements(1, has_fragment ? 4 : 1)) {
    rows.push_back(d.read(element, has_fragment ? "b32" : "b64").row);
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

constexpr Opcode kWgmmaOpcodes[] = {{"wgmma", decode_wgmma}};

}  // namespace

std::span<const Opcode> wgmma_opcodes() { return kWgmmaOpcodes; }

}  // namespace heddle::emulator
