#include "codegen/gpu/row/plan.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <unordered_set>

#include "codegen/gpu/parts/access.h"
#include "codegen/gpu/parts/extents.h"
#include "compiler/terms/linear.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using Along = RowConfig::Along;

// Of a thread's 255 registers, how many may hold values from one pass for another.
constexpr int64_t kKeptRegisters = 128;
// The most that a thread takes without a loop, and in one trip of a loop.
constexpr int64_t kUnrolledElements = 64, kTripElements = 32, kTripTurns = 8;
// The same, for the elements times their weight.
constexpr int64_t kUnrolledWeight = 4096, kTripWeight = 1280;

bool is_column(const RowKernel& form, Term term) {
  return term.kind() == TermKind::Index && term.id() >= form.rows.size();
}

// Whether the reduction sums exp(x - max), where that is the other's maximum of x.
bool is_total_under(const RowKernel& form, int total, int top) {
  const auto& [op, x] = form.reductions[top];
  return form.reductions[total].op == ReduceOp::Sum && op == ReduceOp::Max && is_float(x.dtype()) &&
         form.reductions[total].body == apply(ScalarOp::Exp, x - local(top, x.dtype()));
}

// The registers for each element that hold what one pass computes and a later one uses.
int64_t kept_registers(const RowKernel& form, const std::vector<loop::RowPass>& passes) {
  std::unordered_set<Term> earlier, varying, kept;
  for (const loop::RowPass& pass : passes) {
    const Terms terms = subterms(pass.roots);
    Terms used = pass.roots;
    for (const Term term : terms) {
      if (is_column(form, term) ||
          std::ranges::any_of(term.operands(), [&](Term operand) { return varying.contains(operand); })) {
        varying.insert(term);
      }
      if (!earlier.contains(term)) used.insert(used.end(), term.operands().begin(), term.operands().end());
    }
    for (const Term term : used) {
      if (earlier.contains(term) && varying.contains(term) && term.has(TermKind::Read)) kept.insert(term);
    }
    earlier.insert(terms.begin(), terms.end());
  }
  int64_t registers = 0;
  for (const Term term : kept) registers += ceil_div(size_of(term.dtype()), 4);
  return registers;
}

// Roughly how much code and how many registers one element takes, in additions. It bounds unrolling.
int64_t element_weight(const std::vector<loop::RowPass>& passes) {
  // A load holds a register while it is in flight, and some functions bring loops and slow paths.
  constexpr int64_t kPerRegister = 8, kSlowPath = 8;
  Terms roots;
  for (const loop::RowPass& pass : passes) roots.insert(roots.end(), pass.roots.begin(), pass.roots.end());
  int64_t weight = 1;
  for (const Term term : subterms(roots)) {
    const int64_t registers = ceil_div(size_of(term.dtype()), 4);
    if (term.kind() == TermKind::Read) weight += kPerRegister * registers;
    if (term.kind() != TermKind::Apply || is_bounded(term)) continue;
    const int cost = info(term.op()).cost;
    const bool is_slow = term.is(ScalarOp::Rem) || cost >= info(ScalarOp::Sin).cost || (registers > 1 && cost > 1);
    weight += cost * (is_slow ? kSlowPath : registers);
  }
  return weight;
}

std::vector<Reread> find_rereads(const Kernel& kernel, const std::vector<loop::RowPass>& passes) {
  const auto& form = std::get<RowKernel>(kernel.form);
  const int64_t elements = unnarrowed(element_count(form.rows) * element_count(form.columns)).usual();
  std::vector<Reread> rereads;
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    for (const Term term : subterms(passes[pass].roots)) {
      // What is smaller is shared between rows, and stays in the cache.
      if (term.kind() != TermKind::Read || unnarrowed(kernel.inputs[term.id()].size).usual() < elements) continue;
      if (!is_always_safe(kernel, term)) continue;
      if (std::ranges::none_of(subterms(term), [&](Term part) { return is_column(form, part); })) continue;
      const auto known = std::ranges::find(rereads, term, &Reread::read);
      (known == rereads.end() ? rereads.emplace_back(term) : *known).passes.push_back(pass);
    }
  }
  std::erase_if(rereads, [](const Reread& each) { return each.passes.size() == 1; });
  return rereads;
}

