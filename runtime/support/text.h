// Small pieces of messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace heddle {

// "; did you mean 'Softmax'?" if a candidate is close to the word, else "".
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

bool same_ignoring_case(std::string_view a, std::string_view b);

// A user's name in single quotes, with control characters escaped.
std::string quote(std::string_view name);

// "1 input", "2 inputs".
std::string plural(size_t count, std::string_view noun);

template <class Range, class Show>
std::string join(const Range& range, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : range) {
    if (!first) text += separator;
    text += show(item);
    first = false;
  }
  return text;
}

inline std::string join(const std::vector<std::string>& items, std::string_view separator) {
  return join(items, separator, [](const std::string& item) { return item; });
}

}  // namespace heddle
