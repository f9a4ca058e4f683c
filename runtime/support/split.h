#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace heddle {

// The pieces between separators. A separator at the end, like a last newline, starts no empty piece.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    pieces.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), pieces.back().size() + 1));
  }
  return pieces;
}

}  // namespace heddle
