#include "compiler/builder/builder.h"

#include <algorithm>
#include <deque>
#include <typeinfo>
#include <unordered_map>

#include "compiler/builder/errors.h"
#include "compiler/builder/idioms.h"
#include "compiler/builder/random.h"
#include "compiler/builder/signature.h"
#include "compiler/ir/transcript.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr int64_t kMaxExpansion = 200'000;

uint64_t hash_of(const Call& call, const Values& arguments) {
  uint64_t hash = std::hash<const Op*>()(call.op.get());
  for (const Attribute& attribute : call.attributes) hash = hash_combine(hash, hash_of(attribute));
  for (const Value* argument : arguments) {
    hash = hash_combine(hash, static_cast<uint64_t>(argument->dtype()) * 2 + (argument->is_const ? 1 : 0));
    for (const Dim dim : argument->shape()) hash = hash_combine(hash, dim.hash());
    for (const Term element : argument->elements) hash = hash_combine(hash, element ? element.hash() : 0);
  }
  return hash;
}

// Whether a call that was defined before has the same op, attributes and types.
bool is_like(const Call& known, const Call& call, const Values& arguments) {
  const auto same_type = [](const Value* a, const Value* b) {
    return a->type == b->type && a->is_const == b->is_const && a->elements == b->elements;
  };
  return known.op == call.op && known.input_counts == call.input_counts && known.output_counts == call.output_counts &&
         std::ranges::equal(known.attributes, call.attributes, same_attribute) &&
         std::equal(arguments.begin(), arguments.end(), known.definition->inputs().begin(), same_type);
}

// Says which node an error from inside an op's definition is about.
void blame(InputError& error, const Origin& origin, const std::string& subject) {
  if (!error.location) {
    error.message = fmt::format("{}: {}", subject, error.message);
    error.location = origin.location;
  } else if (constexpr size_t kMostNotes = 8; error.notes.size() < kMostNotes) {
    error.notes.push_back({origin.location, "in " + subject});
  } else {
    error.notes.back() = {origin.location, "in " + subject};
  }
}

}  // namespace

// Definitions that were built before. Models repeat the same few nodes many times.
struct Builder::Cache {
  struct Entry {
    Call call;
    std::vector<std::pair<int, Tensor>> contents;  // Of the arguments that the definition looked into.
    int64_t size = 0;                              // In nodes, with nested definitions written out.
  };
  static constexpr size_t kMostVariants = 8;

  std::unordered_map<uint64_t, std::deque<Entry>> entries;
  int64_t expanded = 0;  // Nodes so far under the outermost call.
};

struct Builder::Resolved {
  BoundRequest request;
  Values arguments;
  std::vector<std::unique_ptr<Value>> literals;  // Stand-ins, until the node is known to be good.
};

Term read(const Value* value, const Terms& subscripts) {
  HEDDLE_ASSERT(std::ssize(subscripts) == value->rank());
  if (std::ranges::count(value->shape(), 0) == 0) return read(ValueId{value->id}, value->dtype(), subscripts);
  for (const Term term : subterms(subscripts)) {
    if (term.kind() == TermKind::Checked && term.extent() == 0)
      fail_input("an index is out of range: its axis is empty");
  }
  return Scalar::from_int(0, value->dtype());  // A select avoids it.
}

Term read_broadcast(const Value* value, const Terms& subscripts) {
  HEDDLE_ASSERT(std::ssize(subscripts) >= value->rank());
  Terms own(subscripts.end() - value->rank(), subscripts.end());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (value->shape()[axis].high() == 1) own[axis] = 0;
  }
  return read(value, own);
}

std::optional<Dims> broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (auto dim = result.end() - std::ssize(shorter); const Dim other : shorter) {
    if (!same(*dim, other) && *dim != 1 && other != 1) return std::nullopt;
    if (*dim == 1) *dim = other;
    ++dim;
  }
  return result;
}

Builder::Builder(Graph& graph, Origin from)
    : origin(std::move(from)), graph_(graph), cache_(std::make_shared<Cache>()) {}

Builder::Builder(Graph& graph, Builder& around) : Builder(graph, around.origin) {
  around_ = &around;
  bound_of = around.outermost().bound_of;
  if (around.graph_.transcript) graph.transcript = std::make_shared<Transcript>();
}

Builder::Builder(Graph& graph, Builder& outer, Values arguments)
    : graph_(graph), cache_(outer.cache_), outer_(&outer), arguments_(std::move(arguments)), depth_(outer.depth_ + 1) {
  for (const Value* argument : arguments_) {
    Value* input = graph.add_input("", argument->type);
    input->is_const = argument->is_const;
    input->elements = argument->elements;
  }
  if (outer.graph_.transcript) graph.transcript = std::make_shared<Transcript>();
}

