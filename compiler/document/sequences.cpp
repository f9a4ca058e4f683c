#include "compiler/document/sequences.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "compiler/builder/errors.h"
#include "compiler/builder/idioms.h"
#include "compiler/builder/signature.h"
#include "compiler/document/layout.h"
#include "compiler/ops/builtin/operands.h"
#include "compiler/ops/control/loops.h"
#include "compiler/ops/registry.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Each op copies its sequence, so building one takes time that grows with the square of its length.
constexpr int64_t kLongestSequence = 10'000;

struct SequenceNode {
  Builder& builder;
  Call call;
  Data operands;  // One for each parameter.

  const Data& items() const { return std::get<Data>(operands[0]); }
  Value* tensor(size_t parameter) const {
    return operands[parameter].is_absent() ? nullptr : std::get<Value*>(operands[parameter]);
  }
  int64_t integer(std::string_view name) const {
    const auto parameter = std::ranges::find(call.op->attributes, name, &AttributeParameter::name);
    return std::get<int64_t>(call.attributes[parameter - call.op->attributes.begin()]);
  }
};

void check_sequence_length(int64_t length) {
  if (length > kLongestSequence) fail_input("a sequence has at most {} tensors, found {}", kLongestSequence, length);
}

// The last operand, counted from the start. It must be below `limit`, and if it is absent it is the last that is.
int64_t position_in(const SequenceNode& node, int64_t limit) {
  const int64_t length = std::ssize(node.items());
  int64_t at = limit - 1;
  if (Value* position = node.tensor(node.operands.size() - 1)) {
    check_single(position, position->dtype(), "the position");
    at = with_prefix("a position in a sequence can't wait for the run, so ",
                     [&] { return node.builder.contents(position).at(0).as_int(); });
  }
  if (at < -length || at >= limit)
    throw IllTypedError(fmt::format("{} has no position {}", layout_text(node.items()), at));
  return at < 0 ? at + length : at;
}

Datum first_operand(const SequenceNode& node) { return node.operands[0]; }

Datum with_insertion(const SequenceNode& node) {
  Data items = node.items();
  check_sequence_length(std::ssize(items) + 1);
  items.insert(items.begin() + position_in(node, std::ssize(items) + 1), node.operands[1]);
  return items;
}

Datum with_erasure(const SequenceNode& node) {
  Data items = node.items();
  items.erase(items.begin() + position_in(node, std::ssize(items)));
  return items;
}

Datum item_at(const SequenceNode& node) { return node.items()[position_in(node, std::ssize(node.items()))]; }

Datum length_of_sequence(const SequenceNode& node) {
  return node.builder.constant(Tensor::of(Scalar::from_int(std::ssize(node.items()))));
}

// Pieces of one length, which may be ranged, and a last piece of what is left.
Value* even_lengths(Builder& builder, Dim whole, Value* split) {
  std::optional<Dim> piece = split ? as_dim(builder.elements(split)[0]) : Dim(1);
  if (!piece)
    throw NotStaticError("the length of a sequence must be known when compiling, but 'split' depends on data");
  piece = builtin::in_range(builder, "'split'", *piece, 1);
  const int64_t count = require_fixed(ceil_div(whole, *piece), "the length of a sequence");
  check_sequence_length(count);
  Terms lengths(count, *piece);
  if (count > 0) lengths.back() = whole - (count - 1) * *piece;
  return spelled_out(builder, {DType::I64, {count}}, lengths);
}

Datum split_to_sequence(const SequenceNode& node) {
  Builder& builder = node.builder;
  Value *input = node.tensor(0), *split = node.tensor(1);
  const int64_t axis = builtin::resolve_axis(node.integer("axis"), input->rank());
  if (split && split->rank() > 1) fail_input("expected 'split' to have rank 0 or 1, found {}", to_string(split->type));
  Value* lengths = split && split->rank() == 1 ? converted(builder, split, DType::I64)
                                               : even_lengths(builder, input->shape()[axis], split);
  const int64_t count = require_fixed(lengths->shape()[0], "the length of a sequence");
  check_sequence_length(count);
  if (count == 0) {
    builtin::in_range(builder, "the axis of no pieces", input->shape()[axis], 0, 0);
    return Data();
  }
  const std::vector<std::string> names(count, builder.subject());
  Values pieces =
      builder.call({Registry::builtins().get("Split"), {input, lengths}, {{"axis", axis}}, {names}})->outputs;
  if (split || node.integer("keepdims") != 0) return as_data(pieces);
  for (Value*& piece : pieces) {
    piece->name.clear();
    piece = call_builtin(builder, "Squeeze", {piece, Tensor::of_ints({axis})});
  }
  return as_data(pieces);
}

