#pragma once

#include "passes/rewrite/pattern.h"

namespace heddle::rewrite {

// Checks the names in `replace`, and fills in the rule's results and what each is made from.
void find_results(Rule& rule, const Registry& registry);

}  // namespace heddle::rewrite
