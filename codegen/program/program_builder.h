// Gives a graph's values their places in a program, and collects the instructions that read and write them.
//
// Whoever translates a node asks for slices and appends instructions. A temporary lives from the first instruction that
// names it to the last, or to the end of a loop that it enters. It gets its place in the arena at the end, so no
// translator thinks about lifetimes. A ranged value has room for its capacity, and its slice names its live bytes.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/ir/formula_table.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/growing_value.h"
#include "compiler/ir/target.h"
#include "runtime/program/program.h"

namespace heddle {

class ProgramBuilder {
 public:
  // The nodes will be translated in this order.
  ProgramBuilder(const Graph& graph, const GrowingValues& growing, std::span<Node* const> order, const Target& target);

  // Where the value lies. It is chosen on the first call.
  Slice slice_of(const Value* value);
  // Puts a value where another lies, which must have room for it in every step.
  void place(const Value* value, Slice home);
  // The slice of an output that its node writes in place: the input's own if nothing else will read that, else a copy.
  Slice start_as(const Value* output, const Value* input);
  // Space that nothing else ever uses.
  Slice add_permanent(int64_t bytes);
  // Work space for the instructions of one node.
  Slice add_temporary(int64_t bytes);
  // A status word for each message.
  Slice add_checks(const std::vector<std::string>& messages);
  // The i64 values of these sizes.
  Slice add_sizes(const Terms& sizes);
  FormulaTable& formulas() { return formulas_; }
  int add_kernel(KernelImage image);
  // Appends to `prepare` if the node depends on constants alone, else to `step`.
  void add_instruction(const Node& node, Instruction instruction);
  std::vector<Instruction>& instructions_of(const Node& node);
  // Calls `translate` for the nodes of a Control node's region, which run in `prepare` if that node does.
  void inside(const Node& control, const std::function<void()>& translate);

  Program finish() &&;

 private:
  Slice choose_slice(const Value* value);
  Slice whole(Storage storage, size_t index) const;
  void copy_output(size_t position, const Slice& from, const Slice& to);
  Slice destination(size_t position) const;
  void set_aside_variables();
  void plan_arena(std::vector<Instruction>& instructions);

  const Graph& graph_;
  FormulaTable formulas_;
  Program program_;
  std::unordered_map<const Value*, Slice> slices_;
  std::unordered_set<const Node*> has_instructions_;
  std::map<size_t, Slice> set_aside_;  // By output: where the old value of the variable that it is has been put.
  // Regions have their own Constant nodes, which share the bytes of the outer graph's.
  std::map<std::pair<const std::byte*, int64_t>, int32_t> constants_;
  std::map<std::vector<Live>, int64_t> size_lists_;  // Where each starts in the block of sizes.
  bool is_preparing_ = false;
  // Until `finish`, an Arena slice's index says which of these it lies in.
  std::vector<int64_t> temporary_bytes_;
};

}  // namespace heddle