Datum concat_from_sequence(const SequenceNode& node) {
  if (node.items().empty()) throw IllTypedError("the sequence is empty, so the result has no shape");
  const int64_t axis = node.integer("axis");
  const bool stacks = node.integer("new_axis") != 0;
  std::vector<Operand> pieces;
  for (Value* item : flattened(node.items()))
    pieces.emplace_back(stacks ? call_builtin(node.builder, "Unsqueeze", {item, Tensor::of_ints({axis})}) : item);
  return call_builtin(node.builder, "Concat", std::move(pieces), {{"axis", axis}});
}

Datum has_element(const SequenceNode& node) {
  return node.builder.constant(Tensor::of(Scalar::from_bool(!node.operands[0].is_absent())));
}

Datum held_element(const SequenceNode& node) {
  if (node.operands[0].is_absent()) throw IllTypedError("the optional is empty");
  return node.operands[0];
}

// What an op's first operand is.
enum class First : uint8_t { Tensors, Sequence, Anything };

struct SequenceOp {
  std::string_view name;
  First first;
  Datum (*result)(const SequenceNode&);
};

constexpr SequenceOp kSequenceMeanings[] = {
    {"SequenceEmpty", First::Tensors, [](const SequenceNode&) { return Datum(Data()); }},
    {"SequenceConstruct", First::Tensors, first_operand},
    {"SequenceInsert", First::Sequence, with_insertion},
    {"SequenceErase", First::Sequence, with_erasure},
    {"SequenceAt", First::Sequence, item_at},
    {"SequenceLength", First::Sequence, length_of_sequence},
    {"SplitToSequence", First::Tensors, split_to_sequence},
    {"ConcatFromSequence", First::Sequence, concat_from_sequence},
    {"Optional", First::Anything, first_operand},
    {"OptionalHasElement", First::Anything, has_element},
    {"OptionalGetElement", First::Anything, held_element},
    {"Identity", First::Anything, first_operand},
};

const SequenceOp* sequence_op(std::string_view name) {
  const SequenceOp* found = std::ranges::find(kSequenceMeanings, name, &SequenceOp::name);
  return found == std::end(kSequenceMeanings) ? nullptr : found;
}

// A signature can't tell a tensor from a list of one, and can't take both, so this settles the first operand.
void settle_first_operand(Request& request, First first) {
  if (first == First::Tensors) return;
  const std::vector<Parameter>& parameters = request.op->inputs;
  const Data layout = layout_of(request.operands);
  const Datum given = layout.empty() ? Datum() : layout[0];
  if (layout.size() > parameters.size())
    fail_input("expected at most {}, found {}", plural(parameters.size(), "input"), layout.size());
  if (first == First::Sequence && !given.as<Data>()) {
    throw IllTypedError(
        fmt::format("the input {} must be a sequence, found {}", quote(parameters[0].name), layout_text(given)));
  }
  if (first == First::Sequence) return;
  Op op = *request.op;
  op.inputs[0].arity = given.as<Data>() ? Arity::List : Arity::Optional;
  request.op = std::make_shared<const Op>(std::move(op));
}

SequenceNode bound_node(Builder& builder, Request request) {
  BoundRequest bound = bind_signature(std::move(request));
  const Values values = input_values(builder, bound);
  builder.set_subject(bound.output_names.empty() ? "" : bound.output_names[0]);
  SequenceNode node{builder, std::move(bound.call)};
  for (size_t i = 0, next = 0; i < node.call.input_counts.size(); ++i) {
    const Values own = part(values, next, next + node.call.input_counts[i]);
    next += own.size();
    const bool is_list = node.call.op->inputs[i].arity == Arity::List;
    node.operands.push_back(is_list ? Datum(as_data(own)) : own.empty() ? Datum() : own[0]);
  }
  return node;
}

}  // namespace

bool is_sequence_op(std::string_view name) { return name != "Identity" && sequence_op(name); }

bool makes_sequences(std::string_view name) {
  constexpr std::string_view kMakers[] = {"SequenceEmpty", "SequenceConstruct", "SequenceInsert",
                                          "SequenceErase", "SplitToSequence",   "SequenceMap"};
  return std::ranges::count(kMakers, name) > 0;
}

bool works_on_sequences(const NodeSpec& spec, const Request& request) {
  if (spec.op != "Identity" || spec.inputs.size() != 1) return is_sequence_op(spec.op);
  // Written out, `[]` is an empty tensor and `null` is a mistake.
  return std::holds_alternative<std::string>(spec.inputs[0].value) && !layout_of(request.operands)[0].as<Value*>();
}

Datum add_sequence_op(Builder& builder, Request request) {
  const SequenceOp& op = *sequence_op(request.op->name);
  const Origin origin = builder.origin;
  return blamed_on(origin.location, origin.label + ": ", [&] {
    settle_first_operand(request, op.first);
    return op.result(bound_node(builder, std::move(request)));
  });
}

}  // namespace heddle
