#pragma once

#include <string_view>

#include "compiler/expr/expression.h"

namespace heddle {

// Code that walks a tree may recurse: none is deeper than this.
inline constexpr int kMaxExpressionDepth = 200;
inline constexpr int kMaxExpressionNodes = 100'000;

// `text` is the decoded contents of a JSON string, and `quote` the place of that string's opening quote, so that the
// tree and its InputErrors point to the right column whatever escapes come before. The first `skip` bytes, a `$` for
// instance, are passed over.
Expression parse_expression(std::string_view text, const Location& quote = {}, size_t skip = 0);
ComputeStatement parse_statement(std::string_view text, const Location& quote = {});

}  // namespace heddle
