// From a graph to an ONNX model.
//
// The model has the document's own nodes, and not the typed graph's, because typing folds shapes, chooses branches and
// unrolls loops for the sizes that it was given. The typed graph supplies what the document lacks: the dtypes of
// literals, the values of `$` expressions, the outputs' types, and what the rules did.
//
//   transcriber.h -> rewrites.h -> tidy.h -> opsets.h -> writer.h
#pragma once

#include <string>
#include <vector>

#include "compiler/exporting/writer.h"
#include "compiler/ir/graph.h"
#include "compiler/ops/registry.h"

namespace heddle {

struct ExportedModel {
  exporting::ModelFiles files;
  // The ops that only Heddle can run, and how many nodes each has.
  std::map<std::string, size_t> custom_ops;
  std::vector<Note> warnings;
  bool rests_on_sizes = false;  // With other ranges for the dims, it might have had other nodes.
};

// The document must have no variables. `typed` is its graph, with a transcript and after the rules. If that is null,
// the document must declare its outputs' types. What ONNX can't express is an InputError that names it.
ExportedModel export_model(const Document& document, const Registry& registry, const Graph* typed,
                           const std::string& data_file);

}  // namespace heddle
