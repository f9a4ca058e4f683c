#include "compiler/document/instantiate.h"

#include <algorithm>
#include <map>
#include <queue>

#include "compiler/builder/conform.h"
#include "compiler/builder/signature.h"
#include "compiler/document/control_flow.h"
#include "compiler/document/layout.h"
#include "compiler/document/moving_slice.h"
#include "compiler/document/ranged_operands.h"
#include "compiler/document/sequences.h"
#include "compiler/ir/transcript.h"
#include "compiler/ops/control/loops.h"
#include "runtime/support/messages.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// A name that a node reads.
struct Mention {
  std::string_view name;
  const Location* location;
  bool is_operand;  // Else it is in an expression.
};

void add_mentions(const Computed& expression, std::vector<Mention>& mentions) {
  for (const Expression* name : free_names(*expression)) mentions.push_back({name->text, &name->location, false});
}

void add_mentions(const OperandSpec& operand, std::vector<Mention>& mentions) {
  if (const auto* name = std::get_if<std::string>(&operand.value)) mentions.push_back({*name, &operand.location, true});
  if (const auto* expression = std::get_if<Computed>(&operand.value)) add_mentions(*expression, mentions);
  if (const auto* list = std::get_if<std::vector<OperandSpec>>(&operand.value)) {
    for (const OperandSpec& item : *list) add_mentions(item, mentions);
  }
}

const GraphSpec* graph_of(const AttributeSpec& attribute) {
  const auto* graph = std::get_if<std::shared_ptr<const GraphSpec>>(&attribute.value);
  return graph ? graph->get() : nullptr;
}

std::vector<Mention> mentions_of(const NodeSpec& node);

// The names that a graph attribute reads from around it.
void add_mentions(const GraphSpec& graph, std::vector<Mention>& mentions) {
  std::set<std::string_view> own;
  for (const NameSpec& input : graph.inputs) own.insert(input.name);
  for (const NodeSpec& node : graph.nodes) {
    for (const std::string_view name : outputs_of(node)) own.insert(name);
  }
  const auto add = [&](const Mention& mention) {
    if (own.insert(mention.name).second) mentions.push_back(mention);
  };
  for (const NodeSpec& node : graph.nodes) std::ranges::for_each(mentions_of(node), add);
  for (const NameSpec& output : graph.outputs) add({output.name, &output.location, true});
}

std::vector<Mention> mentions_of(const NodeSpec& node) {
  std::vector<Mention> mentions;
  mentions.reserve(node.inputs.size());
  for (const OperandSpec& operand : node.inputs) add_mentions(operand, mentions);
  for (const AttributeSpec& attribute : node.attributes) {
    if (const auto* expression = std::get_if<Computed>(&attribute.value)) add_mentions(*expression, mentions);
    if (const GraphSpec* graph = graph_of(attribute)) add_mentions(*graph, mentions);
  }
  return mentions;
}

// The roots, and the nodes that they or the named values depend on.
std::set<size_t> positions_needed(std::span<const NodeSpec> nodes, std::vector<std::string> names,
                                  const std::vector<size_t>& roots) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t position = 0; position < nodes.size(); ++position) {
    for (const std::string_view name : outputs_of(nodes[position])) producers.emplace(without_suffix(name), position);
  }
  std::set<size_t> needed;
  const auto need = [&](size_t position) {
    if (!needed.insert(position).second) return;
    for (const Mention& mention : mentions_of(nodes[position])) names.emplace_back(without_suffix(mention.name));
  };
  std::ranges::for_each(roots, need);
  while (!names.empty()) {
    const auto producer = producers.find(names.back());
    names.pop_back();
    if (producer != producers.end()) need(producer->second);
  }
  return needed;
}