Builder::~Builder() = default;

const Value* Builder::argument_of(const Value* input) {
  is_particular_ = true;
  return arguments_[input->position];
}

Node* Builder::call(Request request) {
  Resolved resolved = resolve_operands(std::move(request));
  const bool is_random = resolved.request.call.definition->inputs().size() > resolved.arguments.size();
  if (is_random && !random_source) fail_input(origin.location, "{}: a random op can't be added here", origin.label);
  Value* source = is_random ? random_source() : nullptr;
  Values inputs;
  for (auto& input : resolved.request.inputs) {
    auto* tensor = std::get_if<Tensor>(&input);
    inputs.push_back(tensor ? constant(std::move(*tensor)) : std::get<Value*>(input));
  }
  if (is_random) {
    const std::vector<std::string>& names = resolved.request.output_names;
    inputs.insert(inputs.end(), {source, constant(hash_of_name(names.empty() ? "" : names[0]))});
  }
  std::vector<ValueType> types;
  for (const Output& output : resolved.request.call.definition->outputs()) types.push_back(output.value->type);
  for (Requirement each : resolved.request.call.definition->requirements()) {
    if (!outer_ || origin.location) {
      each.message =
          fmt::format("{}: {}", origin.label.empty() ? resolved.request.call.op->name : origin.label, each.message);
      each.location = origin.location;
    }
    graph_.require(std::move(each));
  }
  Node* node = graph_.add_node(std::move(resolved.request.call), std::move(inputs), std::move(types), origin);
  for (Value* output : node->outputs) output->name = std::move(resolved.request.output_names[output->position]);
  return node;
}

Call Builder::resolve(Request request) { return resolve_operands(std::move(request)).request.call; }

Builder::Resolved Builder::resolve_operands(Request request) {
  // A built-in op that calls another takes the blame itself.
  const bool takes_blame = !outer_ || origin.location;
  const std::string label = origin.label.empty() ? request.op->name : origin.label;
  Resolved resolved;
  try {
    resolved.request = bind_signature(std::move(request));
  } catch (InputError& error) {
    if (takes_blame) error.message = fmt::format("{}: {}", label, error.message);
    if (!error.location) error.location = origin.location;
    throw;
  }
  for (const auto& input : resolved.request.inputs) {
    const auto* tensor = std::get_if<Tensor>(&input);
    if (tensor)
      resolved.literals.emplace_back(
          new Value{.type = ValueType::of(tensor->type()), .is_const = true, .known = *tensor});
    resolved.arguments.push_back(tensor ? resolved.literals.back().get() : std::get<Value*>(input));
  }
  set_subject(resolved.request.output_names.empty() ? "" : resolved.request.output_names[0]);
  try {
    resolved.request.call.definition = define(resolved.request.call, resolved.arguments);
  } catch (InputError& error) {
    const std::string types = join(resolved.arguments, ", ", [](const Value* value) { return to_string(value->type); });
    if (takes_blame) blame(error, origin, types.empty() ? label : fmt::format("{} ({})", label, types));
    if (typeid(error) != typeid(InputError)) throw;
    IllTypedError ill_typed(error.message, error.location);
    ill_typed.notes = error.notes;
    throw IllTypedError(std::move(ill_typed));
  }
  return resolved;
}

std::shared_ptr<const Graph> Builder::define(const Call& call, const Values& arguments) {
  if (depth_ >= kMaxOpNesting) fail_input("ops nest more than {} deep", kMaxOpNesting);
  if (!outer_) cache_->expanded = 0;
  const int64_t start = cache_->expanded;
  const uint64_t hash = hash_of(call, arguments);
  const auto fits = [&](const Cache::Entry& entry) {
    const auto holds = [&](const auto& seen) { return try_contents(arguments[seen.first]) == seen.second; };
    return is_like(entry.call, call, arguments) && std::ranges::all_of(entry.contents, holds);
  };

  std::deque<Cache::Entry>& variants = cache_->entries[hash];
  auto entry = std::ranges::find_if(variants, fits);
  if (entry == variants.end()) {
    const auto graph = std::make_shared<Graph>();
    Expansion expansion(*graph, *this, call, arguments);
    expansion.random_source = made_once([&] { return source_of(expansion, key_of(expansion)); });
    call.op->define(expansion);
    expansion.finish();
    // Each node measures sizes of its own.
    if (expansion.is_particular_ || !graph->defined_sizes().empty()) {
      cache_->expanded += graph->node_limit();
      return graph;
    }
    if (variants.size() == Cache::kMostVariants) variants.pop_back();
    entry = variants.insert(variants.begin(), {.call = call, .size = cache_->expanded - start + graph->node_limit()});
    entry->call.definition = graph;
    for (const int position : expansion.seen_) entry->contents.emplace_back(position, contents(arguments[position]));
  }
  cache_->expanded = start + entry->size;
  if (cache_->expanded > kMaxExpansion) fail_input("one node expands to more than {} nodes", kMaxExpansion);
  return entry->call.definition;
}

