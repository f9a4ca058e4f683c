#include "compiler/exporting/opsets.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/exporting/schemas.h"
#include "compiler/exporting/strict.h"
#include "compiler/ops/registry.h"
#include "runtime/support/text.h"

namespace heddle::exporting {
namespace {

// From here on, a new version of an op that keeps its attributes only takes more dtypes, or more options for a string.
constexpr int kSettledOpset = 13;
constexpr int kIdentityOfSequences = 14, kGemmOfAnyRank = 29;
constexpr std::string_view kMarks[] = {"heddle.StopGradient", "heddle.Watch", "heddle.Shard"};

const NamedAttribute* find_attribute(const PlainNode& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &NamedAttribute::name);
  return found == node.attributes.end() ? nullptr : &*found;
}

const AttributeParameter* parameter_of(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.attributes, name, &AttributeParameter::name);
  return found == op.attributes.end() ? nullptr : &*found;
}

bool is_same_node(const PlainNode& a, const PlainNode& b) {
  const auto same_input = [](const Wire* x, const Wire* y) {
    return x == y || (x && y && x->tensor && x->tensor == y->tensor);
  };
  return a.op == b.op && std::ranges::equal(a.inputs, b.inputs, same_input) &&
         a.attributes.size() == b.attributes.size() &&
         std::ranges::all_of(a.attributes, [&](const NamedAttribute& attribute) {
           const NamedAttribute* other = find_attribute(b, attribute.name);
           return other && same_attribute(attribute.value, other->value);
         });
}

// What Heddle makes of the node in that opset, spelled as the latest. Nothing if that takes a type that isn't known.
std::optional<PlainNode> as_latest(Model& model, PlainNode node, int opset) {
  if (!node.op->upgrade) return node;
  std::vector<Value> values(node.inputs.size());
  Request request{.op = node.op, .attributes = node.attributes, .opset = opset};
  for (size_t i = 0; i < values.size(); ++i) {
    values[i].position = static_cast<int>(i);
    if (node.inputs[i] && node.inputs[i]->type) values[i].type = *node.inputs[i]->type;
    request.operands.push_back(node.inputs[i] ? Operand(&values[i]) : Operand());
  }
  try {
    node.op->upgrade(request);
  } catch (const InputError&) {
    return std::nullopt;
  }
  const Wires inputs = std::exchange(node.inputs, {});
  for (const Operand& operand : request.operands) {
    const auto* tensor = std::get_if<Tensor>(&operand);
    if (tensor && is_float(tensor->dtype()) && tensor->shape().empty() && !inputs[0]->type) return std::nullopt;
    auto* const* value = std::get_if<Value*>(&operand);
    node.inputs.push_back(tensor ? model.add_constant(*tensor) : value ? inputs[(*value)->position] : nullptr);
  }
  node.op = request.op;
  node.attributes = std::move(request.attributes);
  return node;
}

Flaw check_ports(const Wires& wires, const std::vector<Schema::Port>& ports, std::string_view noun) {
  for (size_t i = 0; i < std::max(wires.size(), ports.size()); ++i) {
    const Wire* wire = i < wires.size() ? wires[i] : nullptr;
    if (i >= ports.size() && (ports.empty() || ports.back().arity != Arity::List)) {
      if (wire) return fmt::format("it has at most {}", plural(ports.size(), noun));
      continue;
    }
    const Schema::Port& port = ports[std::min(i, ports.size() - 1)];
    if (!wire && port.arity == Arity::One) return fmt::format("it needs its {} {}", noun, i + 1);
    if (wire && wire->type && !port.takes(wire->type->dtype))
      return fmt::format("its {} {} can't be {}", noun, i + 1, name_of(wire->type->dtype));
  }
  return std::nullopt;
}

Attribute of_kind(Attribute value, char kind) {
  if (const auto* dtype = std::get_if<DType>(&value)) return int64_t{facts_of(*dtype).onnx_code};
  if (kind == 'f') return convert(value, AttributeType::F32);
  if (kind == 'F') return convert(value, AttributeType::F32s);
  return value;
}

Flaw fit_attributes(PlainNode& node, const Schema& schema) {
  std::vector<NamedAttribute> fitted;
  for (auto [name, value, location] : node.attributes) {
    if (std::holds_alternative<std::monostate>(value)) continue;
    const AttributeParameter* own = parameter_of(*node.op, name);
    const auto known = schema.attributes.find(name);
    if (own && (known == schema.attributes.end() || known->second.kind != 's')) value = convert(value, own->type);
    if (known != schema.attributes.end()) {
      fitted.push_back({name, of_kind(value, known->second.kind)});
    } else if (!own || own->fallback.index() == 0 || !same_attribute(value, convert(own->fallback, own->type))) {
      return "it has no attribute " + quote(name);
    }
  }
  node.attributes = std::move(fitted);
  for (const auto& [name, attribute] : schema.attributes) {
    if (!attribute.is_required || attribute.kind == 'g' || find_attribute(node, name)) continue;
    const AttributeParameter* own = parameter_of(*node.op, name);
    if (!own || own->fallback.index() == 0) return "it needs the attribute " + quote(name);
    node.attributes.push_back({std::string(name), of_kind(convert(own->fallback, own->type), attribute.kind)});
  }
  return std::nullopt;
}

