#include "passes/rewrite/spelling.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/equivalence.h"
#include "runtime/support/text.h"

namespace heddle::rewrite {
namespace {

// To the rounding of the constant's dtype. An overflow, or a fraction in an integer, is no rounding.
bool rounds_to(Scalar literal, Scalar element) {
  const Scalar rounded = literal.to(element.dtype());
  if (!is_float(element.dtype())) return rounded == element && rounded.as_float() == literal.as_float();
  if (std::isnan(literal.as_float())) return std::isnan(element.as_float());
  return rounded == element && std::isinf(rounded.as_float()) == std::isinf(literal.as_float());
}

bool same_but_for_leading_ones(const Shape& a, const Shape& b) {
  const auto start = [](const Shape& shape) {
    return std::ranges::find_if(shape, [](int64_t dim) { return dim != 1; });
  };
  return std::equal(start(a), a.end(), start(b), b.end());
}

std::string show(const Literal& literal) {
  const std::string values = join(literal.values, ", ", [](Scalar value) { return to_string(value); });
  return literal.shape.empty() ? values : "[" + values + "]";
}

std::string show(const Attribute& attribute) {
  return std::holds_alternative<std::monostate>(attribute) ? "not set" : to_string(attribute);
}

class Comparison {
 public:
  Comparison(const Match& match, size_t position, Builder& builder, bool in_words)
      : match_(match),
        pattern_(match.rule->nodes[position]),
        node_(*match.nodes[position]),
        call_(*node_.as<Call>()),
        swapped_(match.swapped[position]),
        builder_(builder),
        in_words_(in_words) {}

  std::optional<std::string> run() {
    compare(nullptr);
    if (pattern_.opset < kLatestOpset)
      differ([&] { return fmt::format("opset {} gives it another meaning", pattern_.opset); });
    if (!difference_) return {};
    Request request{.op = call_.op, .opset = pattern_.opset};
    compare(&request);
    return means_the_same(std::move(request)) ? std::nullopt : difference_;
  }

 private:
  template <class Words>
  void differ(Words words, bool only_in_shape = false) {
    if (!difference_ || (only_shapes_differ_ && !only_in_shape)) difference_ = in_words_ ? words() : "";
    only_shapes_differ_ &= only_in_shape;
  }

  // Notes the first difference, and spells the node into `request` if there is one.
  void compare(Request* request) {
    size_t first = 0;
    for (size_t i = 0; i < pattern_.inputs.size(); first += call_.input_counts[i++]) {
      const std::vector<Slot>& slots = pattern_.inputs[i];
      const bool is_list = call_.op->inputs[i].arity == Arity::List;
      const size_t count = call_.input_counts[i];
      std::vector<Operand> operands;
      for (size_t k = 0; k < (is_list ? count : 1); ++k) {
        Value* value = k < count ? node_.inputs[first + k] : nullptr;
        // Two inputs that commute are two parameters, or a list of two.
        const std::vector<Slot>& own = swapped_ && !is_list ? pattern_.inputs[1 - i] : slots;
        const Slot* slot = own.empty() ? nullptr : &own[std::min(swapped_ && is_list ? 1 - k : k, own.size() - 1)];
        Operand operand = compare_operand(call_.op->inputs[i].name, slot, value);
        if (request) operands.push_back(std::move(operand));
      }
      if (request) request->operands.push_back(is_list ? Operand(std::move(operands)) : std::move(operands[0]));
    }
    for (size_t i = 0; i < pattern_.attributes.size(); ++i) {
      const Attribute wanted = compare_attribute(i);
      if (request && pattern_.attributes[i].is_mentioned)
        request->attributes.push_back({call_.op->attributes[i].name, wanted});
    }
  }

  // Returns the operand as the pattern has it.
  Operand compare_operand(const std::string& parameter, const Slot* slot, Value* value) {
    const auto mismatch = [&](auto wanted) {
      differ([&] {
        const std::string found = !value            ? "absent"
                                  : value->is_const ? show(builder_.contents(value))
                                                    : label_of(value);
        return fmt::format("its operand {} is {}, where the pattern has {}", quote(parameter), found, wanted());
      });
    };
    if (!slot) {
      if (value) mismatch([] { return "none"; });
      return {};
    }
    if (slot->is_attribute) {
      const Datum& bound = *match_.variables[slot->variable];
      if (same_datum(bound, attribute_of(value, builder_))) return value;
      mismatch([&] { return to_string(bound); });
      return bound.as<std::string>() || bound.as<DType>() ? Operand() : to_operand(bound, {});
    }
    if (const auto* tensor = std::get_if<Tensor>(&slot->literal)) {
      if (value && value->type == tensor->type() && builder_.contents(value) == *tensor) return value;
      mismatch([&] { return show(*tensor); });
      return *tensor;
    }
    const auto* literal = std::get_if<Literal>(&slot->literal);
    if (!literal) return value;
    if (!value || !has_values(value, *literal)) {
      mismatch([&] { return show(*literal); });
      return *literal;
    }
    if (value->shape() == dims_of(literal->shape)) return value;
    const auto words = [&] {
      return fmt::format("its operand {} is {}, which gives the result another shape than {} would", quote(parameter),
                         to_string(value->type), show(*literal));
    };
    differ(words, true);
    // While other things differ too, the shape is judged with them.
    return only_shapes_differ_ ? Operand(builder_.contents(value).reshaped(literal->shape)) : Operand(*literal);
  }

