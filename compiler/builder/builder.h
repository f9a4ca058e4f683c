// The one way to make nodes. It checks signatures and infers types, so an ill-typed node cannot exist.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "compiler/ir/op.h"

namespace heddle {

// An element of a value, for the body of a statement that is being built. Subscripts must be in range, or wrapped in
// `checked`, wherever a select doesn't avoid them.
Term read(const Value* value, const Terms& subscripts);
// Reads with NumPy's broadcasting: the last subscripts apply, and an axis of size 1 ignores its own.
Term read_broadcast(const Value* value, const Terms& subscripts);
// Nothing unless the shapes broadcast at every size. Builder::broadcast also takes those that may.
std::optional<Dims> broadcast(const Dims& a, const Dims& b);

class Builder {
 public:
  explicit Builder(Graph& graph, Origin from = {});
  // For a region of a node that `around` is making. It takes that builder's origin and bounds.
  Builder(Graph& graph, Builder& around);
  ~Builder();

  // Given to the nodes that are made from now on, and to their errors.
  Origin origin;
  // If it is set, `contents` asks it about an input of the graph.
  std::function<Tensor(const Value*)> input_contents;
  // Gives the most that a length of the named value may be, where that depends on data and nothing else limits it. If
  // it is not set or gives nothing, such a node is refused.
  std::function<std::optional<int64_t>(const std::string& value)> bound_of;
  // Gives the value that a random node draws from: see random.h. If it is not set, such a node is refused.
  std::function<Value*()> random_source;

  Graph& graph() { return graph_; }
  // In an op's definition: the value of the graph around it that an input stands for, so that a proof can look at how
  // that was made. The definition then suits no other node.
  const Value* argument_of(const Value* input);

  // The node's outputs are the requested ones that are present, in order. On an error the graph is unchanged.
  Node* call(Request request);
  // What `call` would make, without adding it: its definition has the output types.
  Call resolve(Request request);

  Value* constant(Tensor tensor);
  // result[i...] = body(i), cast to the type's dtype. The body is not asked for if the result is empty.
  Value* map(const ValueType& type, const std::function<Term(const Terms& i)>& body);
  // result[i...] = the reduction of body(i, k) over all k, in the type's dtype, widened.
  Value* reduce(const ValueType& type, ReduceOp op, const Dims& extents,
                const std::function<Term(const Terms& i, const Terms& k)>& body);
  // The same, from a body whose indices are already numbered as a Statement's are. Its Reads name values, which become
  // the node's inputs.
  Value* statement(const ValueType& type, Statement statement);

  // A value's contents, computed now. If they depend on an input that wasn't given, the InputError names it.
  Tensor contents(Value* value);
  // The same, if they can be had, and without long work on what is not constant.
  std::optional<Tensor> try_contents(Value* value);

  // The elements of a value that a shape depends on, which must have a fixed size. Each is a constant, a term of
  // sizes, or else a Read of the value. Compute a length from them, and give it to `length`. A VariesError
  // passes through, so that a loop may be unrolled instead.
  Terms elements(Value* value);
  // An integer term with no indices as a dim. If it depends on data, this adds the nodes that measure it, and a step
  // fails unless it is from 0 to the capacity of `most`. Without `most`, the limit is the user's bound.
  Dim length(Term value, std::optional<Dim> most = {});
  // A new size for a Control node to define, with the same limit.
  Dim new_size(std::optional<Dim> most = {});
  // The name under which `bound_of` is asked: the first output of the user's node that is being made. Setting
  // it in an op's definition does nothing.
  const std::string& subject() { return outermost().subject_; }
  void set_subject(std::string name);

  // A condition on sizes, which is checked now if it can be, and else when they are known. The message is made only if
  // the condition is not certain.
  void require(Term condition, const std::function<std::string()>& message);
  // Requires that two dims are equal, and gives the one to go on with. Either may then be the extent of a subscript of
  // an axis that has the other.
  Dim agree(Dim a, Dim b, const std::function<std::string()>& message);
  // Requires that a dim is at least this, and gives it with that range.
  Dim at_least(Dim dim, int64_t least, const std::function<std::string()>& message);
  // NumPy's broadcasting, except that a ranged dim never stretches: it must be equal to the other, unless that is 1.
  Dims broadcast(const Dims& a, const Dims& b);

 protected:
  // Builds a graph whose inputs stand for `arguments`, which are values of the outer builder's.
  Builder(Graph& graph, Builder& outer, Values arguments);

 private:
  struct Cache;
  struct Resolved;
  Resolved resolve_operands(Request request);
  Value* fold_elements(const ValueType& type, const Statement& statement, Terms& elements);
  std::optional<Tensor> cheap_contents(Value* value);
  Builder& outermost();
  Builder& root();  // The outermost, through regions too.
  std::shared_ptr<const Graph> define(const Call& call, const Values& arguments);

  Graph& graph_;
  std::shared_ptr<Cache> cache_;
  Builder *outer_ = nullptr, *around_ = nullptr;  // That of a definition, and that of a region.
  Values arguments_;
  int depth_ = 0;
  std::vector<int> seen_;       // The arguments whose contents the graph depends on.
  bool is_particular_ = false;  // It asked for contents that it couldn't have, so it suits no other node.
  // In the outermost builder: the first output of the node that is being made, and how many sizes that has measured.
  std::string subject_;
  int measured_ = 0;
  // In the root: the steps that `try_contents` may still take on what is not constant, and whether it is at work.
  int64_t spare_steps_ = 1 << 22;
  bool is_trying_ = false;
};

// What an op's definition is written against: the operands and attributes of one node, and a builder for its meaning.
class Expansion : public Builder {
 public:
  const Op& op() const { return *call_.op; }

  // By position in the signature. Null, or empty, if absent.
  Value* input(size_t parameter) const;
  const Values& list(size_t parameter) const { return inputs_[parameter]; }

  const Attribute& attribute(std::string_view name) const;
  bool has(std::string_view name) const { return !std::holds_alternative<std::monostate>(attribute(name)); }
  template <class T>
  const T& get(std::string_view name) const {
    return std::get<T>(attribute(name));
  }

  // How many values the node wants for an output: 0 if it is absent.
  int output_count(size_t parameter) const { return call_.output_counts[parameter]; }
  // An output that is not wanted may be set or not.
  void set_output(size_t parameter, Value* value) { set_outputs(parameter, {value}); }
  void set_outputs(size_t parameter, Values values) { outputs_[parameter] = std::move(values); }

 private:
  friend class Builder;
  Expansion(Graph& graph, Builder& outer, const Call& call, const Values& arguments);
  void finish();

  const Call& call_;
  std::vector<Values> inputs_, outputs_;
};

}  // namespace heddle
