#include "cli/help.h"

#include "runtime/support/files.h"

namespace heddle::cli {

Outcome help_command(const Options& options) {
  const std::string text = options.man                ? manual_page()
                           : options.bash             ? bash_completion()
                           : options.operands.empty() ? overview_text()
                                                      : help_text(command_named(options.operands[0]));
  write_file(options.output.empty() ? "-" : options.output, text);
  return Outcome::Success;
}

}  // namespace heddle::cli
