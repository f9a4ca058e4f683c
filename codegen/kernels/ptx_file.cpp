#include "codegen/kernels/ptx_file.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include <fmt/core.h>

#include "runtime/cuda/architectures.h"

namespace heddle {
namespace {

// A directive, a declaration or a function, with the comments before it.
struct Item {
  std::string text;
  std::string head;  // Its code outside braces. Bodies differ in their labels' numbers.
};

bool is_header_line(std::string_view code) {
  return code.starts_with(".version") || code.starts_with(".target") || code.starts_with(".address_size");
}

// ".version 8.4". These sort as their versions do.
std::string_view version_line(std::string_view module) {
  const std::string_view rest = module.substr(std::min(module.find(".version"), module.size()));
  return rest.substr(0, rest.find('\n'));
}

Item take_item(std::string_view& rest) {
  Item item;
  for (int depth = 0; !rest.empty();) {
    const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(line.size());
    item.text += line;
    std::string_view code = line.substr(0, line.find("//"));
    code = code.substr(0, code.find_last_not_of(" \t\n") + 1);
    if (depth == 0) item.head += code;
    depth += static_cast<int>(std::ranges::count(code, '{') - std::ranges::count(code, '}'));
    if (depth == 0 && (code.ends_with(';') || code.ends_with('}') || is_header_line(code))) break;
  }
  return item;
}

}  // namespace

std::string join_ptx_modules(const std::vector<std::string>& modules, const Target& target) {
  if (modules.empty()) {
    const int version = target.gpu->ptx_version;
    return fmt::format(".version {}.{}\n.target {}\n.address_size 64\n", version / 10, version % 10, target.name);
  }
  // Some kernels need a later version than their target does, and a file has only one.
  const std::string_view latest = version_line(*std::ranges::max_element(modules, {}, version_line));
  std::string file;
  std::unordered_set<std::string> seen;
  for (std::string_view rest : modules) {
    while (!rest.empty()) {
      Item item = take_item(rest);
      if (item.head.starts_with(".version")) {
        item.text.replace(item.text.find(".version"), item.head.size(), latest);
        item.head = latest;
      }
      if (item.head.empty() || seen.insert(item.head).second) file += item.text;
    }
  }
  return file;
}

}  // namespace heddle