// If all that `next` does is to sum exp(x - max), as a softmax does: which reduction of `pass` is that max of x.
std::optional<int> find_softmax(const RowKernel& form, const loop::RowPass& pass, const loop::RowPass& next) {
  for (int i = pass.begin; i < pass.end && next.end == next.begin + 1; ++i) {
    if (is_total_under(form, next.begin, i)) return i;
  }
  return std::nullopt;
}

// Where an f32 softmax's elements are divided by its total, this multiplies them by one reciprocal instead. A division
// is ten instructions and a branch, and the total is at least 1, so its reciprocal is safe.
RowKernel with_reciprocals(RowKernel form) {
  const auto is_total = [&](Term term) {
    return term.kind() == TermKind::Local && term.dtype() == DType::F32 &&
           std::ranges::any_of(std::views::iota(0, term.id()),
                               [&](int top) { return is_total_under(form, term.id(), top); });
  };
  const auto multiply = [&](Term& root) {
    root = transform(root, [&](Term term) {
      if (!term.is(ScalarOp::Div) || !is_total(term.operand(1))) return term;
      return term.operand(0) * (Term(Scalar::from_float(1, DType::F32)) / term.operand(1));
    });
  };
  // Everywhere, or a later reduction would see other bits than the stores do.
  for (Reduction& reduction : form.reductions) multiply(reduction.body);
  for (Store& store : form.row_stores) multiply(store.value);
  for (Store& store : form.element_stores) multiply(store.value);
  return form;
}

// Lanes never straddle the end of the innermost axis.
int lanes_along(const Kernel& kernel, const Dims& axes) {
  return axes.empty() ? 1 : static_cast<int>(common_factor(vector_lanes(kernel), axes.back()));
}

bool is_skewed(const Kernel& kernel, const RowKernel& form, const RowConfig& config) {
  constexpr int64_t kShortest = 256;
  if (config.along == Along::Rows || config.threads_per_row < kWarpSize || form.columns.size() != 1) return false;
  if (form.columns[0].usual() < kShortest || divides(vector_lanes(kernel), form.columns[0])) return false;
  const Dims domain = extents_of(kernel);
  const Term flat = flatten(indices(domain), spelled_as_strides(kernel, domain));
  return std::ranges::any_of(subterms(roots_of(kernel)),
                             [&](Term term) { return term.kind() == TermKind::Read && term.operand(0) == flat; });
}

bool rows_are_contiguous(const Kernel& kernel, const RowKernel& form) {
  if (form.rows.empty() || form.columns.empty()) return !form.rows.empty();
  const auto bytes_along = [&](Term axis) {
    return bytes_read_along(kernel, roots_of(kernel), axis) + bytes_written_along(kernel, form.element_stores, axis);
  };
  const int last_row = static_cast<int>(form.rows.size()) - 1;
  return bytes_along(index(last_row, form.rows.back())) >
         bytes_along(index(last_row + static_cast<int>(form.columns.size()), form.columns.back()));
}

void share_out(RowPlan& plan) {
  const int64_t left_over = plan.is_skewed ? plan.lanes - 1 : 0;
  plan.rows = floor_div(element_count(plan.form.rows), plan.along_rows ? plan.lanes : 1);
  plan.columns = floor_div(maximum(element_count(plan.form.columns) - left_over, 0), plan.along_rows ? 1 : plan.lanes);
  plan.turns = ceil_div(plan.columns.high(), plan.threads_per_row);
  // A block is at least a warp, and otherwise has no more rows than the kernel needs.
  const int64_t threads =
      std::max<int64_t>(plan.threads_per_row, plan.along_rows && plan.threads_per_row > 1 ? 256 : 128);
  const auto wanted = static_cast<int64_t>(std::bit_ceil<uint64_t>(plan.rows.high()));
  plan.block_rows = std::clamp(wanted, ceil_div(kWarpSize, plan.threads_per_row), threads / plan.threads_per_row);
}