Value* Builder::constant(Tensor tensor) {
  ValueType type = ValueType::of(tensor.type());
  return graph_.add_node(Constant{std::move(tensor)}, {}, {std::move(type)}, origin)->outputs[0];
}

Value* Builder::map(const ValueType& type, const std::function<Term(const Terms&)>& body) {
  check_shape(type.shape);
  return statement(type, {.body = type.size() == 0 ? Term() : body(indices(type.shape))});
}

Value* Builder::reduce(const ValueType& type, ReduceOp op, const Dims& extents,
                       const std::function<Term(const Terms&, const Terms&)>& body) {
  check_shape(type.shape);
  check_shape(extents);
  const bool is_empty = type.size() == 0 || element_count(extents) == 0;
  return statement(type, {is_empty ? Term() : body(indices(type.shape), indices(extents, type.rank())), op, extents});
}

Value* Builder::statement(const ValueType& type, Statement statement) {
  check_shape(type.shape);
  check_shape(statement.reduced);
  if (type.size() == 0) return empty(*this, type);
  const Dim steps = element_count(statement.reduced);
  if (steps.high() > kMaxElements / std::max<int64_t>(type.size().high(), 1))
    fail_input("a reduction is past the limit of 2^48 steps");
  if (steps == 0) statement = {.body = identity(*statement.reduction, widened(type.dtype))};
  if (steps == 1) statement = {.body = statement.body, .is_staged = statement.is_staged};
  if (statement.body.dtype() != widened(type.dtype)) statement.body = cast(statement.body, type.dtype);
  Terms elements;
  if (Value* folded = fold_elements(type, statement, elements)) return folded;

  Values inputs;
  std::unordered_map<ValueId, int> positions;
  statement.body = transform_reads(statement.body, [&](Term term) {
    const auto [entry, is_new] = positions.try_emplace(term.value_id(), inputs.size());
    if (is_new) inputs.push_back(graph_.source_of(term));
    return read(entry->second, term.dtype(), Terms(term.operands().begin(), term.operands().end()));
  });
  Value* result = graph_.add_node(std::move(statement), std::move(inputs), {type}, origin)->outputs[0];
  result->elements = std::move(elements);
  return result;
}

Expansion::Expansion(Graph& graph, Builder& outer, const Call& call, const Values& arguments)
    : Builder(graph, outer, arguments), call_(call), outputs_(call.output_counts.size()) {
  for (auto next = graph.inputs().begin(); const int count : call.input_counts) {
    inputs_.emplace_back(next, next + count);
    next += count;
  }
}

Value* Expansion::input(size_t parameter) const { return inputs_[parameter].empty() ? nullptr : inputs_[parameter][0]; }

const Attribute& Expansion::attribute(std::string_view name) const {
  const auto parameter = std::ranges::find(op().attributes, name, &AttributeParameter::name);
  HEDDLE_ASSERT(parameter != op().attributes.end());
  return call_.attributes[parameter - op().attributes.begin()];
}

void Expansion::finish() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::string& name = op().outputs[i].name;
    if (output_count(i) == 0) continue;
    std::erase(outputs_[i], nullptr);
    if (std::ssize(outputs_[i]) != output_count(i)) {
      fail_input("the output {} has {}, and the node names {}", quote(name), plural(outputs_[i].size(), "value"),
                 output_count(i));
    }
    for (Value* value : outputs_[i]) graph().add_output(name, value);
  }
  // With these calls gone, an input that is only asked for its shape is unused, and `contents` needn't compute it.
  for (const Node* node : graph().nodes()) {
    const auto* call = node->as<Call>();
    for (size_t i = 0; call && i < node->outputs.size(); ++i) {
      const Tensor* tensor = constant_of(call->definition->outputs()[i].value);
      if (tensor && node->outputs[i]->type.is_fixed()) graph().replace_uses(node->outputs[i], constant(*tensor));
    }
  }
  remove_dead_nodes(graph());
}

}  // namespace heddle
