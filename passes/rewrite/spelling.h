// Whether a node has the constants and attributes that its pattern asks for. Where they differ as written, the node is
// made again as the pattern spells it, and the two definitions are compared. That one test resolves negative axes,
// ignores attributes that have no effect, and knows nothing of any op.
#pragma once

#include <optional>
#include <string>

#include "passes/rewrite/match.h"

namespace heddle::rewrite {

// Nothing if the node at `position` fits. Else what differs, in words only if `in_words`.
std::optional<std::string> find_misspelling(const Match& match, size_t position, Builder& builder, bool in_words);

// What an attribute of an older opset would hold, now that it is this constant operand.
Datum attribute_of(Value* operand, Builder& builder);

}  // namespace heddle::rewrite