// Before opset 11, the nearest pixel was the one before when enlarging, and the one after when shrinking.
Flaw fit_old_rounding(PlainNode& node) {
  const auto rounding = std::ranges::find(node.attributes, "nearest_mode", &NamedAttribute::name);
  if (rounding == node.attributes.end() || !same_attribute(rounding->value, std::string("simple"))) return std::nullopt;
  const NamedAttribute* mode = find_attribute(node, "mode");
  const Wire* scales = node.inputs.size() > 2 ? node.inputs[2] : nullptr;
  const bool is_known = scales && scales->tensor;
  const auto [least, most] =
      std::ranges::minmax(is_known && scales->tensor->size() > 0 ? scales->tensor->floats() : std::vector{0.0, 2.0});
  if (least < 1 && most > 1 && (!mode || same_attribute(mode->value, std::string("nearest"))))
    return "its older way of rounding needs constant scales that all enlarge or all shrink";
  rounding->value = std::string(least < 1 ? "ceil" : "floor");
  return std::nullopt;
}

// Where a schema alone doesn't say what ONNX asks for.
Flaw fit_corners(PlainNode& node, const Schema& schema, int written) {
  const auto type_at = [&](size_t i) {
    return i < node.inputs.size() && node.inputs[i] ? node.inputs[i]->type : std::nullopt;
  };
  const std::string& op = node.op->name;
  if (op == "Split" && schema.attributes.contains("num_outputs") && !find_attribute(node, "num_outputs") &&
      (node.inputs.size() < 2 || !node.inputs[1]))
    node.attributes.push_back({"num_outputs", int64_t{std::ssize(node.outputs)}});
  if (op == "Optional" && (node.inputs.empty() || !node.inputs[0]) && !find_attribute(node, "type"))
    return "it needs the attribute 'type'";
  if (op == "Gemm" && node.opset < kGemmOfAnyRank && type_at(0) && type_at(0)->rank() != 2)
    return "its input 1 must be a matrix";
  if (op == "Scan" && written < 9 && schema_of(op, written) != &schema) return "it has no batch axis";
  if (op == "GroupNormalization" && type_at(0) && type_at(1) && !same(type_at(0)->shape[1], type_at(1)->size()))
    return "it needs a scale for each channel";
  if (op == "SequenceConstruct" && node.inputs.empty()) return "an empty sequence needs a dtype, as SequenceEmpty has";
  if (op == "Identity" && node.opset < kIdentityOfSequences && node.inputs[0]->is_sequence)
    return "it takes no sequence";
  return op == "Resize" ? fit_old_rounding(node) : std::nullopt;
}

Flaw fit(PlainNode& node, int written, int opset) {
  const Schema* schema = schema_of(node.op->name, opset);
  if (!schema) return "there is no such op";
  const auto is_text = [](const NamedAttribute& attribute) {
    return std::holds_alternative<std::string>(attribute.value);
  };
  if (written > opset && schema != schema_of(node.op->name, written) && node.op->name != "Cast" &&
      (opset < kSettledOpset || std::ranges::any_of(node.attributes, is_text)))
    return "it may mean something else";
  if (Flaw flaw = fit_corners(node, *schema, written)) return flaw;
  if (Flaw flaw = fit_attributes(node, *schema)) return flaw;
  if (Flaw flaw = check_ports(node.inputs, schema->inputs, "input")) return flaw;
  return check_ports(node.outputs, schema->outputs, "output");
}

// Respells the node for the opset, or says why it can't be.
Flaw spell_in(Model& model, PlainNode& node, int opset) {
  const int written = std::exchange(node.opset, opset);
  const Schema* schema = schema_of(node.op->name, opset);
  if (written == opset || (schema && schema == schema_of(node.op->name, written))) return fit(node, written, opset);
  std::optional<PlainNode> latest = as_latest(model, node, written);
  if (!latest) return "its older form can't be converted without its operands' types";
  if (latest->op->name == "Scatter") latest->op = Registry::builtins().get("ScatterElements");
  Flaw flaw = "it means something else";
  for (PlainNode form : {node, *latest}) {
    const std::optional<PlainNode> meant = as_latest(model, form, opset);
    if (!meant || !is_same_node(*meant, *latest)) continue;
    if (!(flaw = fit(form, written, opset))) return node = std::move(form), std::nullopt;
  }
  return flaw;
}

