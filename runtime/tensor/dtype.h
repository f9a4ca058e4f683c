// Element types, and the one table of facts about them. A new dtype is a name and a row here, and a name in the C API.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace heddle {

// Compiled programs and the C API use these numbers, so add at the end. The order means nothing, and can't be tested.
enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F16,
  BF16,
  F32,
  F64,
  I4,
  U4,
  I2,
  U2,
  F8E4M3,
  F8E5M2,
  F8E4M3FNUZ,
  F8E5M2FNUZ,
  F8E8M0,
  F4E2M1,
  F6E2M3,
  F6E3M2,
};
bool operator<(DType, DType) = delete;
bool operator<=(DType, DType) = delete;
bool operator>(DType, DType) = delete;
bool operator>=(DType, DType) = delete;

struct DTypeFacts {
  enum Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat };
  // What a float does with the codes that IEEE's formats keep for infinities, NaN and -0.
  enum Specials : uint8_t {
    kIeee,
    kOneNan,        // It has no infinity, and only the code of all ones, with either sign, is NaN.
    kNanAsNegZero,  // It has no infinity and no -0, whose code is NaN. Its exponent's bias is 1 more than IEEE's.
    kAllFinite,     // Every code is a number.
    kPowersOfTwo,   // It is only an exponent, with no sign and no zero. The code of all ones is NaN.
  };

  DType dtype;
  std::string_view name;
  Kind kind;
  int bits;              // In memory. Elements follow each other with no gaps, from the lowest bit of a byte up.
  int significand_bits;  // Of a float, with its leading one. The other bits are its sign and its exponent.
  DType computed_in;     // Arithmetic on it is done in this.
  // Its names in other formats. A .npy file holds a dtype that has no code there as the one that it is computed in.
  std::string_view numpy_name, npy_code, safetensors_name;
  int onnx_code;
  Specials specials = kIeee;
};

inline constexpr auto kDTypeTable = std::to_array<DTypeFacts>({
    {DType::Bool, "bool", DTypeFacts::kBool, 8, 0, DType::Bool, "bool", "b1", "BOOL", 9},
    {DType::I8, "i8", DTypeFacts::kSigned, 8, 0, DType::I8, "int8", "i1", "I8", 3},
    {DType::I16, "i16", DTypeFacts::kSigned, 16, 0, DType::I16, "int16", "i2", "I16", 5},
    {DType::I32, "i32", DTypeFacts::kSigned, 32, 0, DType::I32, "int32", "i4", "I32", 6},
    {DType::I64, "i64", DTypeFacts::kSigned, 64, 0, DType::I64, "int64", "i8", "I64", 7},
    {DType::U8, "u8", DTypeFacts::kUnsigned, 8, 0, DType::U8, "uint8", "u1", "U8", 2},
    {DType::U16, "u16", DTypeFacts::kUnsigned, 16, 0, DType::U16, "uint16", "u2", "U16", 4},
    {DType::U32, "u32", DTypeFacts::kUnsigned, 32, 0, DType::U32, "uint32", "u4", "U32", 12},
    {DType::U64, "u64", DTypeFacts::kUnsigned, 64, 0, DType::U64, "uint64", "u8", "U64", 13},
    {DType::F16, "f16", DTypeFacts::kFloat, 16, 11, DType::F32, "float16", "f2", "F16", 10},
    {DType::BF16, "bf16", DTypeFacts::kFloat, 16, 8, DType::F32, "bfloat16", "", "BF16", 16},
    {DType::F32, "f32", DTypeFacts::kFloat, 32, 24, DType::F32, "float32", "f4", "F32", 1},
    {DType::F64, "f64", DTypeFacts::kFloat, 64, 53, DType::F64, "float64", "f8", "F64", 11},
    {DType::I4, "i4", DTypeFacts::kSigned, 4, 0, DType::I8, "int4", "", "", 22},
    {DType::U4, "u4", DTypeFacts::kUnsigned, 4, 0, DType::U8, "uint4", "", "", 21},
    {DType::I2, "i2", DTypeFacts::kSigned, 2, 0, DType::I8, "int2", "", "", 26},
    {DType::U2, "u2", DTypeFacts::kUnsigned, 2, 0, DType::U8, "uint2", "", "", 25},
    {DType::F8E4M3, "f8e4m3", DTypeFacts::kFloat, 8, 4, DType::F32, "float8_e4m3fn", "", "F8_E4M3", 17,
     DTypeFacts::kOneNan},
    {DType::F8E5M2, "f8e5m2", DTypeFacts::kFloat, 8, 3, DType::F32, "float8_e5m2", "", "F8_E5M2", 19},
    {DType::F8E4M3FNUZ, "f8e4m3fnuz", DTypeFacts::kFloat, 8, 4, DType::F32, "float8_e4m3fnuz", "", "F8_E4M3FNUZ", 18,
     DTypeFacts::kNanAsNegZero},
    {DType::F8E5M2FNUZ, "f8e5m2fnuz", DTypeFacts::kFloat, 8, 3, DType::F32, "float8_e5m2fnuz", "", "F8_E5M2FNUZ", 20,
     DTypeFacts::kNanAsNegZero},
    {DType::F8E8M0, "f8e8m0", DTypeFacts::kFloat, 8, 1, DType::F32, "float8_e8m0fnu", "", "F8_E8M0", 24,
     DTypeFacts::kPowersOfTwo},
    {DType::F4E2M1, "f4e2m1", DTypeFacts::kFloat, 4, 2, DType::F32, "float4_e2m1fn", "", "F4", 23,
     DTypeFacts::kAllFinite},
    {DType::F6E2M3, "f6e2m3", DTypeFacts::kFloat, 6, 4, DType::F32, "float6_e2m3fn", "", "F6_E2M3", 27,
     DTypeFacts::kAllFinite},
    {DType::F6E3M2, "f6e3m2", DTypeFacts::kFloat, 6, 3, DType::F32, "float6_e3m2fn", "", "F6_E3M2", 28,
     DTypeFacts::kAllFinite},
});

