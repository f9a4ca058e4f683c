#include "compiler/ops/builtin/gguf_blocks.h"

#include <algorithm>
#include <cmath>

#include "compiler/builder/idioms.h"
#include "runtime/support/text.h"

namespace heddle::builtin {

// Reads the fields of one block, by their offsets in bytes. Integers come as i64, and floats as f32.
class Block {
 public:
  Block(Builder& builder, const Value* bytes, Term number) : builder_(builder), bytes_(bytes), number_(number) {}

  Term byte(Term at) const { return cast(read(bytes_, {number_, at}), DType::I64); }
  Term signed_byte(Term at) const { return cast(cast(read(bytes_, {number_, at}), DType::I8), DType::I64); }
  Term half(int64_t at) const { return stored_float(at, DType::F16, DType::U16); }
  Term single(int64_t at) const { return stored_float(at, DType::F32, DType::U32); }

  // Code n of an array of `bits`-bit codes. The array is made of runs of `run` bytes: a run's first codes are the
  // lowest bits of each of its bytes, the next codes the bits above those, and so on.
  Term code(int64_t at, int64_t bits, int64_t run, Term n) const {
    const int64_t planes = 8 / bits;
    const Term holder = byte(at + floor_div(n, run * planes) * run + floor_mod(n, run));
    return floor_mod(apply(ScalarOp::Shr, holder, floor_mod(floor_div(n, run), planes) * bits), int64_t{1} << bits);
  }

  Term look_up(const std::vector<double>& table, Term n) const {
    return read(builder_.constant(Tensor::of_floats(table)), {n});
  }

 private:
  Term stored_float(int64_t at, DType dtype, DType same_size) const {
    const Dims blocks = {bytes_->shape()[0]};
    Value* bits = builder_.map({same_size, blocks}, [&](const Terms& i) {
      Term sum = 0;
      for (int64_t n = size_of(dtype); n-- > 0;) sum = sum * 256 + Block(builder_, bytes_, i[0]).byte(at + n);
      return sum;
    });
    return read(swept(builder_, {Sweep::Kind::Reinterpret}, {bits}, 0, 0, {dtype, blocks}), {number_});
  }

  Builder& builder_;
  const Value* bytes_;
  Term number_;
};

namespace {

Term f32(Term whole) { return cast(whole, DType::F32); }

// The fifth bits come first, and then the lower four.
Term five_bits(const Block& b, int64_t at, Term n) { return b.code(at, 1, 1, n) * 16 + b.code(at + 4, 4, 16, n); }

Term q2_k(const Block& b, Term n) {
  const Term both = b.byte(floor_div(n, 16));
  return b.half(80) * f32(floor_mod(both, 16)) * f32(b.code(16, 2, 32, n)) - b.half(82) * f32(floor_div(both, 16));
}

Term q3_k(const Block& b, Term n) {
  const Term part = floor_div(n, 16), scale = b.code(96, 4, 8, part) + b.code(104, 2, 4, part) * 16 - 32;
  return b.half(108) * f32(scale) * f32(b.code(32, 2, 32, n) + b.code(0, 1, 32, n) * 4 - 4);
}

// In q4_k and q5_k, each 32 weights have a scale and an offset of six bits. The first four of each have a byte to
// themselves, but for its top two bits. Those complete the last four, whose lower bits share the last four bytes.
Term scaled_and_offset(const Block& b, Term n, Term code) {
  const Term part = floor_div(n, 32), lane = floor_mod(part, 4);
  const auto six_bits = [&](int64_t which) {
    const Term own = b.byte(4 + 4 * which + lane);
    return f32(select(lt(part, 4), floor_mod(own, 64), floor_div(own, 64) * 16 + b.code(12, 4, 4, 4 * which + lane)));
  };
  return b.half(0) * six_bits(0) * f32(code) - b.half(2) * six_bits(1);
}

Term q6_k(const Block& b, Term n) {
  return b.half(208) * f32(b.signed_byte(192 + floor_div(n, 16))) *
         f32(b.code(0, 4, 64, n) + b.code(128, 2, 32, n) * 16 - 32);
}

Term uneven_level(const Block& b, Term code) {
  return b.look_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, code);
}

Term iq4_xs(const Block& b, Term n) {
  const Term part = floor_div(n, 32), scale = b.code(4, 4, 1, part) + b.code(2, 2, 1, part) * 16 - 32;
  return b.half(0) * f32(scale) * uneven_level(b, b.code(8, 4, 16, n));
}

// A byte is a fraction of 256 whose digits in base 3 are codes. They go by runs of 32, 16 and 4 bytes.
Term tq1_0(const Block& b, Term n) {
  const auto digit = [&](int64_t at, int64_t run, Term m) {
    const Term power = cast(b.look_up({1, 3, 9, 27, 81}, clamp(floor_div(m, run), 0, 4)), DType::I64);
    return floor_div(floor_mod(b.byte(at + floor_mod(m, run)) * power, 256) * 3, 256);
  };
  const Term code =
      select(lt(n, 160), digit(0, 32, n), select(lt(n, 240), digit(32, 16, n - 160), digit(48, 4, n - 240)));
  return b.half(52) * f32(code - 1);
}

// Twice the value of a 4-bit float. The scales are halved to match, which keeps the largest of them finite.
Term doubled_fp4(const Block& b, Term code) {
  return b.look_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, code);
}

