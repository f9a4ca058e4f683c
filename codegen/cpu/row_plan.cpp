#include "codegen/cpu/row_plan.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/builder/idioms.h"

namespace heddle::cpu {
namespace {

// The most steps that one accumulator takes.
constexpr int64_t kLongestChain = 256;
// The most scratch that kept terms take.
constexpr int64_t kMostKeptBytes = 256 << 10;

int64_t work_of_pass(const RowPlan& plan, size_t pass) {
  return work_of(plan.passes[pass].count() > 0 ? Body{plan.passes[pass].roots} : body_of(plan.kernel.element_stores));
}

bool is_worth_keeping(const RowPlan& plan, Dim width, Term term) {
  constexpr int64_t kLeastWork = 6;
  const auto is_column = [&](Term t) { return t.kind() == TermKind::Index && t.id() >= std::ssize(plan.kernel.rows); };
  return term.dtype() == widened(term.dtype()) && is_float(term.dtype()) &&
         std::ranges::any_of(subterms(term), is_column) &&
         (work_of({{term}}) >= kLeastWork || count_gathers({{term}}, plan.vectors.axis, width, plan.vectors.lanes) > 0);
}

// The pass's terms that are not hidden behind kept ones.
std::unordered_set<Term> computed_by(const loop::RowPass& pass, const std::vector<Kept>& kept) {
  std::unordered_set<Term> reached(pass.roots.begin(), pass.roots.end());
  const Terms order = subterms(pass.roots);
  for (auto term = order.rbegin(); term != order.rend(); ++term) {
    if (!reached.contains(*term) || std::ranges::count(kept, *term, &Kept::term) > 0) continue;
    reached.insert(term->operands().begin(), term->operands().end());
  }
  return reached;
}

// From the last pass back, keeps the largest terms that an earlier pass is sure to compute.
std::vector<Kept> choose_kept_terms(const RowPlan& plan, Dim width, int64_t size) {
  std::vector<Kept> kept;
  int64_t bytes = 0;
  for (size_t user = plan.passes.size(); user-- > 1;) {
    for (size_t maker = user; maker-- > 0;) {
      const std::unordered_set<Term> needed = computed_by(plan.passes[user], kept);
      const auto recurs = [&](Term term) { return needed.contains(term) && is_worth_keeping(plan, width, term); };
      for (const Term term : find_unconditional(plan.passes[maker].roots, recurs)) {
        if (const auto known = std::ranges::find(kept, term, &Kept::term); known != kept.end()) {
          known->pass = std::min(known->pass, maker);
        } else if (bytes += bytes_of(term.dtype(), size); bytes <= kMostKeptBytes) {
          kept.push_back({term, maker});
        }
      }
    }
  }
  return kept;
}

}  // namespace

bool suits_tiles(const Kernel& kernel) {
  const auto* product = std::get_if<ContractionKernel>(&kernel.form);
  return product && (product->segments || (product->n != 1 && (product->m != 1 || product->b_is_packed)));
}

RowKernel as_rows(const Kernel& kernel) {
  const auto* product = std::get_if<ContractionKernel>(&kernel.form);
  if (!product) return std::get<RowKernel>(kernel.form);
  return {.rows = {product->batch, product->m, product->n},
          .columns = {product->k},
          .reductions = {{ReduceOp::Sum, product->a * product->b}},
          .row_stores = product->stores};
}

RowPlan plan_rows(RowKernel kernel, const Target& target, bool is_across) {
  constexpr int64_t kLaneReductionWork = 8;
  if (kernel.columns.empty()) kernel.columns = {1};
  Terms reduced;
  for (const Reduction& reduction : kernel.reductions) reduced.push_back(reduction.body);
  const Body body = body_of(kernel.element_stores, reduced);
  Vectors vectors = is_across ? choose_vectors(body, kernel.rows, 0, target)
                              : choose_vectors(body, joined(kernel.rows, kernel.columns),
                                               static_cast<int>(kernel.rows.size()), target);
  if (!is_across)
    vectors.cost +=
        static_cast<double>(kLaneReductionWork * std::ssize(kernel.reductions)) / typical_count(kernel.columns);
  return {kernel, loop::passes_of(kernel),
          points_per_task(element_count(kernel.rows), element_count(kernel.columns) * work_of(body)), vectors};
}

std::string choices_of(const RowPlan& plan, bool is_across) {
  const RowKernel& kernel = plan.kernel;
  if (is_across) return axis_choice(plan.vectors.axis, kernel.rows.size());
  // Rows that are short enough to keep terms should not share a variant with those that are not.
  const bool is_long = plan.passes.size() > 1 && !is_fixed(kernel.columns) &&
                       element_count(kernel.columns).high() > kMostKeptBytes / size_of(DType::F32);
  return axis_choice(plan.vectors.axis, kernel.rows.size() + kernel.columns.size()) + (is_long ? " long" : "");
}

AlongPlan plan_along(const RowPlan& plan) {
  constexpr int64_t kLongestFetchedRow = 1 << 15;
  const int lanes = plan.vectors.lanes;
  const Sheet columns{plan.kernel.columns, plan.vectors.axis - static_cast<int>(plan.kernel.rows.size())};
  const Dim width = columns.width(), size = columns.height() * round_up(width, lanes);
  const Block across = cut(width, kLongestChain * lanes, lanes);
  const Block down =
      cut(columns.height(), ceil_div(minimum(width, lanes) * kLongestChain, minimum(across.size, width)));
  AlongPlan along{columns, {down, across}, choose_kept_terms(plan, width, size.high()), size};
  if (plan.kernel.rows.empty() || element_count(plan.kernel.columns).usual() > kLongestFetchedRow) return along;
  for (int pass = 0; pass < std::ssize(plan.passes); ++pass) {
    if (pass <= 1 || work_of_pass(plan, pass) > work_of_pass(plan, along.fetching_pass)) along.fetching_pass = pass;
  }
  return along;
}

AcrossPlan plan_across(const RowPlan& plan) {
  constexpr int64_t kStreams = 8, kFewColumns = 32, kMostTaps = 9, kMostUnrolledWork = 16;
  const RowKernel& kernel = plan.kernel;
  const Sheet rows{kernel.rows, plan.vectors.axis},
      columns{kernel.columns, static_cast<int>(kernel.columns.size()) - 1};
  // One pass streams through memory, and wants long runs. Several want their strip to stay in cache.
  const Dim widest =
      plan.passes.size() > 1 ? 64 : minimum(maximum(floor_div(element_count(kernel.rows), 2), 256), 2048);
  const Dim strip = cut(rows.width(), widest, plan.vectors.lanes).size;
  const Patch task{cut(rows.height(), floor_div(plan.rows_per_task, rows.width())),
                   cut(rows.width(), plan.rows_per_task + strip - 1, strip)};
  // Each column of a patch is a stream for the prefetcher, unless the strip is so narrow that they are one.
  const Term long_chains = le(rows.width(), plan.vectors.lanes) | le(element_count(kernel.columns), kFewColumns);
  const bool unrolls = plan.passes.size() == 1 && kernel.columns.size() > 1 && is_fixed(kernel.columns) &&
                       element_count(kernel.columns).fixed() <= kMostTaps && work_of_pass(plan, 0) <= kMostUnrolledWork;
  return {rows, columns, strip, task, cut(columns, Dim(select(long_chains, kLongestChain, kStreams)), 1), unrolls};
}

}  // namespace heddle::cpu
