// Decides whether nodes that have a pattern's structure may be replaced.
#pragma once

#include "compiler/ir/scopes.h"
#include "passes/rewrite/depths.h"
#include "passes/rewrite/match.h"

namespace heddle::rewrite {

class Judge {
 public:
  Judge(Builder& builder, const Registry& registry, const Scopes& scopes, Depths& depths)
      : builder_(builder), registry_(registry), scopes_(scopes), depths_(depths), settings_(scopes) {}

  // A partial match is judged by the nodes and conditions that it has bound so far.
  bool may_accept(const Match& match, Trace& trace);
  bool accepts(const Match& match, Trace& trace);

 private:
  bool is_spelled_right(const Match& match, Trace& trace);
  bool meets_conditions(const Match& match, Trace& trace);
  bool is_allowed_by_scopes(const Match& match, Trace& trace);
  bool is_acyclic(const Match& match, Trace& trace);
  bool suits_every_size(const Match& match, Trace& trace);
  const ScopeSettings& settings_of(const Node& node) { return settings_.of(node.origin.scope); }

  Builder& builder_;
  const Registry& registry_;
  const Scopes& scopes_;
  Depths& depths_;
  ResolvedScopes settings_;
};

}  // namespace heddle::rewrite
