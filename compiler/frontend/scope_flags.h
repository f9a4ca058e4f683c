// The flag --scope 'PATTERN:KEY=VALUE', which gives a setting to the scopes that match.
//
// A `*` stands for any text. A scope's path may be matched with a slash at either end, so '*/layer.5/*' finds the scope
// "layer.5" wherever it is, and all that is inside it.
#pragma once

#include <string>

#include "compiler/document/document.h"

namespace heddle {

// It wins over the files' settings. A pattern that matches no scope is an InputError.
void apply_scope_flag(Document& document, const std::string& flag);

bool matches_a_scope(const Document& document, const std::string& flag);

}  // namespace heddle
