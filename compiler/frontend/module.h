// From a document to a typed graph.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/document/document.h"
#include "compiler/ops/registry.h"

namespace heddle {

// Parses a JSON or ONNX file, or standard input if the path is "-", and adds the ops, rules and scopes of `includes`.
// The nodes of ops that are graph files are replaced by those files' nodes.
Document read_document(const Bytes& bytes, const std::string& path, const std::vector<std::string>& includes);

struct Bindings {
  // A range of one value fixes a dim. These win over the graph file's own.
  std::map<std::string, SizeRange> dims;
  // Tensors that the run will be given. They must have the inputs' types, and they bind the named dims that have no
  // range. Shapes may depend on the contents of one whose type is fixed.
  std::vector<NamedTensor> inputs;
  // Inputs that become constants.
  std::vector<NamedTensor> constants;
  // One step's tensor for each input that changes from step to step. They only bind named dims, and their contents
  // are never taken as known.
  std::vector<NamedTensor> streamed;
  // By a value's name: the most that a length of it may be, where that depends on data and nothing else limits it. A
  // name that no node asks for is an InputError.
  std::map<std::string, int64_t> bounds;
  std::optional<int64_t> default_bound;  // For the values that `bounds` lacks.
  // The values with these names become outputs too. A `*` stands for any text in the names of the nodes' tensors.
  std::vector<std::string> dumps;
  bool keeps_transcript = false;  // See transcript.h.
};

struct Module {
  Registry registry;
  std::vector<std::shared_ptr<const RuleSpec>> rules;
  Scopes scopes;
  Graph graph;  // As written: Calls and Constants.
  // For Builder::bound_of, where a rule adds nodes to the graph.
  std::function<std::optional<int64_t>(const std::string& value)> bound_of;
};

// `registry` is the built-in ops and any from plugins.
Module build_module(const Document& document, const Bindings& bindings = {}, Registry registry = Registry::builtins());

}  // namespace heddle
