// The typed SSA graph that every stage works on. Read its fields freely; change it only through Graph and Builder.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "compiler/ir/attribute.h"
#include "compiler/ir/grouping.h"
#include "compiler/ir/sweep.h"
#include "compiler/terms/term.h"
#include "runtime/support/error.h"

namespace heddle {

class Graph;
struct DeviceGraph;
struct External;
struct Kernel;
struct Node;
struct Op;
struct Transcript;
struct Transfer;

struct Use {
  Node* node;
  int position;  // In the node's inputs.
};

struct Value {
  ValueType type;
  std::string name;          // For people: it may be empty or repeated.
  int id = 0;                // Unique in its graph, and below Graph::value_limit().
  Node* producer = nullptr;  // Null for a graph input.
  int position = 0;          // In the producer's outputs, or the graph's inputs.
  bool is_const = false;     // It depends on constants alone, and on no size.
  // Its contents, where inference had to compute them, or where the caller gave an input for shapes to depend on.
  std::optional<Tensor> known;
  // For a few elements of which some follow from sizes and constants, as those of a shape do: those as terms, in order,
  // and the others as null. It is empty for any other value.
  Terms elements;
  std::vector<Use> uses;  // In no particular order.
  int output_uses = 0;    // How many of the graph's outputs it is.

  DType dtype() const { return type.dtype; }
  const Dims& shape() const { return type.shape; }
  int rank() const { return type.rank(); }
  bool is_used_once() const { return output_uses == 0 && uses.size() == 1; }  // By a node, and not as an output.
  bool is_used() const { return output_uses > 0 || !uses.empty(); }
};

using Values = std::vector<Value*>;
std::vector<ValueType> types_of(std::span<Value* const> values);

// Where a node came from. Every pass hands it on to the nodes that it makes.
struct Origin {
  Location location;
  std::string label;  // "MatMul 'h'"
  std::string scope;
  int order = 0;  // The node's position in its file.
  // It computes a value again for a gradient, so it must not be merged or fused with the nodes that did so first.
  bool recomputes = false;
  std::string part;  // Inside a custom op, the statement or the node of its definition: "'scores'".
};

// A use of an op of the registry, built-in or custom. Only Builder makes one. The node's inputs and outputs must have
// the types of its definition's, and be as many as the counts add up to. The pass `lower` removes every Call.
struct Call {
  std::shared_ptr<const Op> op;
  // These three run parallel to the op's signature. A count of 0 is an absent operand. A random node has two more
  // inputs, after its operands: see random.h.
  std::vector<Attribute> attributes;
  std::vector<int> input_counts, output_counts;
  // What the op means for these types and attributes, in simpler nodes. Equal calls share it, so it never changes.
  std::shared_ptr<const Graph> definition;
};

// A tensor that is known when compiling. The node must have no inputs, and one output of the tensor's type. If
// it is empty, that type may be ranged, with the tensor's as its capacity.
struct Constant {
  Tensor tensor;
};

// What find-contractions has learnt about a statement: that it is the matrix product
//
//   output[batch, m, n] = sum(k: a(batch, m, k) * b(batch, k, n)).
//
// The statement must have exactly these extents and this body. `a` must not use the index n, nor `b` the index m. With
// segments, the statement spells their meaning out in plain terms: see passes/common/contractions.h.
struct Contraction {
  enum Axis : uint8_t { kBatch, kM, kN, kK };  // The ids of the indices, here and in a ContractionKernel.
  Dim batch, m, n, k;
  Term a, b;
  bool b_is_packed = false;  // The pass pack-weights has laid `b` out in panels.
  std::optional<Segments> segments;
  bool operator==(const Contraction&) const = default;
};

// An index statement: output[i...] = body, or a reduction of the body. The node must have one output, whose dtype,
// widened, is the body's. The output's axes are the indices 0 to rank - 1 and the reduced ones follow. The body may use
// only those indices, none of which has the fixed extent 0, and no Local. Each Read names one of the node's inputs by
// its position, and has that input's dtype and rank. The pass form-kernels removes every Statement.
struct Statement {
  Term body;
  std::optional<ReduceOp> reduction;  // It must be set exactly if there are reduced axes.
  Dims reduced;
  // It was made in order to be stored, so fusion keeps it out of its readers. It must be a map.
  bool is_staged = false;
  std::optional<Contraction> contraction;
  bool operator==(const Statement&) const = default;
};

// Statements that read each other at earlier steps along one axis. The node has an output for each member. A Read names
// one of the node's inputs or, with an id past those, one of its outputs. A member reads the members before it at its
// own step or an earlier one, and the others only at earlier ones. The pass lower-recurrences removes every Recurrence.
struct Recurrence {
  struct Member {
    Statement statement;
    int axis;  // That of its steps. It has the same extent in all members.

