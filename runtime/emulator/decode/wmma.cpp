// wmma, as the loads, stores and mma.sync products that it stands for.
//
// PTX leaves the layout of a fragment open. Here it is that of mma.sync, tile after tile: the longer side of the result
// is cut into tiles of 16 and the shorter into tiles of 8. So m8n32k16 is computed as its transpose, with B for A.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "runtime/emulator/decode/formats.h"
#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/decode/product.h"
#include "runtime/emulator/machine/cluster.h"
#include "runtime/emulator/machine/fault.h"

namespace heddle::emulator {
namespace {

constexpr int kChunkBytes = 16;       // Of one row, in one register of four neighbouring lanes.
constexpr size_t kHalfRegisters = 8;  // Of any f16 factor. Those past its own repeat them.

struct TileShape {
  std::string_view name;
  int m, n, k;
  std::string_view factors, sums;

  bool is_transposed() const { return n > m; }
  int long_side() const { return std::max(m, n); }
  int short_side() const { return std::min(m, n); }
};

constexpr TileShape kShapes[] = {
    {"m16n16k16", 16, 16, 16, "f16 bf16 s8 u8", "f16 f32 s32"},
    {"m32n8k16", 32, 8, 16, "f16 bf16 s8 u8", "f16 f32 s32"},
    {"m8n32k16", 8, 32, 16, "f16 bf16 s8 u8", "f16 f32 s32"},
    {"m16n16k8", 16, 16, 8, "tf32", "f32"},
    {"m8n8k4", 8, 8, 4, "f64", "f64"},
};

const TileShape& take_shape(Decoder& d) {
  const auto* found = std::ranges::find_if(kShapes, [&](const TileShape& shape) { return d.take(shape.name); });
  if (found == std::end(kShapes)) d.lacks();
  return *found;
}

// A line is a row of A, a column of B, or a line of C along the shorter side. In each register, lane 4g + t has
// neighbouring elements of line `line + g`, from element `first + t * lane_step` on.
struct Fragment {
  struct Register {
    int line, first;
  };
  std::vector<Register> registers;
  int lane_step;
  int lines, length;
  bool lines_are_rows;
};

int elements_per_register(const Type& type) { return std::max(32 / type.bits, 1); }

Fragment factor_fragment(const TileShape& shape, const Type& type, bool is_a) {
  Fragment fragment{{}, elements_per_register(type), is_a ? shape.m : shape.n, shape.k, is_a};
  const int tile = is_a != shape.is_transposed() ? std::min(fragment.lines, 16) : 8;
  for (int top = 0; top < fragment.lines; top += tile) {
    for (int first = 0; first < shape.k; first += 4 * fragment.lane_step) {
      for (int line = top; line < top + tile; line += 8) fragment.registers.push_back({line, first});
    }
  }
  return fragment;
}

Fragment sum_fragment(const TileShape& shape, const Type& type) {
  Fragment fragment{{}, 2, shape.long_side(), shape.short_side(), !shape.is_transposed()};
  for (int first = 0; first < fragment.length; first += 8) {
    for (int line = 0; line < fragment.lines; line += 8) {
      for (int i = 0; i < 2; i += elements_per_register(type)) fragment.registers.push_back({line, first + i});
    }
  }
  return fragment;
}

// The rows are the matrix's address and the bytes between its rows or columns. The immediate is their alignment.
void check_matrix(Warp& warp, const Op& op, Mask lanes) {
  need_whole_warp(lanes);
  const uint64_t* addresses = warp.row<uint64_t>(op.rows[0]);
  const uint32_t* pitches = warp.row<uint32_t>(op.rows[1]);
  for (const int lane : LanesOf{lanes}) {
    if (addresses[lane] == addresses[0] && pitches[lane] == pitches[0]) continue;
    fail_lane(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "every lane must give the same address and stride as lane 0");
  }
  if (addresses[0] % op.immediate == 0 && pitches[0] % op.immediate == 0) return;
  fail(CUDA_ERROR_MISALIGNED_ADDRESS, "each row or column of the matrix must start at a multiple of {} bytes",
       op.immediate);
}

// Where the elements of a fragment lie.
class Matrix {
 public:
  Matrix(Decoder& d, const Fragment& fragment, const Type& type, int address_operand) : d_(d), size_(type.bits / 8) {
    is_along_lines_ = (d.need_any("row col") == "row") == fragment.lines_are_rows;
    address_ = d.address(address_operand, take_space(d, "global shared shared::cta"));
    const int dense = is_along_lines_ ? fragment.length : fragment.lines;
    pitch_ = d.map([](uint32_t a, uint32_t b) { return a * b; },
                   d.operand_count() > 2 ? d.read(2, "u32") : d.constant(dense), size_);
    const Value start = d.wide_address(address_);
    emit_collective(d, check_matrix, {start.row, pitch_.row}, {}).immediate = std::min(dense * size_, kChunkBytes);
    const Value lane = d.symbol({.name = "%laneid"}).value;
    own_ = advance(start, d.map([](uint32_t a) { return a / 4; }, lane),
                   d.map([](uint32_t a, uint32_t step) { return a % 4 * step; }, lane, fragment.lane_step));
  }

