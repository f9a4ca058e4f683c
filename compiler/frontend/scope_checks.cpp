#include "compiler/frontend/scope_checks.h"

#include <algorithm>
#include <set>

#include "runtime/support/text.h"

namespace heddle {
namespace {

void check_mesh(const Scopes& scopes, std::string_view name, const ScopeSettings& scope, const Location& use) {
  const size_t devices = scope.devices ? scope.devices->size() : 1;
  if (!scope.mesh || element_count(*scope.mesh) == devices) return;
  const auto declaration = scopes.locations.find(name);
  fail_input(declaration == scopes.locations.end() ? use : declaration->second,
             "the scope {} has {}, and its mesh {} needs {}", quote(name), plural(devices, "device"),
             to_string(*scope.mesh), element_count(*scope.mesh));
}

// An op's definition may hold Shards too. `seen` has those that were checked against this many axes.
void check_layouts(const Node& node, const Origin& origin, size_t axes,
                   std::set<std::pair<const Graph*, size_t>>& seen) {
  if (const auto* shard = node.as<Shard>(); shard && shard->layout.size() != axes) {
    fail_input(origin.location,
               "{}: expected a layout for each axis of the mesh of the scope {}, which has {}, found {}", origin.label,
               quote(origin.scope), axes, shard->layout.size());
  }
  const auto* call = node.as<Call>();
  if (!call || !seen.emplace(call->definition.get(), axes).second) return;
  for (const Node* part : call->definition->nodes()) check_layouts(*part, origin, axes, seen);
}

bool takes_gradients(const Node& node) {
  const auto* call = node.as<Call>();
  return node.awaits_gradients() && !(call && call->op->gradient_role == GradientRole::Marks);
}

// Constants are made wherever they are needed, and gradients flow the other way.
void check_flow(const Graph& graph, ResolvedScopes& scopes, std::optional<int64_t> ScopeSettings::* setting,
                std::string_view noun) {
  const auto number = [&](const Node* node) { return node ? scopes.of(node->origin.scope).*setting : std::nullopt; };
  std::vector<const Node*> latest(graph.node_limit());  // Among the node and all that it depends on.
  std::vector<bool> is_backward(graph.node_limit());
  for (const Node* node : graph.nodes()) {
    const Node*& last = latest[node->id];
    is_backward[node->id] = takes_gradients(*node);
    for (const Value* input : node->inputs) {
      if (!input->producer || input->is_const) continue;
      if (is_backward[input->producer->id]) is_backward[node->id] = true;
      if (number(latest[input->producer->id]) > number(last)) last = latest[input->producer->id];
    }
    if (is_backward[node->id] || !number(node)) continue;
    if (number(node) < number(last)) {
      fail_input(node->origin.location, "{0}: it is in {1} {2}, and depends on {3}, which is in the later {1} {4}",
                 node->origin.label, noun, *number(node), last->origin.label, *number(last));
    }
    last = node;
  }
}

// The outermost of a scope and its ancestors that is neither declared nor on the way to one that is. Else empty.
std::string_view first_undeclared(const Scopes& scopes, std::string_view scope) {
  for (size_t end = 0; end < scope.size();) {
    end = std::min(scope.find('/', end + 1), scope.size());
    const std::string path(scope.substr(0, end));
    const auto below = scopes.declared.lower_bound(path + '/');
    const bool leads_on = below != scopes.declared.end() && below->first.starts_with(path + '/');
    if (!scopes.declared.contains(path) && !leads_on) return scope.substr(0, end);
  }
  return {};
}

std::string without_digits(std::string_view name) {
  std::string rest(name);
  std::erase_if(rest, [](char c) { return c >= '0' && c <= '9'; });
  return rest;
}

}  // namespace

void check_scopes(const Graph& graph, const Scopes& scopes) {
  if (scopes.declared.empty()) return;
  for (const auto& [name, own] : scopes.declared) {
    // A mesh alone may be meant for the scopes below.
    if (const ScopeSettings scope = scopes.resolve(name); scope.devices) check_mesh(scopes, name, scope, {});
  }
  ResolvedScopes resolved(scopes);
  std::set<std::pair<const Graph*, size_t>> seen;
  for (const Node* node : graph.nodes()) {
    if (node->as<Constant>()) continue;
    const ScopeSettings& scope = resolved.of(node->origin.scope);
    check_mesh(scopes, node->origin.scope, scope, node->origin.location);
    if (scope.devices && scope.devices->size() > 1)
      check_layouts(*node, node->origin, scope.mesh ? scope.mesh->size() : 1, seen);
  }
  check_flow(graph, resolved, &ScopeSettings::stage, "stage");
  check_flow(graph, resolved, &ScopeSettings::phase, "phase");
}

std::vector<Note> doubt_scopes(const Document& document, const std::vector<std::string>& rules) {
  const Scopes& scopes = document.scopes;
  std::vector<Note> doubts;
  std::vector<std::string> names;
  for (const auto& [name, scope] : scopes.declared) {
    // A flag's pattern has matched, so it is no slip.
    const auto place = scopes.locations.find(name);
    if (place != scopes.locations.end()) names.push_back(name);
    for (const std::string& rule : scope.exclude_rules.value_or(std::vector<std::string>())) {
      if (std::ranges::count(rules, rule) > 0) continue;
      doubts.push_back({place == scopes.locations.end() ? Location() : place->second,
                        fmt::format("the scope {} excludes {}, and no rule has that name{}", quote(name), quote(rule),
                                    suggestion(rule, rules))});
    }
  }
  std::set<std::string_view> seen;
  for (const NodeSpec& node : document.nodes) {
    const std::string_view stray = first_undeclared(scopes, node.scope);
    if (stray.empty() || !seen.insert(stray).second) continue;
    // A scope needs no declaration: layer2 beside layer1 is no slip, and nor is a child of a declared one.
    std::vector<std::string> rivals = names;
    std::erase_if(rivals, [&](const std::string& name) {
      // In a long path, a name such as "key" is only a few letters from its neighbour "query".
      const auto last = [](std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); };
      return name.empty() || stray.starts_with(name + '/') || without_digits(name) == without_digits(stray) ||
             (parent_scope(name) == parent_scope(stray) && suggestion(last(stray), {last(name)}).empty());
    });
    const std::string hint = suggestion(stray, rivals);
    if (!hint.empty())
      doubts.push_back({node.location, fmt::format("the scope {} is not declared{}", quote(stray), hint)});
  }
  return doubts;
}

}  // namespace heddle
