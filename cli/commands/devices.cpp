#include "cli/commands.h"
#include "cli/terminal.h"
#include "runtime/session.h"

namespace heddle::cli {

Outcome devices_command(const Options&) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, description, usable] : list_devices()) {
    rows.push_back({name, usable ? description : "unavailable: " + description});
  }
  print(table(rows, "ll"));
  return Outcome::Success;
}

}  // namespace heddle::cli
