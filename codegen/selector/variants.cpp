#include "codegen/selector/variants.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include "codegen/loop/lowering.h"
#include "codegen/selector/selector.h"
#include "compiler/terms/linear.h"
#include "runtime/support/overloaded.h"

namespace heddle {
namespace {

// Each variant is one more kernel to compile. A GPU's best tile changes more often, as its blocks must fill the device.
size_t most_variants(const Target& target) { return target.is_gpu() ? 6 : 4; }

// How a form's extents are used, by their ids.
struct Roles {
  std::vector<int> reduced;  // If one of these is 0 there is still something to store.
  std::vector<int> telling;  // Those on which the best schedule depends, the most important first.
  int queries = -1;          // The one that is often exactly 1, as when decoding.
};

Roles roles_of(const Kernel& kernel) {
  return std::visit(
      Overloaded{
          [](const PointwiseKernel& form) { return Roles{.telling = {static_cast<int>(form.domain.size()) - 1}}; },
          [](const RowKernel& form) {
            const int rows = static_cast<int>(form.rows.size());
            Roles roles;
            for (int id = rows + static_cast<int>(form.columns.size()); id-- > 0;) {
              if (id >= rows) roles.reduced.push_back(id);
              roles.telling.push_back(id);
            }
            return roles;
          },
          [](const ContractionKernel&) {
            using enum ContractionKernel::Axis;
            return Roles{{kK}, {kM, kN, kK, kBatch}, kM};
          },
          [](const AttentionKernel&) {
            using enum AttentionKernel::Axis;
            return Roles{{kKey}, {kM, kKey, kBatch}, kM};
          },
          [](const ChainKernel&) { return Roles{{ChainKernel::kKey}, {ChainKernel::kM, ChainKernel::kBatch}}; },
          [](const RecurrenceKernel& form) {
            Roles roles;
            for (int id = form.element_id(); --id > 0;) roles.telling.push_back(id);
            return roles;
          },
          [](const GroupingKernel&) { return Roles(); }, [](const SweepKernel&) { return Roles(); }},
      kernel.form);
}

std::vector<Store> stores_at(std::vector<Store> stores, const loop::Point& point) {
  for (Store& store : stores) store = {store.output, point(store.offset), point(store.value)};
  return stores;
}

// What a kernel stores when its reductions have no steps, if anything.
std::optional<Kernel> without_steps(Kernel kernel) {
  if (const auto* row = std::get_if<RowKernel>(&kernel.form)) {
    if (row->row_stores.empty()) return std::nullopt;
    loop::Point point;
    for (const Reduction& each : row->reductions) point.locals.emplace_back(identity(each.op, each.body.dtype()));
    kernel.form = PointwiseKernel{row->rows.empty() ? Dims{1} : row->rows, stores_at(row->row_stores, point)};
  } else if (const auto* product = std::get_if<ContractionKernel>(&kernel.form)) {
    const loop::Point point{.locals = Terms(product->sums_per_point(), identity(ReduceOp::Sum, product->a.dtype()))};
    const bool has_batch = !product->segments || product->segments->axis != Segments::Axis::Rows;
    kernel.form = PointwiseKernel{{has_batch ? product->batch : 1, product->m, product->stored_n()},
                                  stores_at(product->stores, point)};
  } else if (const auto* chain = std::get_if<ChainKernel>(&kernel.form)) {
    PointwiseKernel zeros{
        {chain->batch, chain->m, std::ranges::max(chain->sums, {}, [](const auto& sum) { return sum.n.fixed(); }).n}};
    for (int output = 0; const ChainKernel::Sum& sum : chain->sums) {
      const Term n = minimum(index(2, zeros.domain[2]), sum.n - 1);
      zeros.stores.push_back(
          {output++, substitute(sum.offset, {Term(), Term(), Term(), n}), Scalar::from_float(0, DType::F32)});
    }
    kernel.form = std::move(zeros);
  } else {
    const AttentionKernel form = std::get<AttentionKernel>(kernel.form);
    const Term zero = Scalar::from_float(0, DType::F32), lowest = identity(ReduceOp::Max, DType::F32);
    const loop::Point point{.locals = {zero, zero, local(0, DType::F32)}};
    kernel.form = RowKernel{{form.batch, form.m},
                            {form.n},
                            {{ReduceOp::Max, lowest}},
                            stores_at(form.row_stores, point),
                            stores_at(form.stores, point)};
  }
  return kernel;
}

// A kernel in the making, for the sizes where the condition holds.
struct Part {
  Term condition;
  Kernel kernel;
};

// The dim itself, or the one that it narrows.
Term inside_of(Dim dim) {
  const Term spelled = dim;
  return spelled.kind() == TermKind::Size && !spelled.operands().empty() ? spelled.operand(0) : spelled;
}

// Whether it has more than one value above 0. The k of a product that only some steps split has just one.
bool varies(Dim dim) { return !dim.is_fixed() && known_divisor(inside_of(dim)) < dim.high(); }

// Narrows one extent, and the others that are the same dim.
Part narrowed(const Part& part, int id, int64_t low, int64_t high) {
  Dims extents = extents_of(part.kernel);
  const Dim dim = extents[id];
  const bool has_usual = dim.usual() >= low && dim.usual() <= high;
  const int64_t middle = std::lround(std::sqrt(static_cast<double>(low) * static_cast<double>(high)));
  std::ranges::replace(extents, dim, dim.narrowed({low, high, has_usual ? dim.usual() : middle}));
  // A narrowed dim claims its range, so the test must be of the dim inside it.
  const Term live = inside_of(dim);
  return {part.condition & le(low, live) & le(live, high), with_extents(part.kernel, extents)};
}

Part without_empty_extents(Part part) {
  for (int id = 0; id < std::ssize(extents_of(part.kernel)); ++id) {
    if (const Dim dim = extents_of(part.kernel)[id]; dim.low() < 1) part = narrowed(part, id, 1, dim.high());
  }
  return part;
}

// Neighbouring values of an extent that get the same answer.
struct Run {
  int64_t low, high;
  std::string answer;
  int doublings = 1;
};

std::vector<Run> runs_along(const Part& part, int id, const Job& job) {
  const Dim dim = extents_of(part.kernel)[id];
  std::vector<Run> runs;
  for (int64_t low = dim.low(), top = id == roles_of(part.kernel).queries ? 1 : 2; low <= dim.high(); top *= 2) {
    if (top < low) continue;
    // The last value alone would become a number, and so seem to differ.
    const int64_t high = top + 1 >= dim.high() && top > 1 ? dim.high() : std::max(top, low + (top > 1 ? 1 : 0));
    std::string answer = answer_of(narrowed(part, id, low, high).kernel, job.target, job.forced);
    if (runs.empty() || runs.back().answer != answer) {
      runs.push_back({low, high, std::move(answer)});
    } else {
      runs.back().high = high;
      ++runs.back().doublings;
    }
    low = high + 1;
  }
  return runs;
}

// Joins the shortest runs to their neighbours. The lowest and the one of the usual size are kept the longest.
void shorten(std::vector<Run>& runs, size_t most, int64_t usual) {
  while (runs.size() > most) {
    const auto worth = [&](const Run& run) {
      return std::tuple(run.low <= usual && usual <= run.high, run.high == 1, run.doublings);
    };
    auto least = std::ranges::min_element(runs, {}, worth);
    if (least + 1 == runs.end()) --least;
    least[1].low = least->low;
    least[1].doublings += least->doublings;
    runs.erase(least);
  }
}

std::vector<Part> split_by_answers(Part whole, const Job& job) {
  const Roles roles = roles_of(whole.kernel);
  std::vector<Part> parts = {std::move(whole)};
  for (size_t turn = 0; turn < roles.telling.size(); ++turn) {
    const int id = roles.telling[turn];
    std::vector<Part> finer;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Dims extents = extents_of(parts[i].kernel);
      const auto is_same = [&](int earlier) { return extents[earlier] == extents[id]; };
      const size_t room = most_variants(job.target) - finer.size() - (parts.size() - i - 1);
      std::vector<Run> runs;
      if (varies(extents[id]) && room > 1 && std::ranges::none_of(std::span(roles.telling).first(turn), is_same))
        runs = runs_along(parts[i], id, job);
      shorten(runs, room, extents[id].usual());
      if (runs.size() < 2) {
        finer.push_back(std::move(parts[i]));
      } else {
        for (const Run& run : runs) finer.push_back(narrowed(parts[i], id, run.low, run.high));
      }
    }
    parts = std::move(finer);
  }
  return parts;
}

}  // namespace

std::vector<Variant> variants_of(const std::shared_ptr<const Kernel>& kernel, const Target& target,
                                 std::string_view forced) {
  const Term always = Scalar::from_bool(true);
  if (const auto* form = std::get_if<SweepKernel>(&kernel->form)) {
    return {{lt(0, form->sweep.lines()) & lt(0, form->sweep.length) & lt(0, kernel->outputs[0].size), kernel}};
  }
  const Dims extents = extents_of(*kernel);
  if (is_fixed(extents)) return {{always, kernel}};

  std::vector<Part> parts = split_by_answers(without_empty_extents({always, *kernel}), {*kernel, target, forced});
  Term has_no_steps = ~always;
  for (const int id : roles_of(*kernel).reduced) has_no_steps = has_no_steps | le(extents[id], 0);
  if (auto empty = has_no_steps.as_int() ? std::nullopt : without_steps(*kernel))
    parts.push_back(without_empty_extents({has_no_steps, std::move(*empty)}));

  std::vector<Variant> variants;
  for (Part& part : parts) {
    if (part.condition.as_int() != 0)
      variants.push_back({part.condition, std::make_shared<const Kernel>(std::move(part.kernel))});
  }
  return variants;
}

}  // namespace heddle
