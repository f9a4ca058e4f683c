// PTX's types and state spaces.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace heddle::ptx {

enum class Kind : uint8_t { Predicate, Bits, Unsigned, Signed, Float };

struct Type {
  std::string_view name;  // With no dot.
  Kind kind;
  int bits;
  bool packed = false;  // Two elements, each of half the bits.

  bool is_signed() const { return kind == Kind::Signed; }
  bool is_float() const { return kind == Kind::Float; }
  bool is_wide() const { return bits == 64; }
  // The type of each half if packed, else the type itself.
  const Type& element() const;
};

// Null if there is no such type.
const Type* find_type(std::string_view name);
// For a name that is known to be a type's.
const Type& type_named(std::string_view name);

enum class Space : uint8_t { Generic, Global, Shared, Local, Const, Param, Register };

std::string_view to_string(Space space);
// For a name with no dot. Generic has none.
std::optional<Space> find_space(std::string_view name);

}  // namespace heddle::ptx
