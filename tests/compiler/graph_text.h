// Graph files as strings, and their results and errors as strings to compare.
#pragma once

#include <functional>
#include <string>

#include "compiler/frontend/module.h"
#include "tests/support/spelled.h"

namespace heddle::testing {

// The outputs of a graph that has no inputs but those bound, joined by "; ".
std::string results_of(const Document& document, const Bindings& bindings = {});

// What `action` returns, or its error and each note as "MESSAGE @WORD", joined by " | ". The word is the one that the
// error points to.
std::string outcome(const std::function<std::string()>& action);
std::string outcome_of(const std::string& graph, const Bindings& bindings = {});

// {"type": TYPE, "values": VALUES}
std::string tensor(const std::string& type, const std::string& values);

}  // namespace heddle::testing