Term scale_of_byte(const Block& b, Term byte, double (*meaning)(int)) {
  std::vector<double> table(256);
  for (int bits = 0; bits < 256; ++bits) table[bits] = meaning(bits) / 2;
  return b.look_up(table, byte);
}

double power_of_two(int bits) { return std::ldexp(1, bits - 127); }

// Four bits of exponent and three of fraction. The sign is ignored, and the code for NaN counts as 0.
double unsigned_fp8(int bits) {
  const int exponent = bits / 8 % 16, fraction = bits % 8;
  return bits == 127 ? 0 : std::ldexp(exponent == 0 ? 2 * fraction : 8 + fraction, exponent - 10);
}

// clang-format off
constexpr BlockFormat kFormats[] = {
    {"gguf:q1_0", 128, 18, [](const Block& b, Term n) { return b.half(0) * f32(b.code(2, 1, 1, n) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](const Block& b, Term n) { return b.half(0) * f32(b.code(2, 2, 1, n) - 1); }},
    {"gguf:q4_0", 32, 18, [](const Block& b, Term n) { return b.half(0) * f32(b.code(2, 4, 16, n) - 8); }},
    {"gguf:q4_1", 32, 20, [](const Block& b, Term n) { return b.half(0) * f32(b.code(4, 4, 16, n)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Block& b, Term n) { return b.half(0) * f32(five_bits(b, 2, n) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Block& b, Term n) { return b.half(0) * f32(five_bits(b, 4, n)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Block& b, Term n) { return b.half(0) * f32(b.signed_byte(2 + n)); }},
    {"gguf:q8_1", 32, 36, [](const Block& b, Term n) { return b.half(0) * f32(b.signed_byte(4 + n)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](const Block& b, Term n) { return scaled_and_offset(b, n, b.code(16, 4, 32, n)); }},
    {"gguf:q5_k", 256, 176,
     [](const Block& b, Term n) { return scaled_and_offset(b, n, b.code(16, 1, 32, n) * 16 + b.code(48, 4, 32, n)); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](const Block& b, Term n) { return b.single(0) * f32(b.signed_byte(4 + n)); }},
    {"gguf:iq4_nl", 32, 18, [](const Block& b, Term n) { return b.half(0) * uneven_level(b, b.code(2, 4, 16, n)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](const Block& b, Term n) { return b.half(64) * f32(b.code(0, 2, 32, n) - 1); }},
    {"gguf:mxfp4", 32, 17, [](const Block& b, Term n) {
       return scale_of_byte(b, b.byte(0), power_of_two) * doubled_fp4(b, b.code(1, 4, 16, n)); }},
    {"gguf:nvfp4", 64, 36, [](const Block& b, Term n) {
       return scale_of_byte(b, b.byte(floor_div(n, 16)), unsigned_fp8) * doubled_fp4(b, b.code(4, 4, 8, n)); }},
};
// clang-format on

}  // namespace

const BlockFormat& block_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &BlockFormat::name);
  if (found != std::end(kFormats)) return *found;
  fail_input("expected 'format' to be one of {}, found {}",
             join(kFormats, ", ", [](const BlockFormat& format) { return quote(format.name); }), quote(name));
}

Value* decoded_blocks(Builder& b, const Value* bytes, const BlockFormat& format) {
  return b.map({DType::F32, {bytes->shape()[0], format.elements}},
               [&](const Terms& i) { return format.weight(Block(b, bytes, i[0]), i[1]); });
}

}  // namespace heddle::builtin
