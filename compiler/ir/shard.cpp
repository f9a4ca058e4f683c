#include "compiler/ir/shard.h"

#include <charconv>

#include "runtime/support/text.h"

namespace heddle {
namespace {

int parse_entry(std::string_view text, int rank) {
  if (text == "replicate") return Shard::kReplicate;
  if (text == "partial") return Shard::kPartial;
  constexpr std::string_view kSplit = "split(";
  if (text.starts_with(kSplit) && text.ends_with(')')) {
    int axis = 0;
    const auto [end, error] = std::from_chars(&text[kSplit.size()], &text.back(), axis);
    if (error == std::errc() && end == &text.back()) {
      if (axis < -rank || axis >= rank) fail_input("layout: a value of rank {} has no axis {} to split", rank, axis);
      return axis < 0 ? axis + rank : axis;
    }
  }
  fail_input("layout: expected 'split(AXIS)', 'replicate' or 'partial', found {}", quote(text));
}

}  // namespace

Shard parse_shard(const std::vector<std::string>& layout, int rank) {
  Shard shard;
  for (const std::string& entry : layout) shard.layout.push_back(parse_entry(entry, rank));
  return shard;
}

std::string to_string(const Shard& shard) {
  const auto show = [](int entry) {
    return entry >= 0 ? fmt::format("split({})", entry) : entry == Shard::kPartial ? "partial" : "replicate";
  };
  return fmt::format("[{}]", join(shard.layout, ", ", show));
}

}  // namespace heddle
