// Einsum, as contractions of two operands each, in the order that takes the least work.
#include <algorithm>
#include <map>

#include "compiler/ops/builtin/contraction_order.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

// A letter, or for an axis under the ellipsis a negative number that counts from its end.
using Label = int;
using Labels = std::vector<Label>;
using Extents = std::map<Label, Dim>;

struct Factor {
  Value* value;
  Labels labels;
};

constexpr std::string_view kEllipsis = "...";

// The ellipsis stands for `spare(number of letters)` axes.
Labels parse_labels(std::string_view text, const std::function<int(int)>& spare) {
  const size_t dots = text.find(kEllipsis);
  Labels labels;
  for (size_t at = 0; at < text.size(); at += at == dots ? kEllipsis.size() : 1) {
    const char letter = text[at];
    if (at == dots) {
      for (int n = spare(static_cast<int>(text.size() - kEllipsis.size())); n > 0; --n) labels.push_back(-n);
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      fail_input("expected letters and at most one '...' in the subscripts, found {}", quote(text));
    }
  }
  return labels;
}

std::vector<Factor> parse_factors(std::string_view text, const Values& operands) {
  const size_t terms = std::ranges::count(text, ',') + 1;
  if (terms != operands.size()) fail_input("the equation has {}, found {}", plural(terms, "operand"), operands.size());
  std::vector<Factor> factors;
  for (Value* operand : operands) {
    const std::string_view own = text.substr(0, text.find(','));
    text.remove_prefix(std::min(own.size() + 1, text.size()));
    factors.push_back({operand, parse_labels(own, [&](int letters) { return operand->rank() - letters; })});
    if (std::ssize(factors.back().labels) != operand->rank()) {
      fail_input("the subscripts {} don't fit the shape {}", quote(own), to_string(operand->shape()));
    }
  }
  return factors;
}

Extents extents_of(Builder& b, const std::vector<Factor>& factors) {
  Extents extents;
  for (const Factor& factor : factors) {
    for (size_t axis = 0; const Label label : factor.labels) {
      const Dim dim = factor.value->shape()[axis++];
      Dim& extent = extents.try_emplace(label, dim).first->second;
      const auto mismatch = [&] {
        return fmt::format("expected the axes of {} to agree, found {} and {}",
                           quote(label < 0 ? std::string(kEllipsis) : std::string(1, static_cast<char>(label))), extent,
                           dim);
      };
      if (dim != 1) extent = extent == 1 ? dim : b.agree(extent, dim, mismatch);
    }
  }
  return extents;
}

// Spells each label's extent alike in all factors, so that any order of contractions gives the same dims.
void settle_axes(Builder& b, std::vector<Factor>& factors) {
  const Extents extents = extents_of(b, factors);
  for (Factor& factor : factors) {
    Dims shape = factor.value->shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) shape[axis] = extents.at(factor.labels[axis]);
    }
    factor.value = respelled(b, factor.value, shape);
  }
}

int64_t occurrences(std::span<const Factor> factors, Label label) {
  int64_t total = 0;
  for (const Factor& factor : factors) total += std::ranges::count(factor.labels, label);
  return total;
}

Labels result_labels(std::optional<std::string_view> text, const std::vector<Factor>& factors, const Extents& extents) {
  Labels labels;
  if (!text) {
    for (const auto& [label, extent] : extents) {
      if (label < 0 || occurrences(factors, label) == 1) labels.push_back(label);
    }
    return labels;
  }
  labels = parse_labels(*text, [&](int) { return extents.empty() ? 0 : -extents.begin()->first; });
  for (const Label label : labels) {
    if (!extents.contains(label) || std::ranges::count(labels, label) > 1) {
      fail_input("expected the result's subscripts to be distinct ones of the operands, found {}", quote(*text));
    }
  }
  return labels;
}

// The product of one or two factors, summed over the labels that are not kept. One that they lack has extent 1.
Factor contract(Builder& b, const std::vector<Factor>& factors, const Labels& kept, DType dtype) {
  const Extents extents = extents_of(b, factors);
  Labels all = kept;
  for (const auto& [label, extent] : extents) {
    if (std::ranges::count(kept, label) == 0) all.push_back(label);
  }
  Dims dims;
  for (const Label label : all) dims.push_back(extents.contains(label) ? extents.at(label) : 1);
  const auto product = [&](const Terms& i, const Terms& k) {
    const Terms subscripts = joined(i, k);
    Term result;
    for (const Factor& factor : factors) {
      Terms at;
      for (const Label label : factor.labels) at.push_back(subscripts[std::ranges::find(all, label) - all.begin()]);
      result = result ? result * read_broadcast(factor.value, at) : read_broadcast(factor.value, at);
    }
    return result;
  };
  return {b.reduce({dtype, part(dims, 0, kept.size())}, ReduceOp::Sum, from(dims, kept.size()), product), kept};
}

// Each label along which some factor varies gets a bit. An axis of size 1 is only broadcast, and costs nothing.
struct LabelBits {
  Labels labels;
  Shape extents;  // The usual ones, by which the order is chosen.

  explicit LabelBits(const Extents& all) {
    for (const auto& [label, extent] : all) {
      if (extent == 1) continue;
      labels.push_back(label);
      extents.push_back(extent.usual());
    }
  }

  AxisSet set_of(const Labels& chosen) const {
    AxisSet set;
    for (size_t bit = 0; bit < labels.size(); ++bit) set[bit] = std::ranges::count(chosen, labels[bit]) != 0;
    return set;
  }

  AxisSet set_of(const Factor& factor) const {
    Labels varying;
    for (size_t axis = 0; axis < factor.labels.size(); ++axis) {
      if (factor.value->shape()[axis] != 1) varying.push_back(factor.labels[axis]);
    }
    return set_of(varying);
  }

  Labels labels_of(const AxisSet& set) const {
    Labels chosen;
    for (size_t bit = 0; bit < labels.size(); ++bit) {
      if (set[bit]) chosen.push_back(labels[bit]);
    }
    return chosen;
  }
};

void einsum(Expansion& e) {
  std::string equation = e.get<std::string>("equation");
  std::erase(equation, ' ');
  const std::string_view text = equation;
  const size_t arrow = text.find("->");
  std::vector<Factor> factors = parse_factors(text.substr(0, arrow), e.list(0));
  const Labels result = result_labels(arrow == std::string::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
                                      factors, extents_of(e, factors));
  settle_axes(e, factors);
  const DType dtype = factors[0].value->dtype();
  const LabelBits bits(extents_of(e, factors));
  std::vector<AxisSet> operands;
  for (const Factor& factor : factors) operands.push_back(bits.set_of(factor));
  const std::vector<Contraction> order = contraction_order(operands, bits.set_of(result), bits.extents);
  for (const Contraction& step : order) {
    std::vector<Factor> taken;
    for (const size_t operand : step.operands) taken.push_back(factors[operand]);
    const bool is_last = &step == &order.back();
    factors.push_back(
        contract(e, taken, is_last ? result : bits.labels_of(step.kept), is_last ? dtype : widened(dtype)));
  }
  e.set_output(0, factors.back().value);
}

constexpr Definition kEinsumOps[] = {
    {"Einsum", "Inputs*:number -> Output; equation!:string",
     "A sum of products, in Einstein's notation. The operands are multiplied in the order that takes the least work at "
     "the usual sizes.",
     einsum},
};

}  // namespace

void add_einsum(Registry& registry) { add_all(registry, kEinsumOps); }

}  // namespace heddle::builtin
