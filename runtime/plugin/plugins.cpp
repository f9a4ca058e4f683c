#include "runtime/plugin/plugins.h"

#include <map>
#include <mutex>

#include <dlfcn.h>

#include "runtime/plugin/builtins.h"
#include "runtime/support/checksum.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

struct LoadedOp {
  const heddle_op* op;
  std::string path;
};

std::mutex loaded_mutex;
std::map<std::string, LoadedOp> loaded_ops;

std::span<const heddle_op> open_library(const std::string& path) {
  const Location file = in_file(path);
  // This records the file for a depfile, and words a missing one as any other is.
  read_file(path);
  // A name with no slash would be looked for among the system's libraries.
  void* library = dlopen((path.find('/') == std::string::npos ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail_input(file, "cannot load the plugin: {}", dlerror());
  const auto get = reinterpret_cast<decltype(&heddle_get_plugin)>(dlsym(library, "heddle_get_plugin"));
  const heddle_plugin* plugin = get ? get() : nullptr;
  if (!plugin) fail_input(file, "the library is not a plugin: heddle_get_plugin {}", get ? "gave NULL" : "is missing");
  if (plugin->version != HEDDLE_PLUGIN_VERSION) {
    fail_input(file, "the plugin has version {}, and this Heddle loads version {}; build it again with this plugin.h",
               plugin->version, HEDDLE_PLUGIN_VERSION);
  }
  if (!plugin->ops || plugin->op_count == 0) fail_input(file, "the plugin has no ops");
  return {plugin->ops, plugin->op_count};
}

}  // namespace

std::span<const heddle_op> load_plugin(const std::string& path) {
  const std::span<const heddle_op> ops = open_library(path);
  const std::lock_guard lock(loaded_mutex);
  std::map<std::string, LoadedOp> all = loaded_ops;
  for (const heddle_op& op : ops) {
    if (!op.name || !op.definition || (!op.run && !op.ptx)) {
      fail_input(in_file(path), "op {} of the plugin needs a name, a definition, and `run` or `ptx`", &op - ops.data());
    }
    const LoadedOp& first = all.try_emplace(op.name, &op, path).first->second;
    if (first.op != &op) fail_input(in_file(path), "{} is already defined by {}", quote(op.name), quote(first.path));
  }
  loaded_ops = std::move(all);
  return ops;
}

uint64_t definition_checksum(const heddle_op& op) { return checksum(std::string_view(op.definition), 0); }

const heddle_op& find_host_function(const HostCall& call) {
  if (const heddle_op* own = find_builtin_function(call)) return *own;
  const std::lock_guard lock(loaded_mutex);
  const auto found = loaded_ops.find(call.op);
  if (found == loaded_ops.end() || !found->second.op->run) {
    fail_input("the program calls the host function of {}; load its plugin with --plugin", quote(call.op));
  }
  if (definition_checksum(*found->second.op) != call.definition) {
    fail_input("{} defines {} differently from when the program was compiled; compile it again",
               quote(found->second.path), quote(call.op));
  }
  return *found->second.op;
}

}  // namespace heddle
