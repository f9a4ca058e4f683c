#include "compiler/frontend/unknown_ops.h"

#include <map>

#include "runtime/support/text.h"

namespace heddle {
namespace {

struct Unknown {
  std::map<std::string, size_t> uses;
  Location first;
};

void gather(std::span<const NodeSpec> nodes, const Registry& registry, Unknown& unknown) {
  for (const NodeSpec& node : nodes) {
    if (!registry.find(node.op)) {
      if (unknown.uses.empty()) unknown.first = node.location;
      ++unknown.uses[node.op];
    }
    for (const AttributeSpec& attribute : node.attributes) {
      const auto* graph = std::get_if<std::shared_ptr<const GraphSpec>>(&attribute.value);
      if (graph) gather((*graph)->nodes, registry, unknown);
    }
  }
}

}  // namespace

void refuse_unknown_ops(std::span<const NodeSpec> nodes, const Registry& registry) {
  Unknown unknown;
  gather(nodes, registry, unknown);
  const bool is_text = unknown.first && !unknown.first.source->text.empty();
  if (unknown.uses.size() <= (is_text ? 1 : 0)) return;

  std::vector<std::string> known;
  for (const auto& [name, op] : registry.all()) known.push_back(name);
  const std::string list = join(unknown.uses, ", ", [&](const auto& entry) {
    const auto& [name, count] = entry;
    return fmt::format("{} ({}{})", quote(name), plural(count, "node"), is_text ? suggestion(name, known) : "");
  });
  fail_input(unknown.first, "{}: {}; a file given to --include can define {}",
             plural(unknown.uses.size(), "unsupported op"), list, unknown.uses.size() == 1 ? "it" : "them");
}

}  // namespace heddle
