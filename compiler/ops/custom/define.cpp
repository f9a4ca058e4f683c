#include "compiler/ops/custom/define.h"

#include <algorithm>

#include "compiler/frontend/instantiate.h"
#include "compiler/ops/custom/check.h"
#include "compiler/ops/custom/compute/compute.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// What `infer` or `inplace` asks of an output.
struct Demand {
  std::optional<Shape> shape;
  std::optional<DType> dtype;
};

class Definition {
 public:
  Definition(Expansion& node, const OpSpec& spec) : node_(node), spec_(spec) {
    environment_.contents = [&node](Value* value) { return node.contents(value); };
    for (size_t i = 0; i < spec.inputs.size(); ++i) {
      const bool is_list = spec.inputs[i].arity == Arity::List;
      environment_.bind(spec.inputs[i].name, is_list         ? to_datum(node.list(i))
                                             : node.input(i) ? node.input(i)
                                                             : Datum());
    }
    for (const AttributeParameter& attribute : spec.attributes) {
      environment_.bind(attribute.name, to_datum(node.attribute(attribute.name), attribute.type));
    }
  }

  void build(const Registry& callees) {
    for (const Expression& requirement : spec_.requirements) {
      if (evaluate_condition(requirement, environment_)) continue;
      fail_input(requirement.location, "{} requires {}", spec_.name, to_string(requirement));
    }
    if (!spec_.body && spec_.compute.empty()) fail_input(spec_.kernel->location, "'kernel' is not supported yet");
    const std::vector<Values> outputs = spec_.body ? from_body(callees) : from_compute();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node_.output_count(i) == 0) continue;
      check_derived(i, outputs[i]);
      node_.set_outputs(i, outputs[i]);
    }
  }

 private:
  Demand inferred(size_t output) const {
    const OutputSpec& spec = spec_.output_specs[output];
    Demand demand;
    if (spec.dtype) demand.dtype = evaluate_dtype(*spec.dtype, environment_);
    if (!spec.shape) return demand;
    demand.shape = evaluate_shape(*spec.shape, environment_);
    try {
      check_shape(*demand.shape);
    } catch (const InputError& error) {
      fail_input(spec.shape->location, "{}", error.message);
    }
    return demand;
  }

  std::vector<Values> from_body(const Registry& callees) const {
    // A node that only serves an absent output may well read an absent operand.
    std::vector<std::string> wanted;
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      if (node_.output_count(i) > 0) wanted.push_back(spec_.outputs[i].name);
    }
    const bool wants_all = wanted.size() == spec_.outputs.size();
    Definitions defined =
        instantiate(node_, callees, wants_all ? *spec_.body : needed_nodes(callees, *spec_.body, wanted), environment_);
    std::vector<Values> outputs(spec_.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node_.output_count(i) == 0) continue;
      const Parameter& output = spec_.outputs[i];
      const Data* list = output.arity == Arity::List ? defined.at(output.name).as<Data>() : nullptr;
      for (const Datum& item : list ? *list : Data()) outputs[i].push_back(*item.as<Value*>());
      if (!list) outputs[i] = {value_named(defined, {output.name, spec_.output_specs[i].location})};
    }
    return outputs;
  }

  std::vector<Values> from_compute() const {
    std::vector<ComputeOutput> wanted;
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      const Parameter& output = spec_.outputs[i];
      wanted.push_back({.name = output.name, .is_wanted = node_.output_count(i) > 0});
      if (!wanted.back().is_wanted) continue;
      wanted.back().dtype = output.in_place ? node_.input(*output.in_place)->dtype() : inferred(i).dtype;
    }
    std::vector<Values> outputs;
    for (Value* value : elaborate_compute(node_, spec_.compute, environment_, wanted)) outputs.push_back({value});
    return outputs;
  }

  void check_derived(size_t position, const Values& values) const {
    const Parameter& output = spec_.outputs[position];
    const OutputSpec& spec = spec_.output_specs[position];
    const Demand demand = inferred(position);
    for (const Value* value : values) {
      const TensorType stated{demand.dtype.value_or(value->dtype()), demand.shape.value_or(value->shape())};
      if (stated == value->type) continue;
      fail_input((stated.shape != value->shape() ? spec.shape : spec.dtype)->location,
                 "'infer' makes {} {}, but the definition makes it {}", quote(output.name), to_string(stated),
                 to_string(value->type));
    }
    if (!output.in_place) return;
    const Values& inputs = node_.list(*output.in_place);
    if (std::ranges::equal(values, inputs, {}, &Value::type, &Value::type)) return;
    const auto show = [](const Values& list) { return join(list, ", ", [](Value* v) { return to_string(v->type); }); };
    fail_input(spec.location, "{} is in-place with {}, so it must be {}, but it is {}", quote(output.name),
               quote(spec_.inputs[*output.in_place].name), show(inputs), show(values));
  }

  Expansion& node_;
  const OpSpec& spec_;
  Environment environment_;
};

}  // namespace

void define_custom(Expansion& node, const OpSpec& spec, const Registry& callees) {
  Definition(node, spec).build(callees);
}

}  // namespace heddle
