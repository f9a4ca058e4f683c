#include "passes/products/match_groups.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "compiler/builder/idioms.h"
#include "passes/common/axes.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"

namespace heddle {
namespace {

// Sorting takes time for each group, whether or not it has rows.
constexpr int64_t kMostGroups = 1024;
// With fewer results for each row, a tile would have nothing to share.
constexpr int64_t kFewestColumns = 8;

class GroupMatcher {
 public:
  GroupMatcher(const Graph& graph, const Node& node)
      : graph_(graph), extents_(domain_of(node)), rank_(node.outputs[0]->rank()), results_(only(rank_) - 1) {
    product_ =
        inline_reads(graph, body_of(node), [](const Value* value) { return is_lookup(value) && value->rank() > 2; });
    while (product_.is(ScalarOp::Select) && product_.operand(2) == constant_like(product_, 0)) {
      guards_.push_back(product_.operand(0));
      product_ = product_.operand(1);
    }
  }

  std::optional<GroupedProduct> run() const {
    if (!product_.is(ScalarOp::Mul) || size_of(product_.dtype()) < 4) return std::nullopt;
    for (size_t i = 0; i < guards_.size(); ++i) {
      for (const int side : {0, 1}) {
        if (auto match = guards_[i].is(ScalarOp::Eq) ? by_terms(i, side) : std::nullopt) return match;
      }
    }
    for (const Term read : reads_of(product_)) {
      for (size_t axis = 0; axis < read.operands().size(); ++axis) {
        if (auto match = by_rows(read, axis)) return match;
      }
    }
    return std::nullopt;
  }

 private:
  std::vector<int> axes_in(IndexSet set) const {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(extents_); ++axis) {
      if ((set & only(axis)) != 0) axes.push_back(axis);
    }
    return axes;
  }

  Dim extent_of(const std::vector<int>& axes) const { return element_count(pick(extents_, axes)); }

  // A later guard may be safe to evaluate only where the earlier ones hold.
  static Term all_of(const Terms& guards) {
    Term all = always();
    for (const Term guard : guards) all = select(all, guard, ~always());
    return all;
  }

  static bool is_count_of_groups(Dim groups) {
    return groups.is_fixed() && groups.fixed() > 1 && groups.fixed() <= kMostGroups;
  }

  std::optional<GroupedProduct> by_rows(Term read, size_t axis) const {
    Term key = read.operand(axis);
    if (!key.has(TermKind::Read)) return std::nullopt;
    Dim groups = graph_.source_of(read)->shape()[axis];
    // A reshape may have merged the groups' axis with another.
    for (const Term part : subterms(read.operand(axis))) {
      if (part.kind() == TermKind::Checked) std::tie(key, groups) = std::pair(part, part.extent());
    }
    const auto without_key = [&](Term term) {
      return indices_in(transform(term, [&](Term part) { return part == key ? local(0, DType::I64) : part; }));
    };
    const IndexSet columns = without_key(read) & results_ & ~indices_in(key);
    const IndexSet rows = (results_ & ~columns) | indices_in(key), others = ~(rows | columns);
    const auto [a, b] = split_product(product_, columns);
    if (!a || !b || !is_count_of_groups(groups) || (without_key(b) & rows) != 0 || (indices_in(a) & rows) == 0)
      return std::nullopt;
    const GroupedProduct match{
        Segments::Axis::Rows, key, groups.fixed(), all_of(guards_), a, b, axes_in(rows), axes_in(columns),
        axes_in(others)};
    if ((indices_in(match.guard) & ~rows) != 0 || (without_key(b) & others) == 0) return std::nullopt;
    // Rows that seldom share their weights are as well off in a row kernel, unless those must be unpacked.
    const Term plain = as_read(b);
    const bool is_stored = plain && !inlinable_map(graph_.source_of(plain));
    const int64_t fewest_rows = is_stored ? std::max<int64_t>(match.groups / 2, 4) : 1;
    return pays(match, fewest_rows) ? std::optional(match) : std::nullopt;
  }

  std::optional<GroupedProduct> by_terms(size_t position, int side) const {
    const Term key = guards_[position].operand(side), group = guards_[position].operand(1 - side);
    if (group.kind() != TermKind::Index || group.id() >= rank_ || !is_count_of_groups(group.extent()))
      return std::nullopt;
    Terms guards = guards_;
    guards[position] = inside(key, group.extent());
    const Term guard = all_of(guards);
    if (!key.has(TermKind::Read) || ((indices_in(key) | indices_in(guard)) & results_) != 0 ||
        uses_index(product_, group.id()))
      return std::nullopt;
    const IndexSet used = indices_in(product_) & results_;
    if (used == 0) return std::nullopt;
    const auto [a, b] = split_product(product_, std::bit_floor(used));
    if (!a || !b || (indices_in(a) & indices_in(b) & results_) != 0) return std::nullopt;
    const IndexSet columns = indices_in(b) & results_;
    const GroupedProduct match{Segments::Axis::Terms,
                               key,
                               group.extent().fixed(),
                               guard,
                               a,
                               b,
                               axes_in(~results_),
                               axes_in(columns),
                               axes_in(results_ & ~columns & ~only(group.id())),
                               group.id()};
    return pays(match, 1) ? std::optional(match) : std::nullopt;
  }

  // The table holds rows as i32s.
  bool pays(const GroupedProduct& match, int64_t fewest_rows) const {
    const int64_t rows = extent_of(match.rows).high();
    const int64_t results =
        extent_of(match.columns).high() * (match.axis == Segments::Axis::Terms ? extent_of(match.others).high() : 1);
    return rows > fewest_rows && rows < (1 << 28) && results >= kFewestColumns && extent_of(match.others).high() > 1;
  }

  const Graph& graph_;
  const Dims extents_;
  const int rank_;
  const IndexSet results_;
  Term product_;
  Terms guards_;  // Outermost first.
};

}  // namespace

std::optional<GroupedProduct> match_grouped_product(const Graph& graph, const Node& node) {
  const auto* statement = node.as<Statement>();
  if (!statement || statement->reduction != ReduceOp::Sum || statement->contraction || node.outputs[0]->is_const)
    return std::nullopt;
  return GroupMatcher(graph, node).run();
}

}  // namespace heddle