// The copies share the block's memory with the arrays in which its warps combine their totals.
int64_t shared_bytes(const RowPlan& plan) {
  const int64_t totals = plan.along_rows ? plan.block_threads() * plan.lanes : plan.block_threads() / kWarpSize;
  int64_t bytes = std::ssize(plan.form.reductions) * (kCopyAlignment + size_of(DType::F64) * totals);
  for (const Reread& each : plan.copies) bytes += kCopyAlignment + plan.copy_elements() * size_of(each.read.dtype());
  return bytes;
}

}  // namespace

RowConfig usual_row_config(const Kernel& kernel) {
  const auto& form = std::get<RowKernel>(kernel.form);
  const int64_t rows = element_count(usual_of(form.rows)), columns = element_count(usual_of(form.columns));
  if (rows_are_contiguous(kernel, form)) {
    const int64_t vectors = rows / lanes_along(kernel, form.rows);
    if (columns < 32 || vectors >= kEnoughThreads) return {Along::Rows, 1};
    return {Along::Rows, columns < 128 || 8 * vectors >= kEnoughThreads ? 8 : 32};
  }
  if (columns <= 8) return {Along::Columns, 1};
  if (columns <= 128) return {Along::Columns, columns <= 64 ? 8 : 16};
  // Up to 32 elements a thread, or 16 while there are too few rows to fill the GPU.
  int threads = kWarpSize;
  while (threads < 256 && columns > threads * (rows * threads < kEnoughThreads ? 16 : 32)) threads *= 2;
  return {Along::Columns, threads};
}

RowPlan plan_rows(const Kernel& kernel, const Target& target, const RowConfig& config) {
  const RowKernel form = with_reciprocals(std::get<RowKernel>(kernel.form));
  RowPlan plan{form, loop::passes_of(form), config.along == Along::Rows, config.threads_per_row,
               is_skewed(kernel, form, config)};
  if (!config.is_plain) {
    plan.lanes =
        plan.is_skewed ? vector_lanes(kernel) : lanes_along(kernel, plan.along_rows ? form.rows : form.columns);
  }
  plan.row_axes = spelled_as_strides(kernel, form.rows);
  plan.column_axes = spelled_as_strides(kernel, form.columns);
  share_out(plan);

  const int64_t weight = element_weight(plan.passes), kept = kept_registers(form, plan.passes);
  const int64_t elements = plan.turns * plan.lanes;
  plan.trip_turns = std::clamp<int64_t>(std::min(kTripElements, kTripWeight / weight) / plan.lanes, 1, kTripTurns);
  plan.is_unrolled = kept > 0 && elements <= kUnrolledElements && elements * kept <= kKeptRegisters &&
                     elements * weight <= kUnrolledWeight;
  if (!plan.is_unrolled && !plan.columns.is_fixed()) {
    // A ranged row is one loop of equal trips, so the last may go past the row's end.
    plan.trip_turns = std::min(plan.trip_turns, plan.turns);
    plan.turns = round_up(plan.turns, plan.trip_turns);
  }
  if (!plan.is_unrolled && !config.is_plain) plan.copies = find_rereads(kernel, plan.passes);
  if (shared_bytes(plan) > target.gpu->max_shared_bytes) plan.copies.clear();
  plan.online_maxima.resize(plan.passes.size());
  for (size_t i = 0; !plan.is_unrolled && plan.copies.empty() && i + 1 < plan.passes.size(); ++i) {
    plan.online_maxima[i] = find_softmax(form, plan.passes[i], plan.passes[i + 1]);
  }
  return plan;
}

}  // namespace heddle::gpu
