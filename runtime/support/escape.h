// Users' text inside other formats, where it must stay text.
#pragma once

#include <string>
#include <string_view>

namespace heddle {

// A JSON string, with its quotes. Here and below, a byte that is not part of a UTF-8 character becomes U+FFFD.
std::string json_string(std::string_view text);

// For XML's text and attributes, and so for Graphviz's HTML labels. Characters that XML forbids become U+FFFD too.
std::string xml_text(std::string_view text);

// For a terminal: control characters as \xNN.
std::string printable(std::string_view text);

// Every byte outside A-Za-z0-9._- as %XX, so that a name can be part of a file's.
std::string percent_encoded(std::string_view name);

}  // namespace heddle