std::string label_of(const NodeSpec& node) {
  if (!node.name.empty()) return fmt::format("{} {}", node.op, quote(node.name));
  const std::vector<std::string_view> outputs = outputs_of(node);
  if (!outputs.empty()) return fmt::format("{} {}", node.op, quote(outputs.front()));
  const auto* subject = node.inputs.empty() ? nullptr : std::get_if<std::string>(&node.inputs[0].value);
  return subject ? fmt::format("{} of {}", node.op, quote(*subject)) : node.op;
}

[[noreturn]] void fail_undefined(std::string_view name, const Location& location, const Definitions& defined,
                                 std::vector<std::string> others = {}) {
  for (const auto& definition : defined) others.push_back(definition.first);
  std::ranges::sort(others);
  fail_input(location, "nothing defines {}{}", quote(name), suggestion(name, others));
}

Datum watched(Builder& builder, const Datum& datum) {
  return map_values(datum, [&](Value* value) {
    Value* mark = call_builtin(builder, "heddle.Watch", {value});
    mark->name = value->name;
    mark->producer->origin.label = "heddle.Watch " + quote(mark->name);
    return mark;
  });
}

// What the nodes of a graph attribute take from the node that holds it.
struct Holder {
  std::string scope;
  std::optional<int> order;  // If they are inlined.
  const Nesting* nesting = nullptr;
};

class Instantiator {
 public:
  // `given` is null for the nodes of a graph file.
  Instantiator(Builder& builder, std::span<const NodeSpec> nodes, Definitions defined, const Environment* given,
               Holder holder = {})
      : builder_(builder),
        inherited_(builder.origin),
        nodes_(nodes),
        defined_(std::move(defined)),
        given_(given),
        holder_(std::move(holder)) {}
  ~Instantiator() { builder_.origin = inherited_; }

  Definitions run(const Registry& registry) {
    std::vector<std::shared_ptr<const Op>> ops;
    for (const NodeSpec& node : nodes_) ops.push_back(registry.get(node.op, node.location));
    find_producers();
    const std::vector<size_t> order = sorted(ops);
    find_watched(ops);
    for (const size_t position : order) {
      add(position, ops[position], registry);
      watch_outputs(nodes_[position]);
    }
    return std::move(defined_);
  }

 private:
  struct Edge {
    size_t producer;
    std::string_view name;  // Empty if it only keeps two side effects in order.
  };
  using Edges = std::vector<std::vector<Edge>>;  // What each node waits for.

  std::string_view plain(std::string_view name) const { return given_ ? without_suffix(name) : name; }

  void find_producers() {
    producers_.reserve(nodes_.size());
    defined_.reserve(defined_.size() + nodes_.size());
    for (size_t position = 0; position < nodes_.size(); ++position) {
      for (const std::string_view name : outputs_of(nodes_[position])) {
        const auto [first, is_new] = producers_.emplace(plain(name), position);
        if (is_new && !defined_.contains(std::string(name))) continue;
        InputError error(fmt::format("{} is defined twice", quote(name)), nodes_[position].location);
        if (is_new) error.message += ": it is also an input, a constant or a variable";
        if (!is_new) error.notes.push_back({nodes_[first->second].location, "it is first defined here"});
        throw InputError(std::move(error));
      }
    }
  }

  const Datum* find(std::string_view name, bool is_operand) const {
    if (const auto watched = watched_outer_.find(name); watched != watched_outer_.end()) return &watched->second;
    const Datum* outer = given_ ? given_->find(name) : nullptr;
    if (outer && !is_operand) return outer;
    const auto own = defined_.find(std::string(name));
    return own == defined_.end() ? outer : &own->second;
  }

  // Every node reads the xs of a heddle.Grad through a mark, which keeps them apart from whatever they happen to equal.
  void find_watched(std::span<const std::shared_ptr<const Op>> ops) {
    std::vector<Mention> xs;
    for (size_t position = 0; position < nodes_.size(); ++position) {
      if (ops[position]->gradient_role != GradientRole::Takes) continue;
      for (size_t i = 1; i < nodes_[position].inputs.size(); ++i) add_mentions(nodes_[position].inputs[i], xs);
    }
    for (const Mention& x : xs) {
      const std::string_view name = plain(x.name);
      if (!watched_.insert(name).second || producers_.contains(name)) continue;
      if (const Datum* outer = find(name, true)) watched_outer_.emplace(name, watched(builder_, *outer));
    }
  }

