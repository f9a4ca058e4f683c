// --weights: tensors that take the places of a graph's constants.

#pragma once

#include <string>
#include <vector>

#include "compiler/document/document.h"

namespace heddle::cli {

// Later files win. A file may hold other tensors too, as a saved state does, but it must replace some constant, and
// each by a tensor of the same type.
void replace_weights(Document& document, const std::vector<std::string>& paths);

}  // namespace heddle::cli
