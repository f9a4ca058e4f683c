// What a builder can know of a value's elements when compiling: all of them, or some of them as terms of sizes.
#include <algorithm>
#include <utility>

#include "compiler/builder/builder.h"
#include "compiler/builder/errors.h"
#include "compiler/builder/idioms.h"
#include "compiler/eval/evaluator.h"
#include "compiler/terms/sizes.h"
#include "runtime/program/program.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Enough for the pads of a tensor of any rank.
constexpr int64_t kMostElements = int64_t{2} * kMaxRank;
// The evaluator's work on a node this small is not counted.
constexpr int64_t kFreeSteps = 4096;

template <class... Args>
[[noreturn]] void fail_unknown(fmt::format_string<Args...> format, Args&&... args) {
  throw NotStaticError(fmt::format(format, std::forward<Args>(args)...));
}

bool is_needed(const Node& node, size_t input) {
  const auto* call = node.as<Call>();
  return !call || call->definition->inputs()[input]->is_used();
}

bool is_small(Dim count) { return count.is_fixed() && count.fixed() <= kMostElements; }

// Roughly, the evaluator's steps. A loop may take any number.
int64_t steps_of(const Node& node) {
  int64_t steps = node.as<Control>() ? kFreeSteps + 1 : 0;
  for (size_t i = 0; node.as<Recurrence>() && i < node.outputs.size(); ++i) {
    const Dims& reduced = node.as<Recurrence>()->members[i].statement.reduced;
    steps = std::min(steps + (node.outputs[i]->type.size() * element_count(reduced)).high(), kMaxElements);
  }
  const auto* call = node.as<Call>();
  for (const Node* inner : call ? call->definition->nodes() : std::vector<Node*>()) steps += steps_of(*inner);
  for (const auto& region : node.regions()) {
    for (const Node* inner : region->nodes()) steps += steps_of(*inner) * kMostElements;
  }
  const auto* statement = node.as<Statement>();
  const Dim each = statement ? element_count(statement->reduced) : node.as<Sweep>() ? 1 : 0;
  for (const Value* output : node.outputs) steps += (output->type.size() * each).high();
  return std::min(steps, kMaxElements);
}

Tensor tensor_of(const ValueType& type, const Terms& constants) {
  Tensor tensor(type.fixed());
  for (int64_t i = 0; const Term element : constants) tensor.set(i++, element.value());
  return tensor;
}

bool is_constant(Term element) { return element && element.kind() == TermKind::Constant; }

// A statement's body for one element of its result, with a reduction written out.
Term body_at(const ValueType& type, const Statement& statement, int64_t position) {
  Term total;
  for (int64_t step = 0; step < element_count(statement.reduced).fixed(); ++step) {
    Terms at = unflatten(position, type.shape);
    std::ranges::copy(unflatten(step, statement.reduced), std::back_inserter(at));
    const Term term = substitute(statement.body, at);
    total = total ? apply(combiner(*statement.reduction), total, term) : term;
  }
  return cast(total, type.dtype);
}

}  // namespace

Builder& Builder::outermost() { return outer_ ? outer_->outermost() : *this; }

Builder& Builder::root() { return outer_ ? outer_->root() : around_ ? around_->root() : *this; }

Tensor Builder::contents(Value* wanted) {
  for (Values pending = {wanted}; !pending.empty();) {
    Value* value = pending.back();
    const Node* node = value->producer;
    if (value->known) {
      pending.pop_back();
    } else if (!value->elements.empty() && std::ranges::all_of(value->elements, is_constant)) {
      value->known = tensor_of(value->type, value->elements);
    } else if (Terms sizes = node ? node->sizes : Terms(); add_sizes(sizes, value->shape()), !sizes.empty()) {
      fail_unknown("it needs the contents of an operand when compiling, and those depend on {}{}",
                   join(sizes, " and ", [](Term size) { return quote(size_name(size)); }), how_to_fix(sizes));
    } else if (node) {
      if (node->awaits_gradients()) {
        fail_unknown("it needs the contents of {} when compiling, but that takes part in a gradient",
                     quote(value->name));
      }
      // A pass has made a kernel of it, or it is a part of a recurrence that is still being defined.
      if (node->as<KernelCall>() || (node->as<Recurrence>() && node->as<Recurrence>()->members.empty()))
        fail_unknown("it needs the contents of {} when compiling, and only a run computes those", quote(value->name));
      std::vector<Tensor> inputs;
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        inputs.push_back(node->inputs[i]->known.value_or(Tensor()));
        if (!node->inputs[i]->known && is_needed(*node, i)) pending.push_back(node->inputs[i]);
      }
      if (pending.back() != value) continue;
      if (Builder& top = root(); top.is_trying_ && !value->is_const && steps_of(*node) > kFreeSteps) {
        if (steps_of(*node) > top.spare_steps_) fail_unknown("it would take long to compute {}", quote(value->name));
        top.spare_steps_ -= steps_of(*node);
      }
      try {
        for (int i = 0; Tensor& result : evaluate(*node, inputs)) node->outputs[i++]->known = std::move(result);
      } catch (const RunError& error) {
        throw InputError(error.message, error.location);
      }
    } else if (input_contents) {
      value->known = input_contents(value);
    } else if (outer_ ? value->position >= std::ssize(arguments_) : value->name == kClockName) {
      fail_unknown("it needs the contents of a random value when compiling");
    } else if (value->position >= std::ssize(graph_.arguments())) {
      fail_unknown("it needs the contents of the variable {} when compiling, and those change from step to step",
                   quote(value->name));
    } else if (outer_) {
      value->known = outer_->contents(arguments_[value->position]);
      seen_.push_back(value->position);
    } else {
      fail_unknown("it needs the contents of the input {} when compiling; fix them with --const {}=FILE",
                   quote(value->name), value->name);
    }
  }
  return *wanted->known;
}

