// Ops that are there for their side effects. Each is a call of one of the runtime's own host functions.
#include "compiler/ir/external.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {
namespace {

void call_host(Expansion& e, const Values& operands) {
  HostCall call{.op = e.op().name,
                .input_counts = {static_cast<int32_t>(operands.size())},
                .attributes = {{.strings = {e.has("message") ? e.get<std::string>("message") : ""}}}};
  for (const Value* operand : operands) {
    call.tensors.push_back({operand->type.capacity(), {.index = static_cast<int32_t>(call.tensors.size())}});
  }
  const External external{.op = e.op().name, .host = std::move(call), .side_effect = true};
  e.graph().add_node(ExternalCall{std::make_shared<External>(external)}, operands, {}, {});
}

// Only one byte goes to the host.
void assert_all(Expansion& e) {
  const Value* holds = e.input(0);
  call_host(e, {reduce_axes(e, ReduceOp::Min, holds->type, axis_range(0, holds->rank()), elements_of(holds), false)});
}

constexpr Definition kEffectOps[] = {
    {"heddle.Print", "values* -> ; message:string", "Writes the message and the values to standard error.",
     [](Expansion& e) { call_host(e, e.list(0)); }},
    {"heddle.Assert", "condition:bool -> ; message:string",
     "Fails the run, with the message, unless every element is true.", assert_all},
};

}  // namespace

void add_effects(Registry& registry) {
  add_all(registry, kEffectOps, [](Op& op) { op.traits.side_effect = true; });
}

}  // namespace heddle::builtin