// Some old nodes take several in a later opset. Before 13, a softmax took all the axes from one on as one. Before 7,
// the second operand of a binary op could line up with any axis of the first.
void expand_old_nodes(Model& model, Block& block, int opset) {
  for (PlainNode& node : block.nodes) {
    if (node.opset >= std::min(opset, kSettledOpset) || !is_standard(*node.op)) continue;
    const std::optional<PlainNode> latest = as_latest(model, node, node.opset), later = as_latest(model, node, opset);
    if (!latest || latest->op == node.op || (later && later->op == latest->op)) continue;
    if (latest->op->name == "heddle.FromAxis") {
      Wire* rows = model.add(block, "Flatten", node.inputs, {*find_attribute(*latest, "axis")});
      node.inputs = {model.add(block, node.op->name, {rows}), model.add(block, "Shape", node.inputs)};
      node.op = Registry::builtins().get("Reshape");
    } else if (latest->op->name == "heddle.AlongAxis" && node.inputs[0]->type && node.inputs[1]->type) {
      const int rank = node.inputs[0]->type->rank(), own = node.inputs[1]->type->rank();
      const int64_t axis = std::get<int64_t>(find_attribute(*latest, "axis")->value);
      std::vector<int64_t> added(rank - (axis < 0 ? axis + rank : axis) - own);
      std::iota(added.begin(), added.end(), own);
      if (!added.empty())
        node.inputs[1] = model.add(block, "Unsqueeze", {node.inputs[1], model.add_constant(Tensor::of_ints(added))});
    } else {
      continue;
    }
    node.opset = kSettledOpset;
    node.attributes.clear();
  }
}

// A custom op's node says all its attributes in the kinds that ONNX has.
void fit_custom(PlainNode& node) {
  std::erase_if(node.attributes, [](const NamedAttribute& attribute) { return attribute.value.index() == 0; });
  for (auto& [name, value, location] : node.attributes) {
    const AttributeParameter* own = parameter_of(*node.op, name);
    if (own) value = of_kind(convert(value, own->type), '-');
    const auto* real = std::get_if<double>(&value);
    if (real && own && own->type == AttributeType::F64) value = Tensor::of(Scalar::from_float(*real));
  }
  for (const auto* ports : {&node.op->inputs, &node.op->outputs}) {
    const auto list = std::ranges::find(*ports, Arity::List, &Parameter::arity);
    if (list == ports->end() || list + 1 == ports->end()) continue;
    fail_input(node.location, "ONNX can't express {}: its list {} is not its last operand or result", label_of(node),
               quote(list->name));
  }
}

// The nodes that one of ONNX's own ops must stand for.
std::vector<PlainNode*> standard_nodes(Model& model) {
  std::vector<PlainNode*> nodes;
  for (Block* block : blocks_in_use(model)) {
    for (PlainNode& node : block->nodes) {
      if (!node.function && is_standard(*node.op)) nodes.push_back(&node);
    }
  }
  return nodes;
}

// Nothing if it has respelled them all. Otherwise it has changed none.
std::optional<Note> try_opset(Model& model, int opset) {
  const std::vector<PlainNode*> nodes = standard_nodes(model);
  std::vector<PlainNode> spelled;
  for (const PlainNode* node : nodes) {
    if (const Flaw flaw = spell_in(model, spelled.emplace_back(*node), opset))
      return Note{node->location, fmt::format("{}: {}", label_of(*node), *flaw)};
  }
  for (size_t i = 0; i < nodes.size(); ++i) *nodes[i] = std::move(spelled[i]);
  model.opset = opset;
  return std::nullopt;
}

}  // namespace

bool is_standard(const Op& op) { return !op.location; }

void settle_opset(Model& model) {
  for (Block* block : blocks_in_use(model)) {
    for (PlainNode& node : block->nodes) {
      if (std::ranges::count(kMarks, node.op->name) > 0)
        node = {Registry::builtins().get("Identity"), nullptr, model.opset, node.inputs, node.outputs};
      if (!node.function) is_standard(*node.op) ? spell_strictly(model, *block, node) : fit_custom(node);
    }
  }
  std::optional<Note> flaw;
  for (int opset = model.opset; opset <= kLatestOpset; ++opset) {
    for (Block* block : blocks_in_use(model)) expand_old_nodes(model, *block, opset);
    if (!(flaw = try_opset(model, opset))) return;
  }
  fail_input(flaw->location, "ONNX can't express {}", flaw->message);
}

}  // namespace heddle::exporting
