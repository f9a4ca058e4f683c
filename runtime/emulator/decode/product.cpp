#include "runtime/emulator/decode/product.h"

#include <algorithm>
#include <bit>

#include "runtime/emulator/decode/formats.h"
#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/machine/cluster.h"

namespace heddle::emulator {
namespace {

constexpr int kColumns = 8;

struct FactorName {
  std::string_view name;
  std::string_view partners, sums;  // The types that B and D may have, if A has this one.
  int capability;                   // The first target that has it.
};

// In the order of Factor.
constexpr FactorName kFactors[] = {
    {"f16", "f16", "f32 f16", 70},        {"bf16", "bf16", "f32", 80},          {"tf32", "tf32", "f32", 80},
    {"e4m3", "e4m3 e5m2", "f32 f16", 89}, {"e5m2", "e4m3 e5m2", "f32 f16", 89}, {"s8", "s8 u8", "s32", 75},
    {"u8", "s8 u8", "s32", 75},           {"s4", "s4 u4", "s32", 75},           {"u4", "s4 u4", "s32", 75},
};

// In the order of Sum.
constexpr std::string_view kSumNames[] = {"f32", "f16", "s32", "s32"};

const FactorName& take_factor(Decoder& d, std::string_view choices) {
  return *std::ranges::find(kFactors, d.need_any(choices), &FactorName::name);
}

// The rows are D's, C's, A's and B's. The immediate is the form.
void multiply(Warp& warp, const Op& op, Mask lanes) {
  need_whole_warp(lanes);
  const auto form = std::bit_cast<ProductForm>(op.immediate);
  const std::span<const Row> rows = op.rows, factors = rows.subspan(2 * op.results);
  std::array<std::byte, kProductRows * kMaxDepthBytes> a;
  std::array<std::byte, kColumns * kMaxDepthBytes> b;
  std::array<SumColumn, kColumns> sums;
  read_factors(warp, factors.first(factors.size() / 3 * 2), kProductRows, a.data());
  read_factors(warp, factors.last(factors.size() / 3), kColumns, b.data());
  read_sums(warp, rows.subspan(op.results, op.results), form.sum, sums);
  multiply_add(form, a.data(), b.data(), sums);
  write_sums(warp, rows.first(op.results), form.sum, sums);
}

void count_flops(Warp& warp, const Op& op, Mask) { warp.block().cluster().counts.tensor_core_flops += op.immediate; }

void emit_multiply(Decoder& d, ProductForm form, const Fragments& fragments) {
  std::vector<Row> rows = fragments.d;
  for (const auto* each : {&fragments.c, &fragments.a, &fragments.b})
    rows.insert(rows.end(), each->begin(), each->end());
  emit_collective(d, multiply, std::move(rows), {}).with(Effect::Pure, fragments.d.size()).immediate =
      std::bit_cast<int>(form);
}

std::vector<Row> widen_half(Decoder& d, const std::vector<Row>& registers, Factor type, int half) {
  std::vector<Row> pairs;
  for (const Row row : registers) {
    pairs.push_back(
        float8_pair_to_f16x2(d, d.split({row}, 16, 2)[half], type == Factor::E4m3 ? Float8::E4m3 : Float8::E5m2).row);
  }
  return pairs;
}

Value add_sums(Decoder& d, Sum type, Value x, Value y) {
  const auto add = [](float p, float q) { return p + q; };
  if (type == Sum::F32) return d.map(add, x, y);
  const Type& f16 = ptx::type_named("f16");
  const std::vector<Value> xs = d.split(x, 16, 2), ys = d.split(y, 16, 2);
  const auto half = [&](int i) {
    return from_working(d, d.map(add, to_working(d, xs[i], f16), to_working(d, ys[i], f16)), f16);
  };
  return d.join({half(0), half(1)}, 16);
}

// This is the code that ptxas makes for 8-bit floats where mma.sync has no hardware for them. One f16 product takes the
// low half of each register, and starts from zero. A second takes the high halves. An ordinary addition then adds C.
void emit_widened(Decoder& d, ProductForm form, const Fragments& fragments) {
  ProductForm wide = form;
  wide.a = wide.b = Factor::F16;
  wide.depth = form.depth / 2;
  std::vector<Row> sums(fragments.d.size()), zeros(sums.size(), d.constant(0).row);
  for (Row& row : sums) row = d.temporary().row;
  for (const int half : {0, 1}) {
    emit_multiply(d, wide,
                  {sums, widen_half(d, fragments.a, form.a, half), widen_half(d, fragments.b, form.b, half),
                   half == 0 ? zeros : sums});
  }
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = add_sums(d, form.sum, {sums[i]}, {fragments.c[i]}).row;
  for (size_t i = 0; i < sums.size(); ++i) d.move({fragments.d[i]}, {sums[i]});
}

std::vector<Row> read_registers(Decoder& d, int index, int count, std::string_view type) {
  std::vector<Row> rows;
  for (const ptx::Operand& element : d.elements(index, count)) rows.push_back(d.read(element, type).row);
  return rows;
}

// Sets the depth, and returns the number of rows. Only integers have a shape of 8 rows.
int take_shape(Decoder& d, ProductForm& form) {
  for (const int bytes : {16, 32}) {
    form.depth = 8 * bytes / bits_of(form.a);
    if (d.take(fmt::format("m16n8k{}", int{form.depth}))) {
      d.need_capability(bytes == 16 && !form.is_integer() ? 75 : 80);
      return kProductRows;
    }
    if (form.is_integer() && bytes == 16 && d.take(fmt::format("m8n8k{}", int{form.depth}))) return kProductRows / 2;
  }
  d.lacks();
}

}  // namespace

ProductForm take_product_types(Decoder& d) {
  const std::string_view sum = d.need_any("f32 f16 s32");
  const FactorName& a = take_factor(d, "f16 bf16 tf32 e4m3 e5m2 s8 u8 s4 u4");
  const FactorName& b = take_factor(d, a.partners);
  if (!is_among(sum, a.sums)) d.lacks();
  d.need_capability(a.capability);
  const bool saturates = sum == "s32" && d.take("satfinite");
  return {.a = static_cast<Factor>(&a - kFactors),
          .b = static_cast<Factor>(&b - kFactors),
          .sum = saturates ? Sum::SaturatedS32 : static_cast<Sum>(std::ranges::find(kSumNames, sum) - kSumNames),
          .capability = static_cast<uint32_t>(d.device_capability())};
}

void emit_product(Decoder& d, ProductForm form, const Fragments& fragments) {
  const bool is_float8 = form.a == Factor::E4m3 || form.a == Factor::E5m2;
  (is_float8 && !has_float8_mma(form.capability) ? emit_widened : emit_multiply)(d, form, fragments);
  d.emit(count_flops).immediate = 2 * kProductRows * kColumns * form.depth;
}

void decode_mma(Decoder& d) {
  for (const std::string_view modifier : {"sync", "aligned", "row", "col"}) d.need_any(modifier);
  ProductForm form = take_product_types(d);
  d.need_any(kSumNames[static_cast<int>(form.sum)]);
  const int blocks = take_shape(d, form) / 8, chunks = form.depth_bytes() / 16;
  const int sums = form.sum == Sum::F16 ? blocks : 2 * blocks;
  const std::string_view factor_type = form.a == Factor::Tf32 ? "tf32" : "b32";
  Fragments fragments{.a = read_registers(d, 1, blocks * chunks, factor_type),
                      .b = read_registers(d, 2, chunks, factor_type),
                      .c = read_registers(d, 3, sums, form.sum == Sum::F32 ? "f32" : "b32")};
  for (const ptx::Operand& element : d.elements(0, sums)) fragments.d.push_back(d.target(element, "b32").row);
  if (blocks == 2) return emit_product(d, form, fragments);

  // Eight more rows are zeros, whose results nothing reads or counts.
  const Row zero = d.constant(0).row;
  fragments.a.push_back(zero);
  fragments.c.insert(fragments.c.end(), {zero, zero});
  fragments.d.insert(fragments.d.end(), {d.temporary().row, d.temporary().row});
  emit_multiply(d, form, fragments);
  d.emit(count_flops).immediate = kProductRows * kColumns * form.depth;
}

}  // namespace heddle::emulator
