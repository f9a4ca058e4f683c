// Element types.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace heddle {

// Compiled programs store these numbers: add at the end.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

inline constexpr std::array kDTypes = {DType::Bool, DType::I8,  DType::I16, DType::I32, DType::I64,
                                       DType::U8,   DType::U16, DType::U32, DType::U64, DType::F16,
                                       DType::BF16, DType::F32, DType::F64};

std::string_view name_of(DType dtype);
// Takes our names and NumPy's, in any letter case.
std::optional<DType> parse_dtype(std::string_view name);
int size_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::U64; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }
constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
// The type that arithmetic on a dtype is done in.
constexpr DType widened(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

}  // namespace heddle