  bool has_values(Value* value, const Literal& literal) {
    if (!same_but_for_leading_ones(fixed(value->shape()), literal.shape)) return false;
    const Tensor tensor = builder_.contents(value);
    for (size_t i = 0; i < literal.values.size(); ++i) {
      if (!rounds_to(literal.values[i], tensor.at(i))) return false;
    }
    return true;
  }

  // Returns the attribute as the pattern has it.
  Attribute compare_attribute(size_t position) {
    const AttributePattern& pattern = pattern_.attributes[position];
    const Attribute& found = call_.attributes[position];
    const bool is_bound = pattern.variable >= 0;
    Attribute wanted = is_bound ? to_attribute(*match_.variables[pattern.variable], {}) : pattern.value;
    if (same_attribute(wanted, found)) return wanted;
    differ([&] {
      const std::string start =
          fmt::format("its attribute {} is {}", quote(call_.op->attributes[position].name), show(found));
      if (!pattern.is_mentioned) return start + ", which is not the default, and the pattern doesn't mention it";
      if (!is_bound) return fmt::format("{}, where the pattern has {}", start, show(wanted));
      return fmt::format("{}, and ${} is already {}", start, match_.rule->variables[pattern.variable].name,
                         show(wanted));
    });
    return wanted;
  }

  // The values among the operands, with a null for each constant that the pattern spells out.
  static void flatten(const Operand& operand, Values& values) {
    if (const auto* list = std::get_if<std::vector<Operand>>(&operand)) {
      for (const Operand& item : *list) flatten(item, values);
    } else if (auto* const* value = std::get_if<Value*>(&operand)) {
      if (*value) values.push_back(*value);
    } else if (!std::holds_alternative<std::monostate>(operand)) {
      values.push_back(nullptr);
    }
  }

  bool means_the_same(Request request) {
    for (size_t i = 0; i < call_.output_counts.size(); ++i) {
      const size_t count = call_.output_counts[i];
      if (call_.op->outputs[i].arity == Arity::List) {
        request.outputs.emplace_back(std::vector<std::string>(count, "_"));
      } else {
        request.outputs.emplace_back(std::string(count, '_'));
      }
    }
    if (!only_shapes_differ_ && !reads_the_same_values(request)) return false;
    std::shared_ptr<const Graph> spelled;
    try {
      spelled = builder_.resolve(std::move(request)).definition;
    } catch (const InputError&) {
      // An op that insists on a list of one takes no other shape for it.
      return only_shapes_differ_;
    }
    if (!only_shapes_differ_) return same_graph(*call_.definition, *spelled);
    const auto type_of = [](const Output& output) { return output.value->type; };
    return std::ranges::equal(call_.definition->outputs(), spelled->outputs(), {}, type_of, type_of);
  }

  // Definitions are compared by the position of their inputs, so whatever the node reads when it runs must be there.
  bool reads_the_same_values(const Request& request) const {
    Values spelled;
    for (const Operand& operand : request.operands) flatten(operand, spelled);
    spelled.resize(node_.inputs.size());
    for (size_t i = 0; i < spelled.size(); ++i) {
      if (spelled[i] != node_.inputs[i] && call_.definition->inputs()[i]->is_used()) return false;
    }
    return true;
  }

  const Match& match_;
  const PatternNode& pattern_;
  const Node& node_;
  const Call& call_;
  bool swapped_;
  Builder& builder_;
  bool in_words_;
  std::optional<std::string> difference_;
  bool only_shapes_differ_ = true;
};

}  // namespace

std::optional<std::string> find_misspelling(const Match& match, size_t position, Builder& builder, bool in_words) {
  return Comparison(match, position, builder, in_words).run();
}

Datum attribute_of(Value* operand, Builder& builder) {
  if (!operand) return {};
  const Tensor tensor = builder.contents(operand);
  const Datum list = is_float(tensor.dtype()) ? to_datum(tensor.floats(), AttributeType::F32s)
                                              : to_datum(tensor.ints(), AttributeType::I64s);
  return operand->rank() == 0 ? list.as<Data>()->front() : list;
}

}  // namespace heddle::rewrite