  // Whether the elements of a register are side by side in memory.
  bool is_along_lines() const { return is_along_lines_; }
  Address address_of(int line, int element) const {
    return {.base = advance(own_, d_.constant(line), d_.constant(element)).row, .space = address_.space};
  }

 private:
  Value advance(Value address, Value lines, Value elements) const {
    const auto add = [](uint64_t a, uint32_t far, uint32_t pitch, uint32_t near, uint32_t size) {
      return a + uint64_t{far} * pitch + uint64_t{near} * size;
    };
    return d_.map(add, address, is_along_lines_ ? lines : elements, pitch_, is_along_lines_ ? elements : lines, size_);
  }

  Decoder& d_;
  int size_;
  bool is_along_lines_;
  Address address_;
  Value pitch_, own_;
};

const Type& register_type(const Type& element) { return ptx::type_named(element.is_wide() ? "b64" : "b32"); }

void decode_load(Decoder& d) {
  const std::string_view which = d.need_any("a b c");
  const TileShape& shape = take_shape(d);
  const Type& type = d.take_type(which == "c" ? shape.sums : shape.factors);
  const Fragment fragment = which == "c" ? sum_fragment(shape, type) : factor_fragment(shape, type, which == "a");
  const Matrix matrix(d, fragment, type, 1);
  const int pieces = matrix.is_along_lines() ? 1 : elements_per_register(type);
  const int bits = register_type(type).bits / pieces;
  std::vector<Value> values;
  for (const auto [line, first] : fragment.registers) {
    std::vector<Value> loaded;
    for (int i = 0; i < pieces; ++i) {
      const Address address = matrix.address_of(line, first + i);
      emit_load(d, address, bits / 8, {loaded.emplace_back(d.temporary(type.is_wide())).row}).flow = Flow::Collective;
    }
    values.push_back(d.join(loaded, bits));
  }
  const auto targets = d.elements(0, which != "c" && type.name == "f16" ? kHalfRegisters : values.size());
  for (size_t i = 0; i < targets.size(); ++i) d.write(targets[i], register_type(type), values[i % values.size()]);
}

void decode_store(Decoder& d) {
  d.need_any("d");
  const TileShape& shape = take_shape(d);
  const Type& type = d.take_type(shape.sums);
  const Fragment fragment = sum_fragment(shape, type);
  const Matrix matrix(d, fragment, type, 0);
  const int pieces = matrix.is_along_lines() ? 1 : elements_per_register(type);
  const int bits = register_type(type).bits / pieces;
  const auto sources = d.elements(1, fragment.registers.size());
  for (size_t r = 0; r < sources.size(); ++r) {
    const auto [line, first] = fragment.registers[r];
    const std::vector<Value> values = d.split(d.read(sources[r], register_type(type)), bits, pieces);
    for (int i = 0; i < pieces; ++i) {
      const Address address = matrix.address_of(line, first + i);
      emit_store(d, address, bits / 8, {values[i].row}).flow = Flow::Collective;
    }
  }
}

std::vector<Row> read_rows(Decoder& d, int index, size_t count, std::string_view type = "b32") {
  std::vector<Row> rows;
  for (const ptx::Operand& element : d.elements(index, count)) rows.push_back(d.read(element, type).row);
  return rows;
}

// The rows are D's two, C's two, A's and B's. Each step is a fused multiply-add, in the order of K.
void multiply_doubles(Warp& warp, const Op& op, Mask lanes) {
  need_whole_warp(lanes);
  const auto value = [&](int row, int lane) { return from_stored<double>(warp.row<uint64_t>(op.rows[row])[lane]); };
  for (int i = 0; i < 2; ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      double sum = value(2 + i, lane);
      for (int k = 0; k < 4; ++k) sum = std::fma(value(4, lane / 4 * 4 + k), value(5, (lane % 4 * 2 + i) * 4 + k), sum);
      warp.row<uint64_t>(op.rows[i])[lane] = to_stored(sum);
    }
  }
}

void decode_double_product(Decoder& d) {
  for (int i = 0; i < 4; ++i) d.take_type("f64");
  d.take("rn");
  const std::array sums{d.temporary(true), d.temporary(true)};
  const std::vector<Row> c = read_rows(d, 3, 2, "f64");
  emit_collective(d, multiply_doubles,
                  {sums[0].row, sums[1].row, c[0], c[1], d.read(1, "f64").row, d.read(2, "f64").row}, {})
      .with(Effect::Pure, 2);
  const Handler count = [](Warp& warp, const Op&, Mask) {
    warp.block().cluster().counts.tensor_core_flops += 2 * 8 * 8 * 4;
  };
  d.emit(count);
  for (size_t i = 0; i < sums.size(); ++i) d.write(d.elements(0, 2)[i], "f64", sums[i]);
}

std::vector<Row> widen_sums(Decoder& d, const std::vector<Row>& halves) {
  std::vector<Row> singles;
  for (const Row row : halves) {
    for (const Value half : d.split({row}, 16, 2)) singles.push_back(to_working(d, half, ptx::type_named("f16")).row);
  }
  return singles;
}

std::vector<Row> narrow_sums(Decoder& d, const std::vector<Row>& singles) {
  const auto half = [&](size_t i) { return from_working(d, {singles[i]}, ptx::type_named("f16")); };
  std::vector<Row> halves;
  for (size_t i = 0; i < singles.size(); i += 2) halves.push_back(d.join({half(i), half(i + 1)}, 16).row);
  return halves;
}

// Returns D. `tall` has the tiles of 16 lines, and `thin` those of 8. ptxas takes tf32 in two steps of K = 4, which
// shows in the last bits of an H100's sums.
std::vector<Row> emit_tiles(Decoder& d, ProductForm form, const TileShape& shape, const std::vector<Row>& tall,
                            const std::vector<Row>& thin, const std::vector<Row>& c) {
  const int steps = form.a == Factor::Tf32 ? 2 : 1;
  form.depth /= steps;
  const int chunks = form.depth_bytes() / kChunkBytes, tall_tiles = shape.long_side() / 16;
  const auto part = [](const std::vector<Row>& rows, std::ptrdiff_t index, std::ptrdiff_t size) {
    return std::vector(rows.begin() + index * size, rows.begin() + (index + 1) * size);
  };
  std::vector<Row> sums(c.size());
  for (Row& row : sums) row = d.temporary().row;
  for (int tile = 0; tile < 2; ++tile) {
    for (int step = 0; step < steps; ++step) {
      emit_product(
          d, form,
          {part(sums, tile, std::ssize(c) / 2), part(tall, tile % tall_tiles * steps + step, 2 * chunks),
           part(thin, tile / tall_tiles * steps + step, chunks), part(step == 0 ? c : sums, tile, std::ssize(c) / 2)});
    }
  }
  return sums;
}

// An f16 product names only the types of D and C, which may differ.
void decode_wmma_product(Decoder& d) {
  for (int i = 0; i < 2; ++i) d.need_any("row col");
  const TileShape& shape = take_shape(d);
  if (shape.factors == "f64") return decode_double_product(d);
  const bool is_half = !d.has_any("bf16 tf32 s8 u8");
  const std::string_view result = is_half ? d.need_any("f16 f32") : "";
  ProductForm form = is_half ? ProductForm{.a = Factor::F16, .b = Factor::F16} : take_product_types(d);
  const std::string_view start = d.need_any(is_half ? "f16 f32" : form.is_integer() ? "s32" : "f32");
  if (is_half) form.sum = result == "f16" && start == "f16" ? Sum::F16 : Sum::F32;
  if ((form.a == Factor::Tf32) != (shape.factors == "tf32") || form.a != form.b) d.lacks();
  form.capability = d.device_capability();
  form.depth = shape.k;

  const auto count = [&](int lines) { return is_half ? kHalfRegisters : lines / 8 * form.depth_bytes() / kChunkBytes; };
  const std::vector<Row> a = read_rows(d, 1, count(shape.m)), b = read_rows(d, 2, count(shape.n));
  std::vector<Row> sums = read_rows(d, 3, start == "f16" ? 4 : 8);
  if (start == "f16" && form.sum == Sum::F32) sums = widen_sums(d, sums);
  sums = shape.is_transposed() ? emit_tiles(d, form, shape, b, a, sums) : emit_tiles(d, form, shape, a, b, sums);
  if (result == "f16" && form.sum == Sum::F32) sums = narrow_sums(d, sums);
  for (size_t i = 0; i < sums.size(); ++i) d.write(d.elements(0, sums.size())[i], "b32", {sums[i]});
}

void decode_wmma(Decoder& d) {
  d.need_any("sync");
  d.take("aligned");
  const std::string_view form = d.need_any("load store mma");
  form == "load" ? decode_load(d) : form == "store" ? decode_store(d) : decode_wmma_product(d);
}

constexpr Opcode kWmmaOpcodes[] = {{"wmma", decode_wmma}};

}  // namespace

std::span<const Opcode> wmma_opcodes() { return kWmmaOpcodes; }

}  // namespace heddle::emulator
