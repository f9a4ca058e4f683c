// Graphs and rules in a short notation, which is turned into JSON and read as a user's file is.
//
//   a, b = Split(x, [1, 2]) {axis: -1} @scope; y = Add(a, 0.5)
#pragma once

#include <string>
#include <vector>

#include "passes/rewrite/rules.h"

namespace heddle::testing {

struct RuleText {
  std::string match, replace;
  std::vector<std::string> where;
  std::string name = "r";
  std::string extra;  // More of its JSON members.
};

struct Scene {
  std::string nodes;
  std::vector<RuleText> rules;
  std::string inputs = "x: 'f32[2,3]', w: 'f32[2,3]'";
  std::string outputs = "y";
  std::string extra;  // More of the file's JSON members.
};

std::string to_json(const Scene& scene);
Module module_of(const Scene& scene);

// The graph's nodes in the same notation, without attributes at their defaults, and the outputs that are other values.
std::string listing(const Graph& graph);
// The listing after the rules, or "error: " and the message.
std::string rewritten(const Scene& scene, const RuleOptions& options = {});
// What is said of the rule 'r', a remark a line.
std::string explained(const Scene& scene, RuleOptions options = {});

}  // namespace heddle::testing
