// Einsum, as a chain of contractions of two operands each, from left to right.
#include <algorithm>
#include <map>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

// A letter, or for an axis under the ellipsis a negative number that counts from its end.
using Label = int;
using Labels = std::vector<Label>;
using Extents = std::map<Label, int64_t>;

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

Extents extents_of(const std::vector<Factor>& factors) {
  Extents extents;
  for (const Factor& factor : factors) {
    for (size_t axis = 0; const Label label : factor.labels) {
      const int64_t dim = factor.value->shape()[axis++];
      int64_t& extent = extents.try_emplace(label, dim).first->second;
      if (extent != dim && extent != 1 && dim != 1) {
        fail_input("expected the axes of {} to agree, found {} and {}",
                   quote(label < 0 ? std::string(kEllipsis) : std::string(1, static_cast<char>(label))), extent, dim);
      }
      if (extent == 1) extent = dim;
    }
  }
  return extents;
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

// The product of one or two factors, summed over the labels that are not kept.
Factor contract(Builder& b, const std::vector<Factor>& factors, const Labels& kept, DType dtype) {
  const Extents extents = extents_of(factors);
  Labels all = kept;
  for (const auto& [label, extent] : extents) {
    if (std::ranges::count(kept, label) == 0) all.push_back(label);
  }
  Shape dims;
  for (const Label label : all) dims.push_back(extents.at(label));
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

void einsum(Expansion& e) {
  std::string equation = e.get<std::string>("equation");
  std::erase(equation, ' ');
  const std::string_view text = equation;
  const size_t arrow = text.find("->");
  const std::vector<Factor> factors = parse_factors(text.substr(0, arrow), e.list(0));
  const Labels result = result_labels(arrow == std::string::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
                                      factors, extents_of(factors));
  const DType dtype = factors[0].value->dtype();
  std::vector<Factor> pair = {factors[0]};
  for (size_t next = 1; next + 1 < factors.size(); ++next) {
    pair.push_back(factors[next]);
    Labels kept;
    for (const auto& [label, extent] : extents_of(pair)) {
      const bool is_needed = occurrences(std::span(factors).subspan(next + 1), label) > 0;
      if (is_needed || std::ranges::count(result, label) != 0) kept.push_back(label);
    }
    pair = {contract(e, pair, kept, widened(dtype))};
  }
  if (factors.size() > 1) pair.push_back(factors.back());
  e.set_output(0, contract(e, pair, result, dtype).value);
}

constexpr Definition kOps[] = {
    {"Einsum", "Inputs*:number -> Output; equation!:string", "A sum of products, in Einstein's notation.", einsum},
};

}  // namespace

void add_einsum(Registry& registry) { add_all(registry, kOps); }

}  // namespace heddle::builtin
