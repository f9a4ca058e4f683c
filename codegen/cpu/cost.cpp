#include "codegen/cpu/cost.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <unordered_set>

#include <fmt/core.h>

#include "compiler/terms/linear.h"

namespace heddle::cpu {
namespace {

constexpr int kAccessWork = 2;

bool is_index_arithmetic(Term term) { return is_bounded(term) && !term.has(TermKind::Read); }

int lanes_per_register(const Body& body, const Target& target) {
  int widest = size_of(DType::F32);
  for (const Term value : body.values) widest = std::max(widest, size_of(value.dtype()));
  return target.vector_bytes / widest;
}

// A polynomial is a long chain, so it takes several to keep a core busy. A long body has chains enough of its own.
int registers_per_vector(int64_t work) { return work > 256 ? 1 : work > 96 ? 2 : 4; }

// The accesses that are neither contiguous along an axis nor the same in every lane.
struct Scattered {
  int shuffles = 0, gathers = 0;
};

Scattered count_scattered(const Body& body, int axis, Dim extent, int lanes) {
  constexpr int kLaneId = std::numeric_limits<int>::max();
  const auto stride_of = [&](Term offset) {
    if (const std::optional<Dim> plain = extent == 1 ? 0 : stride_along(offset, axis)) return plain;
    Terms aligned(axis + 1);
    aligned[axis] = index(axis, maximum(1, floor_div(extent, lanes))) * lanes +
                    index(kLaneId, std::min<int64_t>(lanes, extent.high()));
    return stride_along(substitute(offset, aligned), kLaneId);
  };
  Scattered counts;
  const auto count = [&](Term offset, bool is_read) {
    const std::optional<Dim> stride = stride_of(offset);
    if (stride == 0 || stride == 1) return;
    ++(is_read && stride && stride->is_fixed() && is_small_stride(stride->fixed()) ? counts.shuffles : counts.gathers);
  };
  for (const Term offset : body.store_offsets) count(offset, false);
  for (const Term term : subterms(body.values)) {
    if (term.kind() == TermKind::Read) count(term.operand(0), true);
  }
  return counts;
}

}  // namespace

bool is_ranged(const Kernel& kernel) { return !sizes_of(kernel).empty(); }

int64_t typical(Dim dim) {
  return std::min(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(dim.usual(), 1))), dim.high());
}

int64_t typical_count(const Dims& dims) {
  int64_t count = 1;
  for (const Dim dim : dims) count *= typical(dim);
  return count;
}

Body body_of(const std::vector<Store>& stores, Terms values) {
  Body body{std::move(values)};
  for (const Store& store : stores) {
    body.values.push_back(store.value);
    body.store_offsets.push_back(store.offset);
  }
  return body;
}

int64_t work_of(const Body& body) {
  int64_t work = 1 + kAccessWork * std::ssize(body.store_offsets);
  for (const Term term : subterms(body.values)) {
    if (term.kind() == TermKind::Read) work += kAccessWork;
    if (term.kind() == TermKind::Apply && !is_index_arithmetic(term)) work += info(term.op()).cost;
  }
  return work;
}

bool has_polynomial(const Body& body) {
  return std::ranges::any_of(subterms(body.values),
                             [](Term term) { return term.kind() == TermKind::Apply && term.op() >= ScalarOp::Pow; });
}

Dim points_per_task(Dim points, Dim work_per_point) {
  // A few microseconds.
  constexpr int64_t kTaskWork = int64_t{1} << 17;
  constexpr int64_t kFewestTasks = 3;
  const Dim each = ceil_div(kTaskWork, work_per_point), enough = each * kFewestTasks;
  return Dim(select(lt(points, enough), points, each)).narrowed({1, enough.high()});
}

int count_gathers(const Body& body, int axis, Dim extent, int lanes) {
  const Scattered accesses = count_scattered(body, axis, extent, lanes);
  return accesses.shuffles + accesses.gathers;
}

Vectors choose_vectors(const Body& body, const Dims& domain, int first_axis, const Target& target) {
  constexpr double kShuffleWork = 0.5, kGatherWork = 3;
  const int64_t work = work_of(body);
  const int narrowest = lanes_per_register(body, target);
  const int widest = narrowest * registers_per_vector(work);
  // With so few points any vectors will do, so a ranged axis counts as long, and its short lengths need no variant.
  constexpr int64_t kFewPoints = 1024;
  const bool is_tiny = typical_count(domain) < kFewPoints;
  Vectors best{.cost = std::numeric_limits<double>::infinity()};
  for (int axis = static_cast<int>(domain.size()) - 1; axis >= first_axis; --axis) {
    const Dim extent = domain[axis];
    const int64_t filled = is_tiny && !extent.is_fixed() ? narrowest : std::min<int64_t>(typical(extent), narrowest);
    for (int lanes = widest; lanes >= narrowest; lanes /= 2) {
      const auto [shuffles, gathers] = count_scattered(body, axis, extent, lanes);
      const double cost = static_cast<double>(work) / filled + kShuffleWork * shuffles + kGatherWork * gathers;
      if (cost < best.cost)
        best = {axis, static_cast<int>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(extent.high()))), cost};
    }
  }
  return best;
}

std::string axis_choice(int axis, size_t rank) {
  return axis == static_cast<int>(rank) - 1 ? "" : fmt::format("axis {}", axis);
}

Terms find_unconditional(const Terms& roots, const std::function<bool(Term)>& take) {
  Terms found;
  std::unordered_set<Term> reached(roots.begin(), roots.end());
  Terms order = subterms(roots);
  std::ranges::reverse(order);
  for (const Term term : order) {
    if (!reached.contains(term)) continue;
    if (take(term)) {
      found.push_back(term);
    } else {
      const auto evaluated = term.is(ScalarOp::Select) ? term.operands().first(1) : term.operands();
      reached.insert(evaluated.begin(), evaluated.end());
    }
  }
  return found;
}

}  // namespace heddle::cpu
