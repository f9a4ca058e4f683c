#include "passes/fusion/share_kernel_families.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <string>

#include "compiler/builder/builder.h"
#include "compiler/ir/kernel.h"
#include "compiler/terms/linear.h"
#include "passes/common/axes.h"
#include "passes/common/copies.h"
#include "passes/common/numbering.h"

namespace heddle {
namespace {

constexpr size_t kFewestKernels = 32, kMostAddedOperands = 8;
// To compare kernels, each of their constants is replaced by a blank. That is a Local whose id is clear of a kernel's
// own.
constexpr int kFirstBlank = 1 << 16;

struct Relative {
  Node* node;
  std::vector<Scalar> constants;  // One for each blank.
};

struct Family {
  Kernel pattern;  // With blanks in place of the constants.
  std::vector<Relative> members;
};

// Transforms what a pointwise or a row kernel computes, and leaves where it stores.
void transform_values(Kernel& kernel, const std::function<Term(Term)>& change) {
  const auto change_stores = [&](std::vector<Store>& stores) {
    for (Store& store : stores) store.value = transform(store.value, change);
  };
  if (auto* pointwise = std::get_if<PointwiseKernel>(&kernel.form)) return change_stores(pointwise->stores);
  auto& row = std::get<RowKernel>(kernel.form);
  for (Reduction& reduction : row.reductions) reduction.body = transform(reduction.body, change);
  change_stores(row.row_stores);
  change_stores(row.element_stores);
}

// Equal terms get one blank, so that they stay equal and are still computed once.
Kernel with_blanks(Kernel kernel, std::vector<Scalar>& constants) {
  std::vector<Term> blanked;  // For each blank, the float or the read that it came from.
  const auto blank = [&](Term source, Scalar constant) {
    const int position = number(blanked, source);
    if (position == std::ssize(constants)) constants.push_back(constant);
    return local(kFirstBlank + position, constant.dtype());
  };
  transform_values(kernel, [&](Term term) {
    if (term.kind() == TermKind::Constant && is_float(term.dtype())) return blank(term, term.value());
    if (term.kind() != TermKind::Read || !is_bounded(term.operand(0))) return term;
    const int64_t start = to_linear(term.operand(0)).constant;
    const Term offset = term.operand(0) - start + blank(term, Scalar::from_int(start));
    return read(term.id(), kernel.inputs[term.id()].dtype, {offset});
  });
  return kernel;
}

// What fills a blank that differs among the members. Each member's constant becomes its operand's value.
//
// A start is spelled `lowest + step * operand`, and the operand is clamped to the values that it has anyway. From that
// the schedules know the read's range and alignment, so it is still a whole vector and not a gather.
Term fill_from_operand(Family& family, size_t blank, int input) {
  const Scalar first = family.members[0].constants[blank];
  const Term operand = read(input, first.dtype(), {Term(0)});
  if (is_float(first.dtype())) return operand;
  int64_t lowest = first.as_int(), highest = lowest, step = 0;
  for (const Relative& member : family.members) {
    const int64_t start = member.constants[blank].as_int();
    lowest = std::min(lowest, start);
    highest = std::max(highest, start);
    step = std::gcd(step, start - first.as_int());
  }
  for (Relative& member : family.members) {
    member.constants[blank] = Scalar::from_int((member.constants[blank].as_int() - lowest) / step);
  }
  return minimum(maximum(operand, 0), (highest - lowest) / step) * step + lowest;
}

void call_instead(Graph& graph, Node* node, const std::shared_ptr<const Kernel>& kernel,
                  const std::vector<Scalar>& operands) {
  KernelCall call = *node->as<KernelCall>();
  call.kernel = kernel;
  Values inputs = node->inputs;
  Builder builder(graph, node->origin);
  for (const Scalar operand : operands) inputs.push_back(builder.constant(Tensor::of(operand)));
  replace_outputs(graph, node, add_copy(graph, *node, std::move(call), inputs, node->origin)->outputs);
}

void share(Graph& graph, Family& family) {
  const std::vector<Scalar> first = family.members[0].constants;
  std::vector<int> varying;
  for (int blank = 0; blank < std::ssize(first); ++blank) {
    const auto differs = [&](const Relative& member) { return member.constants[blank] != first[blank]; };
    if (std::ranges::any_of(family.members, differs)) varying.push_back(blank);
  }
  if (varying.size() > kMostAddedOperands) return;

  const auto kernel = std::make_shared<Kernel>(family.pattern);
  Terms fillings(first.begin(), first.end());
  for (const int blank : varying) {
    fillings[blank] = fill_from_operand(family, blank, static_cast<int>(kernel->inputs.size()));
    kernel->inputs.push_back({first[blank].dtype(), 1});
  }
  transform_values(*kernel, [&](Term term) {
    return term.kind() == TermKind::Local && term.id() >= kFirstBlank ? fillings[term.id() - kFirstBlank] : term;
  });
  for (const Relative& member : family.members)
    call_instead(graph, member.node, kernel, pick(member.constants, varying));
}

// Equal kernels compile once anyway, so only those that differ count.
bool is_large(const Family& family) {
  std::vector<std::vector<Scalar>> distinct;
  return std::ranges::any_of(family.members, [&](const Relative& member) {
    number(distinct, member.constants);
    return distinct.size() == kFewestKernels;
  });
}

bool may_share(const Node* node) {
  const auto* call = node->as<KernelCall>();
  return call && node->sizes.empty() &&
         (std::holds_alternative<PointwiseKernel>(call->kernel->form) ||
          std::holds_alternative<RowKernel>(call->kernel->form));
}

}  // namespace

void share_kernel_families(Graph& graph) {
  std::vector<Node*> nodes = graph.nodes();
  std::erase_if(nodes, std::not_fn(may_share));
  if (nodes.size() < kFewestKernels) return;
  std::map<std::string, Family> families;  // By the pattern's text.
  for (Node* node : nodes) {
    const Kernel& kernel = *node->as<KernelCall>()->kernel;
    Relative member{node};
    const Kernel pattern = with_blanks(kernel, member.constants);
    Family& family = families[to_string(pattern)];
    family.pattern = pattern;
    family.members.push_back(std::move(member));
  }
  for (auto& [text, family] : families) {
    if (is_large(family)) share(graph, family);
  }
}

}  // namespace heddle