// As try_contents, except that a VariesError passes through.
std::optional<Tensor> Builder::cheap_contents(Value* value) {
  bool& is_trying = root().is_trying_;
  const bool was_trying = std::exchange(is_trying, true);
  std::optional<Tensor> tensor;
  try {
    tensor = contents(value);
  } catch (const InputError& error) {
    // Another node of these types may have operands that can be computed.
    for (Builder* each = this; each; each = each->outer_ ? each->outer_ : each->around_) each->is_particular_ = true;
    is_trying = was_trying;
    if (dynamic_cast<const VariesError*>(&error)) throw;
  }
  is_trying = was_trying;
  return tensor;
}

std::optional<Tensor> Builder::try_contents(Value* value) {
  try {
    return cheap_contents(value);
  } catch (const VariesError&) {
    return std::nullopt;
  }
}

Terms Builder::elements(Value* value) {
  const int64_t count = require_fixed(value->type.size(), "the length of an operand that gives a shape");
  Terms result = value->elements;
  if (std::ssize(result) == count && std::ranges::count(result, Term()) == 0) return result;
  result.resize(count);
  const std::optional<Tensor> tensor = cheap_contents(value);
  for (int64_t i = 0; i < count; ++i) {
    if (!result[i]) result[i] = tensor ? Term(tensor->at(i)) : read(value, unflatten(i, value->shape()));
  }
  return result;
}

// Fills in what Value::elements will hold for a statement. If that is every element, the statement needs none of its
// inputs, and this gives a value that reads none. So the chains in which exporters compute shapes leave no kernels.
Value* Builder::fold_elements(const ValueType& type, const Statement& statement, Terms& elements) {
  if (!is_small(type.size()) || !is_small(element_count(statement.reduced)) || statement.is_staged) return nullptr;
  if (statement.contraction || (statement.reduction && is_float(type.dtype))) return nullptr;
  Values sources;
  for (const Term term : subterms(statement.body)) {
    if (term.kind() == TermKind::Read) sources.push_back(graph_.source_of(term));
  }
  const auto has_elements = [](const Value* source) { return !source->elements.empty(); };
  // A list of constants and data, such as [1, n, 80], is worth knowing in part.
  const bool is_mixed_list = type.dtype == DType::I64 && statement.body.is(ScalarOp::Select) &&
                             std::ranges::any_of(sources, &Value::is_const) &&
                             !std::ranges::all_of(sources, &Value::is_const);
  if (!statement.body.has(TermKind::Size) && std::ranges::none_of(sources, has_elements) && !is_mixed_list)
    return nullptr;

  const auto look_up = [&](Term term) {
    Value* source = graph_.source_of(term);
    if (!is_small(source->type.size())) return term;
    const int64_t at =
        flatten(Terms(term.operands().begin(), term.operands().end()), source->shape()).as_int().value_or(-1);
    if (at < 0 || at >= source->type.size().fixed()) return term;
    if (has_elements(source)) return source->elements[at] ? source->elements[at] : term;
    const std::optional<Tensor> tensor = source->is_const ? try_contents(source) : std::nullopt;
    return tensor ? Term(tensor->at(at)) : term;
  };
  for (int64_t position = 0; position < type.size().fixed(); ++position) {
    const Term element = transform_reads(body_at(type, statement, position), look_up);
    elements.push_back(is_constant(element) || is_of_sizes(element) ? element : Term());
  }
  const auto unknown = std::ranges::count(elements, Term());
  if (unknown == std::ssize(elements)) elements.clear();
  if (unknown > 0) return nullptr;
  Value* folded =
      std::ranges::all_of(elements, is_constant)
          ? constant(tensor_of(type, elements))
          : graph_.add_node(Statement{chosen(elements, flatten(indices(type.shape), type.shape))}, {}, {type}, origin)
                ->outputs[0];
  if (!folded->is_const) folded->elements = elements;
  return folded;
}

}  // namespace heddle