  void watch_outputs(const NodeSpec& node) {
    if (watched_.empty()) return;
    for (const std::string_view name : outputs_of(node)) {
      if (!watched_.contains(plain(name))) continue;
      Datum& datum = defined_.at(std::string(plain(name)));
      datum = watched(builder_, datum);
    }
  }

  std::vector<Edge> dependencies(const NodeSpec& node) const {
    std::vector<Edge> edges;
    for (const auto& [written, location, is_operand] : mentions_of(node)) {
      const std::string_view name = plain(written);
      const auto producer = producers_.find(name);
      if (producer != producers_.end() && (is_operand || !given_ || !given_->find(name))) {
        edges.push_back({producer->second, name});
      } else if (!find(name, is_operand) && (is_operand || !parse_dtype(name))) {
        std::vector<std::string> others = given_ ? given_->names() : std::vector<std::string>();
        for (const auto& other : producers_) others.emplace_back(other.first);
        fail_undefined(name, *location, defined_, std::move(others));
      }
    }
    return edges;
  }

  // File order, as far as the values allow.
  std::vector<size_t> sorted(std::span<const std::shared_ptr<const Op>> ops) const {
    Edges edges(nodes_.size());
    std::vector<std::vector<size_t>> waiting(nodes_.size());
    std::vector<size_t> unmet(nodes_.size()), order;
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
    std::optional<size_t> last_effect;
    for (size_t position = 0; position < nodes_.size(); ++position) {
      edges[position] = dependencies(nodes_[position]);
      if (ops[position]->traits.side_effect) {
        if (last_effect) edges[position].push_back({*last_effect});
        last_effect = position;
      }
      for (const Edge& edge : edges[position]) waiting[edge.producer].push_back(position);
      unmet[position] = edges[position].size();
      if (unmet[position] == 0) ready.push(position);
    }
    while (!ready.empty()) {
      order.push_back(ready.top());
      ready.pop();
      for (const size_t next : waiting[order.back()]) {
        if (--unmet[next] == 0) ready.push(next);
      }
    }
    if (order.size() < nodes_.size()) fail_cycle(edges, unmet);
    return order;
  }

  // Every node that is left waits for another that is left, so following those edges comes round.
  [[noreturn]] void fail_cycle(const Edges& edges, const std::vector<size_t>& unmet) const {
    constexpr size_t kMostNames = 12;
    const auto next = [&](size_t node) -> const Edge& {
      return *std::ranges::find_if(edges[node], [&](const Edge& edge) { return unmet[edge.producer] > 0; });
    };
    size_t start = std::ranges::find_if(unmet, [](size_t count) { return count > 0; }) - unmet.begin();
    for (std::vector<bool> seen(nodes_.size()); !seen[start]; start = next(start).producer) seen[start] = true;
    std::vector<std::string> names;
    size_t node = start;
    do {
      const Edge& edge = next(node);
      if (edge.name.empty()) {
        fail_input(nodes_[edge.producer].location, "side effects run in file order, but {} depends on the later {}",
                   label_of(nodes_[edge.producer]), label_of(nodes_[node]));
      }
      names.push_back(quote(edge.name));
      node = edge.producer;
    } while (node != start);
    std::ranges::reverse(names);
    if (names.size() > kMostNames) {
      names[kMostNames - 1] = fmt::format("{} more", names.size() - kMostNames + 1);
      names.resize(kMostNames);
    }
    fail_input(nodes_[start].location, "the nodes form a cycle: {} -> {}", join(names, " -> "), names.front());
  }

