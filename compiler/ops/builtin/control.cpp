// The signatures of the ops that have graph attributes. Their nodes are made by compiler/document/control_flow.cpp,
// since a graph's meaning depends on the names around it.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/upgrade.h"

namespace heddle::builtin {
namespace {

void needs_graphs(Expansion&) { fail_input("it needs its graph attributes"); }

void upgrade_scan(Request& request) {
  if (request.opset >= 9) return;
  if (!request.operands.empty() && !std::holds_alternative<std::monostate>(request.operands[0])) {
    fail_input("sequence_lens is not supported");
  }
  add_attribute(request, "scan_input_directions", take_attribute(request, "directions", AttributeType::I64s));
}

constexpr Definition kControlOps[] = {
    {"If", "cond:bool -> outputs*", "The outputs of the graph then_branch if cond holds, else those of else_branch.",
     needs_graphs},
    {"Loop", "M?:i64 cond?:bool v_initial* -> v_final_and_scan_outputs*",
     "Runs the graph body at most M times, while its condition holds.", needs_graphs},
    {"Scan",
     "initial_state_and_scan_inputs* -> final_state_and_scan_outputs*; num_scan_inputs!:i64 scan_input_axes:i64[] "
     "scan_input_directions:i64[] scan_output_axes:i64[] scan_output_directions:i64[]",
     "Runs the graph body on each slice of the scan inputs.", needs_graphs, upgrade_scan},
};

}  // namespace

void add_control(Registry& registry) {
  add_all(registry, kControlOps, [](Op& op) { op.traits.control = true; });
}

}  // namespace heddle::builtin
