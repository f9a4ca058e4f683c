#include "cli/commands/commands.h"
#include "cli/terminal/terminal.h"
#include "runtime/device/device.h"

namespace heddle::cli {
namespace {

Outcome do_devices(const Operands&) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, description, usable] : list_devices()) {
    rows.push_back({name, usable ? description : "unavailable: " + description});
  }
  print(table(rows, "ll"));
  return Outcome::Success;
}

}  // namespace

Action devices_command() { return {{}, do_devices}; }

}  // namespace heddle::cli
