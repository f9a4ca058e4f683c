#include "compiler/ops/custom/external.h"

#include "compiler/ops/custom/check.h"
#include "compiler/ops/custom/define.h"
#include "compiler/ops/custom/launch.h"
#include "compiler/ops/custom/plugin.h"
#include "runtime/include/heddle/plugin.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

class ExternalDefinition {
 public:
  ExternalDefinition(Expansion& node, const OpSpec& spec)
      : node_(node), spec_(spec), environment_(checked_operands(node, spec)) {}

  void build(const std::shared_ptr<const Op>& portable) {
    external_->op = spec_.name;
    external_->side_effect = node_.op().traits.side_effect;
    const Values& inputs = node_.graph().inputs();
    const std::vector<ValueType> types = portable ? derived_types(portable) : stated_types();
    const Values outputs = node_.graph().add_node(ExternalCall{external_}, inputs, types, {})->outputs;
    auto next = outputs.begin();
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      const Parameter& output = spec_.outputs[i];
      const Values values(next, next + count_of(i));
      next += count_of(i);
      node_.set_outputs(i, values);
      environment_.bind(output.name, to_datum(values, output.arity));
      for (size_t item = 0; item < values.size(); ++item) {
        external_->in_place.push_back(output.in_place ? std::optional(node_.list(*output.in_place)[item]->position)
                                                      : std::nullopt);
      }
    }
    if (spec_.kernel) add_kernel(outputs);
    if (spec_.plugin && spec_.plugin->run) add_host_call(outputs);
  }

 private:
  // An in-place output is written whether the node wants it or not.
  int count_of(size_t output) const {
    const std::optional<size_t> input = spec_.outputs[output].in_place;
    return input ? static_cast<int>(node_.list(*input).size()) : node_.output_count(output);
  }

  std::vector<ValueType> derived_types(const std::shared_ptr<const Op>& portable) {
    Request request{.op = portable};
    for (size_t i = 0; i < spec_.inputs.size(); ++i) {
      const Values& values = node_.list(i);
      const bool is_list = spec_.inputs[i].arity == Arity::List;
      request.operands.push_back(is_list ? Operand(std::vector<Operand>(values.begin(), values.end()))
                                         : node_.input(i));
    }
    for (const AttributeParameter& attribute : spec_.attributes) {
      request.attributes.push_back({attribute.name, node_.attribute(attribute.name)});
    }
    for (size_t i = 0; i < spec_.outputs.size(); ++i)
      request.outputs.emplace_back(count_of(i) > 0 ? spec_.outputs[i].name : "");
    external_->portable = node_.resolve(std::move(request)).definition;
    if (external_->portable->inputs().size() > node_.graph().inputs().size()) {
      fail_input("its body is random, and a kernel can't draw the same numbers");
    }
    std::vector<ValueType> types;
    for (const Output& output : external_->portable->outputs()) types.push_back(output.value->type);
    return types;
  }

  std::vector<ValueType> stated_types() {
    const std::vector<PartialType> answers =
        spec_.plugin ? ask_plugin(node_, spec_) : std::vector<PartialType>(spec_.outputs.size());
    std::vector<ValueType> types;
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      if (count_of(i) == 0) continue;
      const PartialType inferred = inferred_type(spec_.output_specs[i], environment_);
      const PartialType stated{answers[i].shape ? answers[i].shape : inferred.shape,
                               answers[i].dtype ? answers[i].dtype : inferred.dtype};
      const std::optional<size_t> source = default_source(spec_, i);
      std::vector<ValueType> own;
      for (size_t item = 0; std::cmp_less(item, count_of(i)); ++item) {
        const bool copies = !stated.shape || !stated.dtype;
        if (copies && node_.list(*source).empty()) {
          fail_input(spec_.output_specs[i].location, "{} takes its type from {}, which is absent",
                     quote(spec_.outputs[i].name), quote(spec_.inputs[*source].name));
        }
        own.push_back(stated.completed_by(copies ? node_.list(*source)[item]->type : ValueType()));
        check_shape(own.back().shape);
      }
      own = agreed_types(node_, spec_, i, std::move(own), inferred);
      types.insert(types.end(), own.begin(), own.end());
    }
    return types;
  }

  void add_kernel(const Values& outputs) {
    Values buffers = node_.graph().inputs();
    buffers.insert(buffers.end(), outputs.begin(), outputs.end());
    UserKernel& kernel = external_->kernel.emplace(resolve_launch(*spec_.kernel, environment_, buffers));
    std::vector<bool> is_passed(buffers.size());
    for_each_address(kernel.launch, [&](const Argument::Address& address) {
      if (std::cmp_less(address.slice.index, buffers.size())) is_passed[address.slice.index] = true;
    });
    size_t position = buffers.size() - outputs.size();
    for (size_t i = 0; i < spec_.outputs.size(); position += count_of(i++)) {
      if (spec_.outputs[i].in_place || count_of(i) == 0 || is_passed[position]) continue;
      fail_input(spec_.kernel->location, "the output {} is not among the kernel's arguments",
                 quote(spec_.outputs[i].name));
    }
  }

  void add_host_call(const Values& outputs) {
    HostCall& call = external_->host.emplace(host_call_for(node_, spec_));
    for (size_t i = 0; i < spec_.outputs.size(); ++i) call.output_counts.push_back(count_of(i));
    for (const Value* output : outputs) {
      call.tensors.push_back({output->type.capacity(), {.index = static_cast<int32_t>(call.tensors.size())}, true});
    }
  }

  Expansion& node_;
  const OpSpec& spec_;
  Environment environment_;
  // The node needs its outputs before they can be passed, so this is finished after the node is made.
  std::shared_ptr<External> external_ = std::make_shared<External>();
};

}  // namespace

void define_external(Expansion& node, const OpSpec& spec, const std::shared_ptr<const Op>& portable) {
  ExternalDefinition(node, spec).build(portable);
}

}  // namespace heddle
