#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/support/error.h"
#include "runtime/tensor/scalar.h"

namespace heddle::expr {

struct Token {
  // The words `and`, `or`, `not` and `in` are symbols.
  enum class Kind : uint8_t { Number, Text, Name, Symbol, End };

  Kind kind = Kind::End;
  std::string text;  // As written, but a Text's contents.
  Scalar number;
  Location location;

  bool is(std::string_view symbol) const { return kind == Kind::Symbol && text == symbol; }
};

// The last token is End. The arguments are parse_expression's.
std::vector<Token> tokenize(std::string_view text, const Location& quote, size_t skip);

}  // namespace heddle::expr
