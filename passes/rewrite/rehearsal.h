// In a ranged graph, a rule must leave a program that takes every input that it took before. So the replacement is
// first built aside, in a graph of its own, to see what it would ask of the sizes. The rule doesn't fire if the
// replacement adds a requirement, measures more lengths than the match, or can be built only once the sizes are fixed.
#pragma once

#include <optional>
#include <string>

#include "passes/rewrite/match.h"

namespace heddle::rewrite {

// Why the rule must not fire, or nothing. A replacement that is wrong at fixed sizes too is let through, for
// build_replacement to report. A match that has no sizes is not rehearsed.
std::optional<std::string> rehearse(const Match& match, Builder& builder, const Registry& registry);

}  // namespace heddle::rewrite
