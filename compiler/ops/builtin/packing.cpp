// Ops on integers that take less than a byte each.
#include <bit>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/gguf_blocks.h"
#include "compiler/ops/builtin/shape_operands.h"
#include "compiler/ops/builtin/statements.h"
#include "runtime/support/arithmetic.h"

namespace heddle::builtin {
namespace {

using enum ScalarOp;

// A few codes are the digits of one number, a group, with the first the least significant. The groups' bits follow each
// other through the words with no gaps, lowest bit first.
struct Layout {
  int64_t radix, digits = 1, group_bits, word_bits;
  Integers powers = {1};  // What each digit counts for.

  Layout(const Expansion& e, DType word) : word_bits(bits_of(word)) {
    if (e.has("bits") ? e.has("radix") || e.has("group_size") : !e.has("radix") || !e.has("group_size")) {
      fail_input("expected either 'bits', or both 'radix' and 'group_size'");
    }
    radix = e.has("bits") ? int64_t{1} << in_range("'bits'", integer(e, "bits"), 1, 8)
                          : in_range("'radix'", integer(e, "radix"), 2, 256);
    if (e.has("group_size")) digits = count(e, "group_size");
    while (std::ssize(powers) <= digits) {
      if (powers.back() > INT64_MAX / radix)
        fail_input("a group of {} digits in radix {} doesn't fit an i64", digits, radix);
      powers.push_back(powers.back() * radix);
    }
    group_bits = std::bit_width<uint64_t>(powers.back() - 1);
  }

  Dim groups(Dim codes) const { return ceil_div(codes, digits); }
  Dim words(Dim codes) const { return ceil_div(groups(codes) * group_bits, word_bits); }
};

// Piece n of a stream of bits that is cut every `width` bits, read from a tensor that has it cut every `stored` bits.
Term recut(const Value* x, const Terms& i, int axis, Term n, int64_t width, int64_t stored) {
  const bool is_aligned = width % stored == 0 || stored % width == 0;
  Term bits = 0;
  for (int64_t step = 0; step < ceil_div(width, stored) + (is_aligned ? 0 : 1); ++step) {
    const Term source = floor_div(n * width, stored) + step, skipped = floor_mod(n * width, stored);
    const Term piece = cast(read(x, with(i, axis, source)), DType::I64);
    const Term moved = step == 0 ? apply(Shr, piece, skipped) : apply(Shl, piece, step * stored - skipped);
    bits = bits | zero_unless(lt(source, x->shape()[axis]), moved);
  }
  return bits & (INT64_MAX >> (63 - width));
}

void pack(Expansion& e) {
  const Value* x = e.input(0);
  const DType word = e.get<DType>("output_type");
  if (word != DType::U8 && word != DType::U32)
    fail_input("expected 'output_type' to be u8 or u32, found {}", name_of(word));
  const Layout layout(e, word);
  const int axis = axis_of(e);
  const Dim codes = x->shape()[axis];
  const Value* groups = e.map({DType::I64, with(x->shape(), axis, layout.groups(codes))}, [&](const Terms& i) {
    Term sum = 0;
    for (int64_t digit = 0; digit < layout.digits; ++digit) {
      const Term n = i[axis] * layout.digits + digit, code = cast(read(x, with(i, axis, n)), DType::I64);
      sum = sum + zero_unless(lt(n, codes), checked(code, layout.radix)) * layout.powers[digit];
    }
    return sum;
  });
  e.set_output(0, e.map({word, with(x->shape(), axis, layout.words(codes))}, [&](const Terms& i) {
    return recut(groups, i, axis, i[axis], layout.word_bits, layout.group_bits);
  }));
}

void unpack(Expansion& e) {
  const Value* x = e.input(0);
  const Layout layout(e, x->dtype());
  const int axis = axis_of(e);
  const Dim most = floor_div(x->shape()[axis] * layout.word_bits, layout.group_bits) * layout.digits;
  const Dim codes = in_range(e, "'count'", to_length(e, "'count'", only_element(e, 1), most), 0);
  of_shape(e, 0, with(x->shape(), axis, layout.words(codes)));
  const Value* powers = e.constant(Tensor::of_ints(layout.powers));
  e.set_output(0, e.map({DType::U8, with(x->shape(), axis, codes)}, [&](const Terms& i) {
    const Term group = recut(x, i, axis, floor_div(i[axis], layout.digits), layout.group_bits, layout.word_bits);
    const Term power = layout.digits == 1 ? Term(1) : read(powers, {floor_mod(i[axis], layout.digits)});
    return floor_mod(floor_div(group, power), layout.radix);
  }));
}

void dequantize_packed(Expansion& e) {
  const BlockFormat& format = block_format(e.get<std::string>("format"));
  const Integers& shape = e.get<Integers>("shape");
  const DType dtype = e.get<DType>("output_dtype");
  if (!is_float(dtype)) fail_input("expected 'output_dtype' to be a float, found {}", name_of(dtype));
  in_range("the length of 'shape'", std::ssize(shape), 1);
  check_shape(shape);
  divide_evenly("the last dim of 'shape'", shape.back(), format.elements);
  const int64_t blocks = element_count(shape) / format.elements;
  Value* bytes = reshaped(e, of_shape(e, 0, {multiply(blocks, format.bytes)}), {blocks, format.bytes});
  e.set_output(0, converted(e, reshaped(e, decoded_blocks(e, bytes, format), dims_of(shape)), dtype));
}

constexpr Definition kPackingOps[] = {
    {"Pack", "X:u8 -> Y; axis=-1 bits:i64 group_size:i64 output_type:dtype=u8 radix:i64",
     "Packs small codes into words along an axis. A code that is too large fails the run.", pack},
    {"Unpack", "X:u8|u32 count:i64 -> Y; axis=-1 bits:i64 group_size:i64 radix:i64", "The codes that Pack stored.",
     unpack},
    {"DequantizePacked", "x:u8 -> y; format!:string shape!:i64[] output_dtype:dtype=f32",
     "Decodes weights in one of GGUF's block formats, other than the seven of the families `iq1`, `iq2` and `iq3`.",
     dequantize_packed},
};

}  // namespace

void add_packing(Registry& registry) {
  add_all(registry, kPackingOps, [](Op& op) { op.traits.unpacks = op.name != "Pack"; });
}

}  // namespace heddle::builtin