    bool operator==(const Member&) const = default;
  };
  std::vector<Member> members;
  bool runs_backwards = false;  // The first step is then at the end of the axis.

  bool operator==(const Recurrence&) const = default;
};

// A launch of a kernel, which is fused statements or a Sweep, ready for a schedule. The node's inputs and outputs must
// match the kernel's buffers in order, dtype and size. There must be a site for each of the kernel's checks.
struct KernelCall {
  std::shared_ptr<const Kernel> kernel;
  std::vector<std::string> sources;  // The labels of the nodes that it came from.
  std::vector<Origin> sites;         // Whom each Checked term blames, by id.
  std::string scope;                 // That of the source which does most of the work, if that is not the last.
};

// A call of a user's kernel or a plugin's function, which no pass looks into. An output that starts as an input's
// buffer must have that input's type. If there is a portable graph, it must have the node's input and output types.
struct ExternalCall {
  std::shared_ptr<const External> external;
};

// Control flow. Each region is a closed graph, which must have one input of the same type for each of the node's.
// Passes change a region in place, so once the graph is lowered no two nodes may share one.
struct Control {
  enum class Kind : uint8_t {
    // It has two regions, and carries nothing. The node's outputs are those of region 0 if input 0, which must be one
    // bool, is true, and else those of region 1.
    Branch,
    // It has one region. The inputs are an i64 limit, the carried values, and those that stay the same. The first
    // carried value is a bool that ends the loop. The region gets the iteration's number in place of the limit. It
    // gives the next carried values, of the same types, and then values that the node's outputs stack along a new
    // first axis.
    Loop,
  };
  Kind kind;
  std::vector<std::shared_ptr<Graph>> regions;
  int carried = 0;
  // The measured sizes that the node defines, which occur by themselves as dims of its outputs. A Branch's takes the
  // length of that axis in the region that ran. A Loop has at most one: the number of times that it ran, which is then
  // the length of its stacks.
  Terms sizes;
  std::string bound;  // For that number, as in a Measure.
};

// Defines a size from data. The node must have one input, an i64 of rank 0, and no outputs. A step fails if the input
// is outside the size's range.
struct Measure {
  Term size;
  std::string bound;  // The name under which the user gave the top of that range, if it was the user.
  bool operator==(const Measure&) const = default;
};

// The identity, which says how its value lies on its scope's mesh of devices. The node must have one input and one
// output, of the same type, and may split only axes that the value has. The pass `place` removes every Shard.
struct Shard {
  static constexpr int kReplicate = -1, kPartial = -2;
  std::vector<int> layout;  // For each axis of the mesh: the axis of the value that it splits, or one of those two.
  bool operator==(const Shard&) const = default;
};

// One device's side of a transfer, whose slices are not places yet. Only the pass `place` makes one. Its inputs must be
// what it sends, if anything, and then the last output of the transfer before it, if any. Its outputs must be what it
// receives, if anything, and then an empty value. That chain keeps the order that all devices have agreed on, whatever
// the passes do.
struct TransferCall {
  std::shared_ptr<const Transfer> transfer;
};

using Operation = std::variant<Call, Constant, Statement, Sweep, KernelCall, ExternalCall, Control, Shard, TransferCall,
                               Measure, Recurrence>;

// The origin of a node of a definition, once that stands in for the node at `outer`.
Origin origin_within(Origin outer, const Origin& inner);

struct Node {
  Operation operation;
  Values inputs, outputs;  // None is null.
  Origin origin;
  int id = 0;  // Unique in its graph, below Graph::node_limit(), and larger for a later node.
  bool erased = false;
  // The sizes that its outputs' types and its operation use, and those that it defines. No size is in both.
  Terms sizes, defined_sizes;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  // For a Call: the values of one parameter of its signature.
  std::span<Value* const> operand(size_t parameter) const;
  std::span<Value* const> result(size_t parameter) const;

  // Empty unless it is a Control.
  std::span<const std::shared_ptr<Graph>> regions() const;
  bool has_side_effect() const;
  bool is_random() const;
  // It is, or holds, a heddle.Grad or the mark on one of its operands. Until gradients are built it is never constant.
  bool awaits_gradients() const;
  // Its outputs follow from its inputs and it does nothing else, so it may be folded, or merged with its like.
  bool is_pure() const;

