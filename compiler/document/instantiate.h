// Adds nodes, as a file wrote them, to a typed graph. They may come in any order; a cycle is an InputError that names
// its values.
#pragma once

#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "compiler/builder/builder.h"
#include "compiler/document/document.h"
#include "compiler/expr/evaluate.h"
#include "compiler/ops/registry.h"

namespace heddle {

// Each is a Value, a list of them, or absent.
using Definitions = std::unordered_map<std::string, Datum>;

// For the nodes of a graph file, which may read `defined`. Each node is its own origin. Returns every definition.
Definitions instantiate_graph(Builder& builder, const Registry& registry, std::span<const NodeSpec> nodes,
                              Definitions defined);

// For a `body` or a `replace`, whose operands and `$` expressions may read `given`: values, lists, absent operands and
// attributes. Where a node defines a given name again, operands mean the new value and `$` expressions the given one.
// The nodes take the scope, order and location of builder.origin, but errors point to where they are written.
// A name may be written with the `?` or `*` that it has in a signature. Returns what the nodes define. After an error,
// some of the nodes may have been added.
Definitions instantiate(Builder& builder, const Registry& registry, std::span<const NodeSpec> nodes,
                        const Environment& given);

// The names that a node defines, in order.
std::vector<std::string_view> outputs_of(const NodeSpec& node);
// The names that its operands, its `$` expressions and its graphs read, without a `?` or `*`.
std::vector<std::string> names_read(const NodeSpec& node);
// "xs" for "xs*" and "b" for "b?".
std::string_view without_suffix(std::string_view name);

// The nodes that the named values or a side effect depend on.
std::vector<NodeSpec> needed_nodes(const Registry& registry, std::span<const NodeSpec> nodes,
                                   std::vector<std::string> names);
// The names that the named value depends on.
std::set<std::string_view> names_behind(std::span<const NodeSpec> nodes, const std::string& name);

// Throws an InputError unless the name stands for one value.
Value* value_named(const Definitions& defined, const NameSpec& name);

// The nodes, and those inside their graph attributes at any depth.
std::vector<const NodeSpec*> nested_nodes(std::span<const NodeSpec> nodes);

}  // namespace heddle
