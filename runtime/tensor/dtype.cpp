#include "runtime/tensor/dtype.h"

#include "runtime/support/text.h"

namespace heddle {
namespace {

struct Facts {
  std::string_view name, numpy_name;
  int size;
};

constexpr std::array<Facts, kDTypes.size()> kFacts = {{
    {"bool", "bool", 1},
    {"i8", "int8", 1},
    {"i16", "int16", 2},
    {"i32", "int32", 4},
    {"i64", "int64", 8},
    {"u8", "uint8", 1},
    {"u16", "uint16", 2},
    {"u32", "uint32", 4},
    {"u64", "uint64", 8},
    {"f16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"f32", "float32", 4},
    {"f64", "float64", 8},
}};

const Facts& facts(DType dtype) { return kFacts[static_cast<size_t>(dtype)]; }

}  // namespace

std::string_view name_of(DType dtype) { return facts(dtype).name; }
int size_of(DType dtype) { return facts(dtype).size; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto is = [&](std::string_view known) { return same_ignoring_case(name, known); };
  for (const DType dtype : kDTypes) {
    if (is(facts(dtype).name) || is(facts(dtype).numpy_name)) return dtype;
  }
  return std::nullopt;
}

}  // namespace heddle
