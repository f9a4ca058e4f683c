#include "passes/common/kernel_calls.h"

#include <memory>
#include <utility>

#include "passes/common/numbering.h"
#include "passes/common/statements.h"
#include "runtime/support/overloaded.h"

namespace heddle {

KernelCall call_of(Kernel kernel, const Values& inputs, const std::vector<ValueType>& types) {
  for (const Value* input : inputs) kernel.inputs.push_back({input->dtype(), input->type.size()});
  for (const ValueType& type : types) kernel.outputs.push_back({type.dtype, type.size()});
  return {.kernel = std::make_shared<Kernel>(std::move(kernel))};
}

Node* add_kernel_call(Graph& graph, Kernel kernel, const std::vector<ValueType>& types,
                      const std::vector<const Node*>& sources, const std::vector<Origin>& sites) {
  Values inputs;
  std::vector<int> own_sites;
  change_roots(kernel, [&](Term root) {
    return transform(root, [&](Term part) {
      if (part.kind() == TermKind::Checked)
        return checked(part.operand(0), part.extent(), number(own_sites, part.id()));
      if (part.kind() != TermKind::Read) return part;
      return read(number(inputs, graph.source_of(part)), part.dtype(), {offset_of(graph, part)});
    });
  });
  kernel.site_count = static_cast<int>(own_sites.size());
  KernelCall call = call_of(std::move(kernel), inputs, types);
  for (const Node* node : sources) number(call.sources, node->origin.label);
  for (const int site : own_sites) call.sites.push_back(sites[site]);
  return graph.add_node(std::move(call), inputs, types, sources.back()->origin);
}

const AttentionKernel* as_attention(const Node& node) {
  const auto* call = node.as<KernelCall>();
  return call ? std::get_if<AttentionKernel>(&call->kernel->form) : nullptr;
}

std::vector<std::vector<Store>*> store_lists(Kernel& kernel) {
  using Lists = std::vector<std::vector<Store>*>;
  return std::visit(
      Overloaded{[](PointwiseKernel& form) { return Lists{&form.stores}; },
                 [](RowKernel& form) { return Lists{&form.row_stores, &form.element_stores}; },
                 [](ContractionKernel& form) { return Lists{&form.stores}; }, [](auto&) { return Lists(); }},
      kernel.form);
}

}  // namespace heddle
