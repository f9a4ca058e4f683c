// The signatures of the ops on sequences and optionals. Those are not values of a graph, so these ops have no
// definitions: compiler/document/sequences.cpp works them out as a file's nodes are added.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"

namespace heddle::builtin {
namespace {

void has_no_node(Expansion&) { fail_input("it can't be a node of a typed graph"); }

constexpr Definition kSequenceOps[] = {
    {"SequenceEmpty", "-> output*; dtype:dtype",
     "A sequence of no tensors. The first to be inserted decides its dtype.", has_no_node},
    {"SequenceConstruct", "inputs*:any -> output_sequence*", "A sequence of its operands.", has_no_node},
    {"SequenceInsert", "input_sequence*:any tensor:=input_sequence position?:index -> output_sequence*",
     "The sequence with one more tensor, by default at its end.", has_no_node},
    {"SequenceErase", "input_sequence* position?:index -> output_sequence*",
     "The sequence without one tensor, by default its last.", has_no_node},
    {"SequenceAt", "input_sequence* position:index -> tensor", "The tensor at a position.", has_no_node},
    {"SequenceLength", "input_sequence* -> length", "The number of tensors, which is a constant.", has_no_node},
    {"SplitToSequence", "input split?:index -> output_sequence*; axis=0 keepdims=1",
     "Cuts an axis into pieces of the listed lengths, or of one length, or by default of length 1. Only then may "
     "`keepdims` remove the axis.",
     has_no_node},
    {"ConcatFromSequence", "input_sequence* -> concat_result; axis!:i64 new_axis=0",
     "Joins the tensors along an axis, or stacks them along a new one.", has_no_node},
    {"SequenceMap", "input_sequence* additional_inputs* -> out_sequence*",
     "Applies the graph body to the tensors at each position of its sequences. A tensor operand serves every position.",
     has_no_node},
    {"Optional", "input? -> output; type:string",
     "An optional that holds a tensor or a sequence, or with no operand an empty one. Only an export needs its `type`, "
     "such as 'f32' or 'sequence of f32'.",
     has_no_node},
    {"OptionalHasElement", "input? -> output", "Whether an optional holds anything, which is a constant.", has_no_node},
    {"OptionalGetElement", "input? -> output", "What an optional holds. It must not be empty.", has_no_node},
};

}  // namespace

void add_sequences(Registry& registry) {
  add_all(registry, kSequenceOps, [](Op& op) { op.traits.control = op.name == "SequenceMap"; });
}

}  // namespace heddle::builtin
