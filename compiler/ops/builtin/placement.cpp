#include "compiler/builder/builder.h"
#include "compiler/ir/shard.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"

namespace heddle::builtin {
namespace {

void shard(Expansion& e) {
  Value* input = e.input(0);
  const Shard layout = parse_shard(e.get<std::vector<std::string>>("layout"), input->rank());
  e.set_output(0, e.graph().add_node(layout, {input}, {input->type}, e.origin)->outputs[0]);
}

constexpr Definition kPlacementOps[] = {
    {"heddle.Shard", "input -> output; layout!:string[]",
     "The identity, with a value that is split(AXIS), replicate or partial on each axis of its scope's mesh.", shard},
};

}  // namespace

void add_placement(Registry& registry) { add_all(registry, kPlacementOps); }

}  // namespace heddle::builtin
