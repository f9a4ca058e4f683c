// Turns a graph file into one that trains. It edits the JSON, so what the user wrote stays as it was spelled.
#pragma once

#include "cli/options.h"
#include "cli/training/weights.h"
#include "compiler/frontend/json.h"

namespace heddle::cli {

struct Optimizer {
  std::string op;
  std::vector<std::string> moments;  // What it keeps for each weight.
  bool counts_steps = false;
  double rate = 0;
  Json::Object attributes;
};

// Throws an InputError for a flag that is another optimizer's, or out of range.
Optimizer chosen_optimizer(const Options& options);

// `graph` is the file that `document` was read from.
void add_training(Json& graph, const Document& document, const std::string& loss, const std::vector<Weight>& weights,
                  const Optimizer& optimizer);
// Respells the paths in a file that moves from one folder to another.
void move_paths(Json& graph, const std::string& from, const std::string& to);
void add_includes(Json& graph, const std::vector<std::string>& paths);

}  // namespace heddle::cli