  Datum compute(const Expression& expression) const {
    Environment environment;
    environment.contents = [&](Value* value) { return builder_.contents(value); };
    environment.builder = &builder_;
    for (const Expression* name : free_names(expression)) {
      const Datum* datum = environment.find(name->text) ? nullptr : find(name->text, false);
      if (datum) environment.bind(name->text, *datum);
    }
    return evaluate(expression, environment);
  }

  Operand operand(const OperandSpec& spec, const RangedOperand& ranged) const {
    const auto list = [&](const std::vector<OperandSpec>& items) {
      std::vector<Operand> operands;
      for (const OperandSpec& item : items) {
        Operand entry = operand(item, ranged);
        const auto* inner = std::get_if<std::vector<Operand>>(&entry);
        const auto* literal = std::get_if<Literal>(&entry);
        if (inner) operands.insert(operands.end(), inner->begin(), inner->end());
        if (!inner && !(literal && literal->shape == Shape{0})) operands.push_back(std::move(entry));
      }
      return Operand(std::move(operands));
    };
    return std::visit(
        Overloaded{[&](const std::string& name) { return to_operand(*find(plain(name), true), spec.location, ranged); },
                   [&](const Computed& computed) { return to_operand(compute(*computed), spec.location, ranged); },
                   list, [](const auto& same) { return Operand(same); }},
        spec.value);
  }

  NamedAttribute attribute(const AttributeSpec& spec) const {
    if (const auto* value = std::get_if<Attribute>(&spec.value)) return {spec.name, *value, spec.location};
    const Expression& computed = *std::get<Computed>(spec.value);
    return {spec.name, to_attribute(compute(computed), computed.location), spec.location};
  }

  void add(size_t position, std::shared_ptr<const Op> op, const Registry& registry) {
    const NodeSpec& spec = nodes_[position];
    builder_.origin = {.location = spec.location,
                       .label = label_of(spec),
                       .scope = given_               ? inherited_.scope
                                : spec.scope.empty() ? holder_.scope
                                                     : spec.scope,
                       .order = given_ ? inherited_.order : holder_.order.value_or(position)};
    if (!given_) builder_.origin.label = with_scope(builder_.origin.label, builder_.origin.scope);
    Request request{.op = std::move(op), .outputs = spec.outputs, .opset = spec.opset};
    for (const AttributeSpec& given : spec.attributes) {
      if (!graph_of(given)) {
        request.attributes.push_back(attribute(given));
      } else if (!request.op->traits.control) {
        fail_input(given.location, "the attribute {} is a graph, which {} doesn't take", quote(given.name), spec.op);
      }
    }
    set_operands(builder_, request, [&](const RangedOperand& ranged) {
      std::vector<Operand> operands;
      operands.reserve(spec.inputs.size());
      for (const OperandSpec& input : spec.inputs) operands.push_back(operand(input, ranged));
      return operands;
    });
    Transcript* transcript = builder_.graph().transcript.get();
    WrittenNode written{.request = transcript ? request : Request(), .scope = builder_.origin.scope};
    const int first_value = builder_.graph().value_limit();
    if (request.op->traits.control) {
      define_results(spec, add_control(spec, std::move(request), registry), first_value);
    } else if (works_on_sequences(spec, request)) {
      define_results(spec, {add_sequence_op(builder_, std::move(request))}, first_value);
    } else {
      Node* node = add_call(std::move(request));
      if (spec.declared) check_declared(spec, node->outputs[0]->type);
      if (given_) node->origin.location = inherited_.location;
      define_outputs(spec, *node);
      written.call = node;
    }
    if (transcript) transcript->nodes.push_back(completed(std::move(written), spec));
  }

