// Writes a graph as JSON that a person can read and diff: one node a line, with small constants beside their uses.
#pragma once

#include <string>
#include <vector>

#include "compiler/document/document.h"

namespace heddle {

struct GraphFile {
  std::string text;
  std::vector<NamedTensor> weights;  // What the text expects to find in its .safetensors file.
};

// It leaves out the rules, the scopes' settings, and the ops that did not come inside a model.
// `weights_file` and `includes` are spelled relative to the graph's own file. The constants in `named` keep their
// names, however small.
GraphFile write_document(const Document& document, const std::string& weights_file,
                         const std::vector<std::string>& includes = {}, const std::vector<std::string>& named = {});

}  // namespace heddle
