#include "passes/rewrite/rules.h"
#include "runtime/support/text.h"

namespace heddle {

std::string to_string(const RuleRemark& remark) {
  const std::string place = remark.location ? to_string(remark.location) + ": " : "";
  return fmt::format("{}rule {} {}\n", place, quote(remark.rule), remark.text);
}

}  // namespace heddle