  WrittenNode completed(WrittenNode written, const NodeSpec& spec) const {
    written.spec = std::make_shared<const NodeSpec>(spec);
    if (holder_.nesting) written.nested = &spec;
    for (const std::string_view name : outputs_of(spec)) {
      const Datum& datum = defined_.at(std::string(plain(name)));
      written.results.push_back({flattened({datum}), datum.as<Data>() != nullptr});
    }
    return written;
  }

  // A named dim may have any length.
  void check_declared(const NodeSpec& spec, const ValueType& found) {
    const DeclaredType& declared = spec.declared->type;
    ValueType wanted{declared.dtype, found.shape};
    if (declared.has_rank) wanted.shape.resize(declared.dims.size());
    for (size_t axis = 0; axis < declared.dims.size(); ++axis) {
      if (const auto* length = std::get_if<int64_t>(&declared.dims[axis])) wanted.shape[axis] = *length;
    }
    blamed_on(spec.location, "", [&] {
      builder_.require(type_equality(found, wanted), [&] {
        return fmt::format("{}: expected {}, found {}", spec.declared->what, to_string(declared), to_string(found));
      });
    });
  }

  Node* add_call(Request request) {
    Value* slice = holder_.nesting ? add_moving_slice(builder_, request, *holder_.nesting) : nullptr;
    if (!slice) return builder_.call(std::move(request));
    slice->name = bind_signature(std::move(request)).output_names[0];
    return slice->producer;
  }

  Data add_control(const NodeSpec& spec, Request request, const Registry& registry) {
    std::vector<Mention> mentions;
    for (const AttributeSpec& attribute : spec.attributes) {
      if (const GraphSpec* graph = graph_of(attribute)) add_mentions(*graph, mentions);
    }
    std::vector<std::pair<std::string, Datum>> outer;
    for (const auto& [name, location, is_operand] : mentions) {
      if (const Datum* datum = find(plain(name), is_operand)) outer.emplace_back(name, *datum);
    }
    const auto add_graph = [&](Builder& builder, const GraphSpec& graph, Definitions defined, const Nesting& nesting) {
      const Holder holder{builder.origin.scope,
                          &builder == &builder_ ? std::optional(builder.origin.order) : std::nullopt, &nesting};
      // What the graph defines hides an outer value that another of the node's graphs reads.
      for (const NodeSpec& node : graph.nodes) {
        for (const std::string_view name : outputs_of(node)) {
          if (std::ranges::count(graph.inputs, name, &NameSpec::name) == 0) defined.erase(std::string(name));
        }
      }
      defined = Instantiator(builder, graph.nodes, std::move(defined), nullptr, holder).run(registry);
      Data outputs;
      for (const NameSpec& output : graph.outputs) {
        const auto found = defined.find(output.name);
        const bool holds_tensors = found != defined.end() && has_only_tensors(found->second);
        outputs.push_back(holds_tensors ? found->second : value_named(defined, output));
      }
      return outputs;
    };
    return add_control_flow(builder_, spec, std::move(request), outer, add_graph, holder_.nesting);
  }

  // For a node that is not one Call. The values from `first_value` on are its own, and so take its outputs' names.
  void define_results(const NodeSpec& spec, const Data& results, int first_value) {
    if (spec.outputs.size() > results.size()) {
      fail_input(spec.location, "{}: it has {}, and the node names {}", label_of(spec),
                 plural(results.size(), "output"), spec.outputs.size());
    }
    for (size_t i = 0; i < spec.outputs.size(); ++i) {
      const auto* name = std::get_if<std::string>(&spec.outputs[i]);
      if (!name) fail_input(spec.location, "{}: each output is one name, not a list", label_of(spec));
      if (name->empty()) continue;
      name_values(results[i], plain(*name), [&](const Value* value) { return value->id >= first_value; });
      defined_.emplace(plain(*name), results[i]);
    }
  }

