#include "tests/passes/short_graph.h"

#include <map>
#include <regex>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle::testing {
namespace {

// Puts quotes around bare words, spells out ranges of names such as `y0..31`, and turns `=` into `:`.
std::string as_json(const std::string& text) {
  static const std::regex token(R"re("[^"]*"|\d[\w.]*|true\b|false\b|null\b|([a-z]+)0\.\.(\d+)|([A-Za-z_][\w.]*)|.)re");
  std::string json;
  for (auto match = std::sregex_iterator(text.begin(), text.end(), token); match != std::sregex_iterator(); ++match) {
    if ((*match)[1].matched) {
      for (int i = 0; i <= std::stoi(match->str(2)); ++i)
        json += fmt::format(R"({}"{}{}")", i > 0 ? "," : "", match->str(1), i);
    } else {
      json += (*match)[3].matched ? '"' + match->str() + '"' : match->str() == "=" ? ":" : match->str();
    }
  }
  return json;
}

}  // namespace

std::string graph_file_of(const std::vector<std::string>& lines) {
  std::map<std::string, std::vector<std::string>> items;  // By the key of the graph file.
  for (const std::string& line : lines) {
    std::smatch m;
    const auto is = [&](const char* pattern) { return std::regex_match(line, m, std::regex(pattern)); };
    if (is(R"(input (\w+) (\S+))")) {
      items["inputs"].push_back(fmt::format(R"("{}": "{}")", m.str(1), m.str(2)));
    } else if (is(R"(dim (\w+) (\S+))")) {
      items["dims"].push_back(fmt::format(R"("{}": "{}")", m.str(1), m.str(2)));
    } else if (is(R"((constant|variable) (\w+) (\S+) = (.+?)(?: then (\w+))?)")) {
      const std::string update = m[5].matched ? fmt::format(R"(, "update": "{}")", m.str(5)) : "";
      items[m.str(1) + "s"].push_back(
          fmt::format(R"("{}": {{"type": "{}", "values": {}{}}})", m.str(2), m.str(3), m.str(4), update));
    } else if (is(R"(scope (\w+) (.+))")) {
      items["scopes"].push_back(fmt::format(R"("{}": {{{}}})", m.str(1), as_json(m.str(2))));
    } else if (is(R"(output (.+))")) {
      items["outputs"].push_back(as_json(m.str(1)));
    } else if (is(R"((.+?) = ([\w.]+)\(([^;]*)(?:; (.*))?\)(?: in (\w+))?)")) {
      items["nodes"].push_back(
          fmt::format(R"({{"op": "{}", "inputs": [{}], "attrs": {{{}}}, "outputs": [{}], "scope": "{}"}})", m.str(2),
                      as_json(m.str(3)), as_json(m.str(4)), as_json(m.str(1)), m.str(5)));
    } else {
      fail_input("can't read the line {}", quote(line));
    }
  }
  const auto entry = [](const auto& item) {
    const auto& [key, parts] = item;
    const bool is_list = key == "nodes" || key == "outputs";
    return fmt::format(R"("{}": {}{}{})", key, is_list ? '[' : '{', join(parts, ", "), is_list ? ']' : '}');
  };
  return "{" + join(items, ", ", entry) + "}";
}

}  // namespace heddle::testing
