#include "cli/driver/tuning_file.h"

#include <cstdlib>
#include <set>

#include <nlohmann/json.hpp>

#include "codegen/kernels/kernel_set.h"
#include "codegen/selector/selector.h"
#include "compiler/frontend/json/json.h"
#include "runtime/support/escape.h"
#include "runtime/support/files.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr int64_t kVersion = 1;

TunedKernel read_entry(const Json& json) {
  constexpr std::string_view kWhat = "a tuned kernel";
  json.check_keys(kWhat, {"target", "key", "config", "kernel", "sizes", "usual", "ms"});
  TunedKernel entry{.target = json.at("target", kWhat).text("a target"),
                    .key = json.at("key", kWhat).text("a kernel's key"),
                    .config = json.at("config", kWhat).text("a config's name"),
                    .location = json.location};
  const Json* name = json.find("kernel");
  entry.name = name ? name->text("a kernel's name") : entry.key;
  if (const Json* sizes = json.find("sizes")) entry.sizes = sizes->text("a kernel's sizes");
  if (const Json* usual = json.find("usual")) entry.usual = usual->text("a config's name");
  const Json* times = json.find("ms");
  for (const Json::Member& time : times ? times->object("times by config") : Json::Object()) {
    const auto* number = time.value.as<Scalar>();
    if (!number) time.value.fail_expected("a number of milliseconds");
    entry.milliseconds.emplace_back(time.key, number->as_float());
  }
  return entry;
}

nlohmann::ordered_json entry_json(const TunedKernel& entry) {
  nlohmann::ordered_json json = {
      {"target", entry.target}, {"key", entry.key}, {"config", entry.config}, {"kernel", entry.name}};
  // An entry that is kept from an older file may lack these.
  if (!entry.sizes.empty()) json["sizes"] = entry.sizes;
  if (!entry.usual.empty()) json["usual"] = entry.usual;
  for (const auto& [config, time] : entry.milliseconds)
    json["ms"][config] = std::strtod(fmt::format("{:.4g}", time).c_str(), nullptr);
  return json;
}

}  // namespace

Tuning read_tuning(const std::string& path) {
  const Json json = parse_json(decode_source(path, read_file(path).text()));
  const Json* version = json.as<Json::Object>() ? json.find("heddle_tuning") : nullptr;
  if (!version) fail_input(in_file(path), "not a tuning file; 'heddle bench --tune' makes one");
  if (const int64_t found = version->integer("a version"); found != kVersion) {
    fail_input(version->location, "the tuning file has version {}, and this Heddle reads version {}; tune again", found,
               kVersion);
  }
  json.check_keys("a tuning file", {"heddle_tuning", "kernels"});
  Tuning tuning;
  std::set<std::pair<std::string, std::string>> seen;
  for (const Json& item : json.at("kernels", "a tuning file").array("a list of kernels")) {
    const TunedKernel& entry = tuning.emplace_back(read_entry(item));
    if (seen.emplace(entry.target, entry.key).second) continue;
    fail_input(item.location, "the kernel {} is tuned twice for {}", quote(entry.key), quote(entry.target));
  }
  return tuning;
}

std::string tuning_text(const Tuning& tuning) {
  nlohmann::ordered_json json = {{"heddle_tuning", kVersion}, {"kernels", nlohmann::ordered_json::array()}};
  for (const TunedKernel& entry : tuning) json["kernels"].push_back(entry_json(entry));
  return json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

std::string tuning_target(const Target& target) { return target.is_gpu() ? target.name : std::string(target.cpu.name); }

std::map<std::string, std::string> tuned_configs(const Tuning& tuning, const Graph& graph,
                                                 const CompileRequest& request) {
  const Target& target = request.target;
  const auto warn = request.on_warning ? request.on_warning : [](const Note&) {};
  if (!graph.parts.empty()) fail_input("--tuning takes a graph that runs on one device");
  const std::string own = tuning_target(target);
  std::map<std::string, const Kernel*> kernels;
  const KernelSet set = collect_kernels(graph, target);
  for (const NamedKernel& kernel : set.kernels) kernels[key_of(kernel)] = kernel.kernel;

  std::map<std::string, std::string> configs;
  std::set<std::string> targets;
  for (const TunedKernel& entry : tuning) {
    targets.insert(entry.target);
    if (entry.target != own) continue;
    const auto found = kernels.find(entry.key);
    if (found == kernels.end()) {
      warn({entry.location, fmt::format("the graph no longer has the kernel {}; tune again", quote(entry.name))});
    } else if (config_of(*found->second, target, entry.config) != entry.config) {
      warn({entry.location,
            fmt::format("{} is not a config for the kernel {}; tune again", quote(entry.config), quote(entry.name))});
    } else {
      configs[entry.key] = entry.config;
    }
  }
  if (!targets.empty() && !targets.contains(own)) {
    warn({in_file(request.tuning),
          fmt::format("nothing here is tuned for {}, only for {}", own, join(targets, ", ", printable))});
  }
  return configs;
}

}  // namespace heddle