 private:
  friend class Graph;
  std::vector<int> use_positions_;  // Where each input lists this node, so that it can be unlisted at once.
};

struct Output {
  std::string name;
  Value* value;
};

// What must be true of the sizes for the graph's types to be right, where that can't be decided when compiling. It is
// checked as soon as its sizes are known, and in a region only when that runs.
struct Requirement {
  Term condition;       // A bool of sizes in integer arithmetic, as a Dim is. In a region it may be plain false.
  std::string message;  // What is wrong if it fails, after the node's label: "Add 'y': shapes ... don't broadcast".
  Location location;
};

class Graph {
 public:
  Value* add_input(std::string name, ValueType type);
  void add_output(std::string name, Value* value);
  // A variable is one more input, after all others, and its update one more output of the same name, after all others.
  // So a pass that keeps the outputs' values needn't know of them. A new variable's update is itself.
  Value* add_variable(std::string name, Tensor initial);
  void set_update(const Value* variable, Value* update);
  // Checks nothing: nodes come from Builder, or from a pass that keeps types right.
  Node* add_node(Operation operation, Values inputs, std::vector<ValueType> types, Origin origin);

  void set_input(Node* node, int position, Value* value);
  // Points every use, outputs included, at another value of the same type.
  void replace_uses(Value* from, Value* to);
  // Its outputs must be unused. The node stays addressable, marked `erased`, while the graph lives.
  void erase(Node* node);
  // One whose condition is there already is dropped. Whoever copies a graph must copy these too.
  void require(Requirement requirement);

  const Values& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  // The inputs and outputs that are the caller's.
  std::span<Value* const> arguments() const { return {inputs_.data(), inputs_.size() - initial_values_.size()}; }
  std::span<const Output> results() const { return {outputs_.data(), outputs_.size() - initial_values_.size()}; }
  // These three run parallel.
  std::span<Value* const> variables() const { return std::span(inputs_).last(initial_values_.size()); }
  std::span<const Output> updates() const { return std::span(outputs_).last(initial_values_.size()); }
  const std::vector<Tensor>& initial_values() const { return initial_values_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  // The live nodes, each after its predecessors and otherwise in file order, side effects first. It sorts anew on each
  // call.
  std::vector<Node*> nodes() const;
  // The nodes that must run before one: the producers of its inputs, and the definers of the sizes that it uses.
  std::vector<Node*> predecessors(const Node& node) const;
  // Null for a size that inputs bind, or that a graph around this one defines.
  Node* definer_of(Term size) const;
  // The sizes that nodes and requirements use and that no node defines, and those that nodes define, each in a
  // repeatable order.
  Terms outer_sizes() const;
  Terms defined_sizes() const;
  // Whether it has a side effect, or something uses an output of it or a size that it defines.
  bool is_needed(const Node& node) const;

  // Whether any node has, or is.
  bool has_side_effect() const { return side_effects_ > 0; }
  bool is_random() const { return random_nodes_ > 0; }
  bool awaits_gradients() const { return awaiting_nodes_ > 0; }

  Node* node(int id) const { return nodes_[id].get(); }
  Value* value(int id) const { return values_[id].get(); }
  // The value that a Read names by its ValueId.
  Value* source_of(Term read) const { return value(static_cast<int>(read.value_id())); }
  int value_limit() const { return static_cast<int>(values_.size()); }
  int node_limit() const { return static_cast<int>(nodes_.size()); }

  // Once it is placed on several devices: what each does, in ascending order. Only its ports matter from then on.
  std::vector<std::shared_ptr<DeviceGraph>> parts;
  // Null unless the graph is to be exported.
  std::shared_ptr<Transcript> transcript;

 private:
  Value* add_value(ValueType type);
  Value* append_input(std::string name, ValueType type);
  static void link(Node* node, int position);
  static void unlink(Node* node, int position);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<std::unique_ptr<Value>> values_;
  Values inputs_;
  std::vector<Output> outputs_;
  std::vector<Tensor> initial_values_;
  std::vector<Requirement> requirements_;
  struct SizeUse {
    int order = 0, count = 0;
    Node* definer = nullptr;
  };
  SizeUse& use_of(Term size);
  Terms sizes_where(const std::function<bool(const SizeUse&)>& keep) const;
  std::unordered_map<Term, SizeUse> sizes_;
  int side_effects_ = 0, random_nodes_ = 0, awaiting_nodes_ = 0;
};

// The tensor of a value that a Constant node makes, else null.
const Tensor* constant_of(const Value* value);

// Visits a graph, and then the regions that it has after the visit, and theirs.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);
// The nodes of a graph and of its regions, at any depth. A Control node comes before those inside it.
std::vector<Node*> nested_nodes(const Graph& graph);

// Removes the nodes that are not needed.
void remove_dead_nodes(Graph& graph);

}  // namespace heddle
