// Does to the plain nodes what rules did to the typed graph.
//
// A firing's nodes are added, and whoever read an old result reads the new one. The old nodes go when the model is
// tidied. What the rule engine only folded or merged on its way is left as it was written.
#pragma once

#include <vector>

#include "compiler/exporting/transcriber.h"

namespace heddle::exporting {

// Gives a warning for each firing that has no place in the graph as it was written, and so is left out.
std::vector<Note> replay_rewrites(Model& model, Transcriber& transcriber, const Graph& typed);

}  // namespace heddle::exporting
