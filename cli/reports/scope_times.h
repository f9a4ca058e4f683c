// A profile's time, added up by scope.
#pragma once

#include <map>
#include <string>

namespace heddle::cli {

// In milliseconds. A scope's time includes that of those inside it, so the root, "", has the whole step's.
using ScopeTimes = std::map<std::string, double>;

void add_time(ScopeTimes& times, std::string_view scope, double milliseconds);

// A tree, with the slowest first. Numbered neighbours share a row, as "layer.*", and scopes that take next to no time
// are left out. It is empty if there is only the root.
std::string scope_table(const ScopeTimes& times);

}  // namespace heddle::cli