  // An in-place output follows its input, so one name may come to stand for a whole list, or for nothing.
  void define_outputs(const NodeSpec& spec, const Node& node) {
    auto next = node.outputs.begin();
    for (const std::string_view name : outputs_of(spec)) {
      Data values;
      while (next != node.outputs.end() && (*next)->name.empty()) ++next;
      for (; next != node.outputs.end() && (*next)->name == name; ++next) {
        (*next)->name = plain(name);
        values.emplace_back(*next);
      }
      const bool is_list = values.size() > 1 || (given_ && name.ends_with('*'));
      defined_.emplace(plain(name), is_list ? Datum(std::move(values)) : values.empty() ? Datum() : values[0]);
    }
  }

  Builder& builder_;
  Origin inherited_;
  std::span<const NodeSpec> nodes_;
  Definitions defined_;
  const Environment* given_;
  Holder holder_;
  std::unordered_map<std::string_view, size_t> producers_;
  std::set<std::string_view> watched_;
  std::map<std::string_view, Datum> watched_outer_;  // The marks on those that no node here defines.
};

}  // namespace

std::string_view without_suffix(std::string_view name) {
  return name.size() > 1 && (name.ends_with('?') || name.ends_with('*')) ? name.substr(0, name.size() - 1) : name;
}

std::vector<std::string_view> outputs_of(const NodeSpec& node) {
  std::vector<std::string_view> names;
  for (const OutputName& output : node.outputs) {
    if (const auto* list = std::get_if<std::vector<std::string>>(&output)) {
      names.insert(names.end(), list->begin(), list->end());
    } else {
      names.emplace_back(std::get<std::string>(output));
    }
  }
  std::erase(names, "");
  return names;
}

std::vector<std::string> names_read(const NodeSpec& node) {
  std::vector<std::string> names;
  for (const Mention& mention : mentions_of(node)) names.emplace_back(without_suffix(mention.name));
  return names;
}

std::vector<const NodeSpec*> nested_nodes(std::span<const NodeSpec> nodes) {
  std::vector<const NodeSpec*> all;
  for (const NodeSpec& node : nodes) {
    all.push_back(&node);
    for (const AttributeSpec& attribute : node.attributes) {
      if (const GraphSpec* graph = graph_of(attribute))
        std::ranges::copy(nested_nodes(graph->nodes), std::back_inserter(all));
    }
  }
  return all;
}

Definitions instantiate_graph(Builder& builder, const Registry& registry, std::span<const NodeSpec> nodes,
                              Definitions defined) {
  return Instantiator(builder, nodes, std::move(defined), nullptr).run(registry);
}

Definitions instantiate(Builder& builder, const Registry& registry, std::span<const NodeSpec> nodes,
                        const Environment& given) {
  return Instantiator(builder, nodes, {}, &given).run(registry);
}

std::vector<NodeSpec> needed_nodes(const Registry& registry, std::span<const NodeSpec> nodes,
                                   std::vector<std::string> names) {
  std::vector<size_t> effects;
  for (size_t position = 0; position < nodes.size(); ++position) {
    if (registry.get(nodes[position].op)->traits.side_effect) effects.push_back(position);
  }
  std::vector<NodeSpec> kept;
  for (const size_t position : positions_needed(nodes, std::move(names), effects)) kept.push_back(nodes[position]);
  return kept;
}

std::set<std::string_view> names_behind(std::span<const NodeSpec> nodes, const std::string& name) {
  std::set<std::string_view> names;
  for (const size_t position : positions_needed(nodes, {name}, {})) {
    for (const Mention& mention : mentions_of(nodes[position])) names.insert(without_suffix(mention.name));
  }
  return names;
}

Value* value_named(const Definitions& defined, const NameSpec& name) {
  const auto found = defined.find(name.name);
  if (found == defined.end()) fail_undefined(name.name, name.location, defined);
  if (const auto* value = found->second.as<Value*>()) return *value;
  fail_input(name.location, "{} is {}", quote(name.name),
             found->second.is_absent() ? "absent" : "a list, not one value");
}

}  // namespace heddle
