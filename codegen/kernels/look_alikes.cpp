#include "codegen/kernels/look_alikes.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/terms/linear.h"

namespace heddle {
namespace {

constexpr size_t kFewestKernels = 32;
constexpr int64_t kMostPoints = 1 << 16;

bool may_share(const Kernel& kernel) {
  const bool is_simple =
      std::holds_alternative<PointwiseKernel>(kernel.form) || std::holds_alternative<RowKernel>(kernel.form);
  return is_simple && sizes_of(kernel).empty() && element_count(extents_of(kernel)).fixed() <= kMostPoints;
}

// Replaces a kernel's numbers, always in the same order: its extents other than 1, its buffers' sizes, and the places
// at which its reads start.
Kernel with_numbers(Kernel kernel, const std::function<Dim(int64_t)>& change) {
  Dims extents = extents_of(kernel);
  for (Dim& extent : extents) extent = extent == 1 ? extent : change(extent.fixed());
  for (auto* buffers : {&kernel.inputs, &kernel.outputs}) {
    for (Buffer& buffer : *buffers) buffer.size = change(buffer.size.fixed());
  }
  std::unordered_map<Term, Term> moved;
  change_roots(kernel, [&](Term root) {
    return transform_reads(root, [&](Term term) {
      if (!is_bounded(term.operand(0))) return term;
      const auto [entry, is_new] = moved.try_emplace(term);
      if (is_new) {
        const int64_t start = to_linear(term.operand(0)).constant;
        entry->second = read(term.id(), term.dtype(), {term.operand(0) - start + change(start)});
      }
      return entry->second;
    });
  });
  return with_extents(std::move(kernel), extents);
}

struct Member {
  const Kernel* kernel;
  Shape numbers;
};

// A number that differs among the members becomes a size, and those that are equal in every member become one.
void add_family(const std::vector<Member>& members, std::unordered_map<const Kernel*, StandIn>& stand_ins) {
  std::map<Shape, Dim> sizes;  // By their values in the members.
  size_t next = 0;
  const auto kernel = std::make_shared<const Kernel>(with_numbers(*members[0].kernel, [&](int64_t) {
    Shape values;
    for (const Member& member : members) values.push_back(member.numbers[next]);
    ++next;
    const auto [low, high] = std::ranges::minmax(values);
    return sizes.try_emplace(values, Dim::named(fmt::format("n{}", sizes.size()), {low, high})).first->second;
  }));
  for (size_t i = 0; i < members.size(); ++i) {
    StandIn& stand_in = stand_ins[members[i].kernel] = {kernel};
    for (const auto& [values, size] : sizes) stand_in.sizes[size] = values[i];
  }
}

}  // namespace

std::unordered_map<const Kernel*, StandIn> find_stand_ins(std::span<const Kernel* const> kernels) {
  std::unordered_map<const Kernel*, StandIn> stand_ins;
  if (kernels.size() < kFewestKernels) return stand_ins;
  // A blank's range holds any number, so that the simplifier assumes nothing that is untrue of a member.
  const SizeRange any{-kMaxElements, kMaxElements};
  std::map<std::string, std::vector<Member>> families;  // By their text with a blank for each number.
  for (const Kernel* kernel : kernels) {
    if (!may_share(*kernel)) continue;
    Member member{kernel};
    const Kernel pattern = with_numbers(*kernel, [&](int64_t number) {
      member.numbers.push_back(number);
      return Dim::named(fmt::format("n{}", member.numbers.size()), any);
    });
    families[to_string(pattern)].push_back(std::move(member));
  }
  for (const auto& [text, members] : families) {
    std::set<Shape> distinct;
    for (const Member& member : members) distinct.insert(member.numbers);
    if (distinct.size() >= kFewestKernels) add_family(members, stand_ins);
  }
  return stand_ins;
}

}  // namespace heddle
