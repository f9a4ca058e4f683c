#include "compiler/frontend/json/printer.h"

#include <algorithm>
#include <cmath>
#include <span>

#include <fmt/core.h>

#include "runtime/support/escape.h"
#include "runtime/support/text.h"

namespace heddle::json {
namespace {

// The file and its sections take a line for each item, and so do ops, rules and lists of nodes or statements.
bool takes_lines(const Json& json, const std::vector<std::string_view>& keys) {
  if (const auto* list = json.as<Json::Array>()) {
    const auto is_node = [](const Json& item) {
      return item.as<Json::Object>() && (item.find("op") || item.find("match"));
    };
    return keys.back() == "compute" || keys.back() == "ptx" || std::ranges::any_of(*list, is_node);
  }
  return keys.size() < 2 || (keys.size() == 2 && (keys[0] == "ops" || keys[0] == "rules"));
}

// Among operands, "inf" would be a name.
std::string bare_text(Scalar number) {
  if (!is_float(number.dtype()) || std::isfinite(number.as_float())) return to_string(number);
  return std::isnan(number.as_float()) ? "NaN" : number.as_float() > 0 ? "Infinity" : "-Infinity";
}

// `keys` lead to the value from the top of the file, with "" for an entry of a list.
std::string json_text(const Json& json, std::vector<std::string_view> keys, const std::string& indent) {
  if (json.is_null()) return "null";
  if (const auto* text = json.as<std::string>()) return json_string(*text);
  if (const auto* number = json.as<Scalar>()) return bare_text(*number);
  const bool is_tall = takes_lines(json, keys);
  const std::string inner = is_tall ? indent + "  " : indent;
  std::vector<std::string> items;
  keys.emplace_back();
  const auto* list = json.as<Json::Array>();
  for (const Json& item : list ? std::span(*list) : std::span<const Json>())
    items.push_back(json_text(item, keys, inner));
  for (const auto& [key, location, value] :
       list ? std::span<const Json::Member>() : std::span(*json.as<Json::Object>())) {
    keys.back() = key;
    items.push_back(member(key, json_text(value, keys, inner)));
  }
  const std::string_view brackets = list ? "[]" : "{}";
  return is_tall ? block(items, brackets, indent) : brackets[0] + join(items, ", ") + brackets[1];
}

}  // namespace

std::string block(const std::vector<std::string>& items, std::string_view brackets, const std::string& indent) {
  if (items.empty()) return std::string(brackets);
  return fmt::format("{0}\n{1}  {2}\n{1}{3}", brackets[0], indent, join(items, ",\n  " + indent), brackets[1]);
}

std::string member(std::string_view key, std::string_view value) {
  return fmt::format("{}: {}", json_string(key), value);
}

std::string op_text(const Json& op) { return json_text(op, {"ops", ""}, "    "); }

std::string value_text(const Json& value) { return json_text(value, {"", "", ""}, ""); }

std::string graph_text(const Json& graph) { return json_text(graph, {}, "") + "\n"; }

}  // namespace heddle::json
