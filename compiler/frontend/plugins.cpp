#include "compiler/frontend/plugins.h"

#include "compiler/frontend/json/sections.h"
#include "compiler/ops/custom/custom_ops.h"
#include "runtime/plugin/plugins.h"

namespace heddle {

Registry registry_with_plugins(const std::vector<std::string>& paths) {
  std::vector<std::shared_ptr<const OpSpec>> specs;
  for (const std::string& path : paths) {
    for (const heddle_op& op : load_plugin(path)) {
      json::File file{.path = fmt::format("{}({})", path, op.name)};
      const Json definition = parse_json(decode_source(file.path, op.definition));
      specs.push_back(
          std::make_shared<const OpSpec>(json::read_op({op.name, definition.location, definition}, file, &op)));
    }
  }
  Registry registry = Registry::builtins();
  add_custom_ops(registry, specs);
  return registry;
}

}  // namespace heddle
