#include "runtime/support/escape.h"

#include <fmt/core.h>

#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

// The length of the well-formed UTF-8 character that the text starts with, or 0.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  char32_t code = lead & (0x7F >> length);
  for (const unsigned char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  constexpr char32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  return code < kLeast[length] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0 : length;
}

template <class Spell>
std::string respell(std::string_view text, Spell spell) {
  std::string result;
  while (!text.empty()) {
    const size_t length = character_length(text);
    result += spell(length == 0 ? kReplacement : text.substr(0, length));
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

bool is_control(std::string_view character) { return static_cast<unsigned char>(character[0]) < ' '; }

}  // namespace

std::string json_string(std::string_view text) {
  const auto spell = [](std::string_view character) -> std::string {
    if (character == "\"" || character == "\\") return {'\\', character[0]};
    if (character == "\n") return "\\n";
    return is_control(character) ? fmt::format("\\u{:04x}", static_cast<int>(character[0])) : std::string(character);
  };
  return '"' + respell(text, spell) + '"';
}

std::string xml_text(std::string_view text) {
  return respell(text, [](std::string_view character) -> std::string_view {
    if (character == "&") return "&amp;";
    if (character == "<") return "&lt;";
    if (character == ">") return "&gt;";
    if (character == "\"") return "&quot;";
    if (character == "\n" || character == "\t") return character;
    const bool is_forbidden = is_control(character) || character == "\xEF\xBF\xBE" || character == "\xEF\xBF\xBF";
    return is_forbidden ? kReplacement : character;
  });
}

std::string printable(std::string_view text) {
  const std::string quoted = quote(text);
  return quoted.substr(1, quoted.size() - 2);
}

std::string percent_encoded(std::string_view name) {
  std::string text;
  for (const char c : name) {
    const bool is_letter = (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z');
    const bool is_plain = is_letter || (c >= '0' && c <= '9') || c == '.' || c == '_' || c == '-';
    text += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return text;
}

}  // namespace heddle
