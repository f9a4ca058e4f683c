#include "compiler/document/size_range.h"

#include <optional>

#include "runtime/support/decode.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {

SizeRange parse_size_range(std::string_view text) {
  const auto number = [&](std::string_view part) {
    if (part.empty() || part.find_first_not_of("0123456789") != std::string_view::npos)
      fail_input("expected N, LOW..HIGH or LOW..HIGH@USUAL, with whole numbers from 0, found {}", quote(text));
    const std::optional<int64_t> value = to_number<int64_t>(part);
    if (!value || *value > kMaxElements) fail_input("{} is past the limit of 2^48", part);
    return *value;
  };
  const size_t dots = text.find("..");
  if (dots == std::string_view::npos) return {number(text), number(text)};
  const std::string_view rest = text.substr(dots + 2);
  const size_t at = rest.find('@');
  SizeRange range{number(text.substr(0, dots)), number(rest.substr(0, at))};
  if (at != std::string_view::npos) range.usual = number(rest.substr(at + 1));
  if (range.low > range.high) fail_input("the range {}..{} is empty; its low end comes first", range.low, range.high);
  if (range.usual && (*range.usual < range.low || *range.usual > range.high))
    fail_input("the usual value {} is outside the range {}..{}", *range.usual, range.low, range.high);
  return range;
}

std::string size_range_text(const SizeRange& range) {
  if (range.low == range.high) return std::to_string(range.low);
  return fmt::format("{}..{}{}", range.low, range.high, range.usual ? fmt::format("@{}", *range.usual) : "");
}

}  // namespace heddle