constexpr const DTypeFacts& facts_of(DType dtype) { return kDTypeTable[static_cast<size_t>(dtype)]; }

inline constexpr auto kDTypes = [] {
  std::array<DType, kDTypeTable.size()> dtypes{};
  for (const DTypeFacts& facts : kDTypeTable) dtypes[static_cast<size_t>(facts.dtype)] = facts.dtype;
  return dtypes;
}();

constexpr std::string_view name_of(DType dtype) { return facts_of(dtype).name; }
constexpr int bits_of(DType dtype) { return facts_of(dtype).bits; }
// The bytes that so many elements take in memory, and that one does alone. Where elements share bytes, the first is not
// a multiple of the second.
constexpr int64_t bytes_of(DType dtype, int64_t count) { return (count * bits_of(dtype) + 7) / 8; }
constexpr int size_of(DType dtype) { return static_cast<int>(bytes_of(dtype, 1)); }

constexpr bool is_float(DType dtype) { return facts_of(dtype).kind == DTypeFacts::kFloat; }
constexpr bool is_signed_integer(DType dtype) { return facts_of(dtype).kind == DTypeFacts::kSigned; }
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || facts_of(dtype).kind == DTypeFacts::kUnsigned;
}
constexpr bool is_half(DType dtype) { return is_float(dtype) && bits_of(dtype) == 16; }
// The dtype that arithmetic on this one is done in, and whether that is another.
constexpr DType widened(DType dtype) { return facts_of(dtype).computed_in; }
constexpr bool is_storage_only(DType dtype) { return widened(dtype) != dtype; }
// A float or an integer that is only for storing quantised values, and one of those whose elements share bytes.
constexpr bool is_small(DType dtype) { return is_storage_only(dtype) && bits_of(dtype) <= 8; }
constexpr bool shares_bytes(DType dtype) { return bits_of(dtype) < 8; }
// The dtype in which NumPy holds this one.
constexpr DType numpy_dtype(DType dtype) { return facts_of(dtype).npy_code.empty() ? widened(dtype) : dtype; }

// Takes our names and NumPy's, in any letter case.
std::optional<DType> parse_dtype(std::string_view name);
// From the numbers of ONNX's TensorProto.DataType.
std::optional<DType> dtype_from_onnx(int64_t code);

}  // namespace heddle
