#include <numeric>
#include <set>

#include "compiler/frontend/json/sections.h"
#include "runtime/program/parts.h"
#include "runtime/support/decode.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle::json {
namespace {

// Each is a copy of the scope's nodes.
constexpr int64_t kMaxMicroBatches = 256;
constexpr int64_t kMaxOrdinal = int64_t{1} << 31;

int64_t read_integer(const Json& json, int64_t least, int64_t most) {
  const std::string what = fmt::format("an integer from {} to {}", least, most);
  const int64_t number = json.integer(what);
  if (number < least || number > most) json.fail_expected(what);
  return number;
}

std::vector<int32_t> read_devices(const Json& json) {
  const std::string what = fmt::format("'cpu', 'gpu:N' or 'gpu:FIRST-LAST', with numbers below {}", kMaxDevices);
  const std::string_view text = json.text(what);
  if (text == "cpu") return {kHostDevice};
  const auto number = [&](std::string_view digits) {
    const int32_t value = to_number<int32_t>(digits).value_or(-1);
    if (value < 0 || value >= kMaxDevices) json.fail_expected(what);
    return value;
  };
  if (!text.starts_with("gpu:")) json.fail_expected(what);
  const std::string_view range = text.substr(text.find(':') + 1);
  const size_t dash = range.find('-');
  const int32_t first = number(range.substr(0, dash));
  const int32_t last = dash == std::string_view::npos ? first : number(range.substr(dash + 1));
  if (last < first) json.fail_expected(what);
  std::vector<int32_t> devices(last - first + 1);
  std::iota(devices.begin(), devices.end(), first);
  return devices;
}

Shape read_mesh(const Json& json) {
  constexpr size_t kMostAxes = 6;
  const std::string what = fmt::format("a list of 1 to {} lengths", kMostAxes);
  Shape mesh;
  for (const Json& length : json.array(what)) mesh.push_back(read_integer(length, 1, kMaxDevices));
  if (mesh.empty() || mesh.size() > kMostAxes) json.fail_expected(what);
  return mesh;
}

}  // namespace

ScopeSettings read_settings(const Json& json) {
  json.check_keys("a scope",
                  {"precision", "exclude_rules", "devices", "mesh", "micro_batches", "stage", "phase", "recompute"});
  ScopeSettings settings;
  if (const Json* value = json.find("precision")) {
    const std::string& name = value->text("a precision");
    settings.precision = located(value->location, [&] { return parse_precision(name); });
  }
  if (const Json* value = json.find("exclude_rules")) {
    std::set<std::string> names;
    for (const Json& name : value->array("a list of rules' names")) names.insert(read_name(name).name);
    settings.exclude_rules.emplace(names.begin(), names.end());
  }
  if (const Json* value = json.find("devices")) settings.devices = read_devices(*value);
  if (const Json* value = json.find("mesh")) settings.mesh = read_mesh(*value);
  if (const Json* value = json.find("micro_batches"))
    settings.micro_batches = read_integer(*value, 1, kMaxMicroBatches);
  if (const Json* value = json.find("stage")) settings.stage = read_integer(*value, -kMaxOrdinal, kMaxOrdinal);
  if (const Json* value = json.find("phase")) settings.phase = read_integer(*value, -kMaxOrdinal, kMaxOrdinal);
  if (const Json* value = json.find("recompute")) settings.recompute = value->boolean();
  return settings;
}

void read_scope(const Json::Member& scope, Scopes& scopes) {
  const ScopeSettings more =
      with_prefix(fmt::format("the scope {}: ", quote(scope.key)), [&] { return read_settings(scope.value); });
  scopes.declared[scope.key].pair_with(more, [](auto& own, const auto& other) { own = own ? own : other; });
  scopes.locations.emplace(scope.key, scope.location);
}

}  // namespace heddle::json
