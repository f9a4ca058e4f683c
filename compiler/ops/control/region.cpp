#include "compiler/ops/control/region.h"

#include <algorithm>
#include <optional>

#include "compiler/builder/errors.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

std::optional<Tensor> contents_to_copy(Builder& outer, Value* value) {
  if (!value->type.is_fixed()) return std::nullopt;
  if (const Tensor* tensor = constant_of(value)) return *tensor;
  // A large constant that is computed stays outside, so that it is computed once.
  constexpr int64_t kMostComputed = 64;
  if (!value->is_const || value->type.size().fixed() > kMostComputed) return std::nullopt;
  try {
    return outer.contents(value);
  } catch (const InputError&) {
    // Within another region, it may never be computed.
    if (outer.input_contents) return std::nullopt;
    throw;
  }
}

}  // namespace

Region::Region(Builder& outer, Varying varying) : outer_(outer), builder_(*graph_, outer) {
  if (outer.random_source) builder_.random_source = [this] { return capture(outer_.random_source()); };
  builder_.input_contents = [this, varying](const Value* input) {
    if (input->position >= argument_count_) return outer_.contents(captured_[input->position - argument_count_]);
    const std::string message = fmt::format(
        "it needs the contents of {} when compiling, and those change as the loop runs", quote(input->name));
    if (varying == Varying::Refused) throw VariesError(message);
    throw NotStaticError(message);
  };
}

Value* Region::add_argument(std::string name, ValueType type) {
  HEDDLE_ASSERT(captured_.empty());
  ++argument_count_;
  return graph_->add_input(std::move(name), std::move(type));
}

Value* Region::capture(Value* outer) {
  Value*& copy = copies_[outer->id];
  if (copy) return copy;
  if (const std::optional<Tensor> tensor = contents_to_copy(outer_, outer)) {
    copy = builder_.constant(*tensor);
  } else {
    captured_.push_back(outer);
    copy = graph_->add_input("", outer->type);
    copy->elements = outer->elements;
  }
  copy->name = outer->name;
  return copy;
}

bool Region::is_local(Dim dim) const {
  return !dim.is_fixed() && std::ranges::any_of(sizes_in(dim), [&](Term size) { return graph_->definer_of(size); });
}

Terms Region::own_claims(Dim dim) const {
  Terms given;
  for (const Value* input : graph_->inputs()) given.insert(given.end(), input->shape().begin(), input->shape().end());
  given = subterms(given);
  Terms claims = subterms(dim);
  std::erase_if(claims, [&](Term part) {
    return part.kind() != TermKind::Size || is_size(part) || std::ranges::count(given, part) > 0;
  });
  return claims;
}

ValueType Region::without_locals(ValueType type) const {
  std::ranges::replace_if(type.shape, [&](Dim dim) { return is_local(dim); }, 0);
  return type;
}

std::shared_ptr<Graph> Region::finish(const Values& outputs) {
  for (Value* output : outputs) graph_->add_output(output->name, output);
  return graph_;
}

}  // namespace heddle
