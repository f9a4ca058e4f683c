// Writes a model in ONNX's protobuf format.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/exporting/model.h"

namespace heddle::exporting {

// What a model says beside its nodes.
struct ModelFacts {
  std::string name, doc;
  std::map<std::string, std::string> metadata;
  std::vector<DeclaredType> inputs, outputs;  // Parallel to the main graph's. A dim named "" has no name.
  std::string data_file;                      // As the model would name it.
};

// Each file is in pieces, so that weights go from where they lie to the disk.
struct ModelFiles {
  std::vector<Bytes> model;
  std::vector<Bytes> data;  // Empty unless the model would pass protobuf's limit of 2 GB.
  uint64_t nodes_hash = 0;  // Of the nodes, the functions, and the constants that no file named.
};

// It must be tidy, and have its opset settled.
ModelFiles write_model(Model& model, const ModelFacts& facts);

}  // namespace heddle::exporting
