#include "compiler/ir/kernel.h"

#include <algorithm>

#include "compiler/ir/fallbacks.h"
#include "compiler/terms/sizes.h"
#include "compiler/terms/term_printer.h"
#include "runtime/support/error.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// Visits each term of a kernel, which may be const.
void for_each_root(auto& kernel, const auto& visit) {
  const auto stores = [&](auto& list) {
    for (auto& store : list) {
      visit(store.offset);
      visit(store.value);
    }
  };
  if (auto* pointwise = std::get_if<PointwiseKernel>(&kernel.form)) {
    stores(pointwise->stores);
  } else if (auto* row = std::get_if<RowKernel>(&kernel.form)) {
    for (auto& reduction : row->reductions) visit(reduction.body);
    stores(row->row_stores);
    stores(row->element_stores);
  } else if (auto* product = std::get_if<ContractionKernel>(&kernel.form)) {
    visit(product->a);
    visit(product->b);
    if (product->segments) {
      visit(product->segments->begin);
      visit(product->segments->end);
    }
    stores(product->stores);
  } else if (auto* attention = std::get_if<AttentionKernel>(&kernel.form)) {
    for (auto* operand : operands_of(*attention)) visit(*operand);
    stores(attention->row_stores);
    stores(attention->stores);
  } else if (auto* chain = std::get_if<ChainKernel>(&kernel.form)) {
    for (auto* bound : {&chain->begin, &chain->end}) visit(*bound);
    for (auto& each : chain->products) {
      for (auto* term : {&each.left, &each.right}) visit(*term);
    }
    for (auto& each : chain->sums) {
      for (auto* term : {&each.weight, &each.value, &each.offset}) visit(*term);
    }
  } else if (auto* recurrence = std::get_if<RecurrenceKernel>(&kernel.form)) {
    for (auto& each : recurrence->recalls) {
      for (auto* term : {&each.lag, &each.element}) visit(*term);
    }
    for (auto& stage : recurrence->stages) {
      visit(stage.body);
      if (stage.offset) visit(stage.offset);
    }
  } else if (auto* grouping = std::get_if<GroupingKernel>(&kernel.form)) {
    visit(grouping->key);
  }
}

// Visits the extents of a kernel's indices, in the order of their ids.
void for_each_extent(auto& kernel, const auto& visit) {
  if (auto* pointwise = std::get_if<PointwiseKernel>(&kernel.form)) {
    std::ranges::for_each(pointwise->domain, visit);
  } else if (auto* row = std::get_if<RowKernel>(&kernel.form)) {
    std::ranges::for_each(row->rows, visit);
    std::ranges::for_each(row->columns, visit);
  } else if (auto* product = std::get_if<ContractionKernel>(&kernel.form)) {
    for (auto* extent : {&product->batch, &product->m, &product->n, &product->k}) visit(*extent);
  } else if (auto* form = std::get_if<AttentionKernel>(&kernel.form)) {
    for (auto* extent : {&form->batch, &form->m, &form->n, &form->keys, &form->depth}) visit(*extent);
  } else if (auto* chain = std::get_if<ChainKernel>(&kernel.form)) {
    for (auto* extent : {&chain->batch, &chain->m, &chain->keys}) visit(*extent);
  } else if (auto* recurrence = std::get_if<RecurrenceKernel>(&kernel.form)) {
    visit(recurrence->steps);
    std::ranges::for_each(recurrence->lanes, visit);
  } else if (auto* grouping = std::get_if<GroupingKernel>(&kernel.form)) {
    visit(grouping->table.rows);
  }
}

Term at_usual_sizes(Term term) {
  return replace_sizes(term, [](Term size) { return Dim(size).usual(); });
}

int64_t float_ops(const Terms& roots) {
  int64_t count = 0;
  for (const Term term : subterms(roots)) count += term.kind() == TermKind::Apply && is_float(term.dtype()) ? 1 : 0;
  return count;
}

// In one batch, from a sample of its rows. A bound that depends on data counts as no bound.
int64_t scores_in_band(const auto& kernel) {
  const int64_t m = std::max<int64_t>(kernel.m.usual(), 1), samples = std::min<int64_t>(m, 64);
  const Term begin = at_usual_sizes(kernel.begin), end = at_usual_sizes(kernel.end);
  int64_t scores = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const Terms at{Term(), m * (2 * i + 1) / (2 * samples)};
    scores += std::max<int64_t>(0, substitute(end, at).range().high - substitute(begin, at).range().low);
  }
  return scores * m / samples;
}

}  // namespace

int64_t RecurrenceKernel::history_of(int stage) const {
  int64_t most = 0;
  for (const Recall& recall : recalls) most = std::max(most, recall.stage == stage ? recall.lag.range().high : 0);
  return most;
}

int64_t RecurrenceKernel::state_size() const {
  int64_t size = 0;
  for (int id = 0; id < std::ssize(stages); ++id) size += stages[id].size * (history_of(id) + 1);
  return size;
}

Terms RecurrenceKernel::weights_of(const Stage& stage) const {
  Terms weights = subterms(stage.body);
  std::erase_if(weights, [&](Term term) {
    return term.kind() != TermKind::Read || uses_index(term, 0) || !uses_index(term, element_id()) ||
           !uses_index(term, term_id());
  });
  return weights;
}

int64_t RecurrenceKernel::weight_count() const {
  int64_t count = 0;
  for (const Stage& stage : stages) count += stage.size * stage.terms * std::ssize(weights_of(stage));
  return count;
}

std::string_view kind_of(const Kernel& kernel) {
  constexpr std::array kNames = {"pointwise", "row",   "contraction", "sweep",
                                 "attention", "chain", "recurrence",  "grouping"};
  static_assert(kNames.size() == std::variant_size_v<decltype(kernel.form)>);
  return kNames[kernel.form.index()];
}

Terms roots_of(const Kernel& kernel) {
  Terms roots;
  for_each_root(kernel, [&](Term root) { roots.push_back(root); });
  return roots;
}

void change_roots(Kernel& kernel, const std::function<Term(Term)>& change) {
  for_each_root(kernel, [&](Term& root) { root = change(root); });
}

Dims extents_of(const Kernel& kernel) {
  Dims extents;
  for_each_extent(kernel, [&](Dim extent) { extents.push_back(extent); });
  return extents;
}

Terms sizes_of(const Kernel& kernel) {
  Terms sizes;
  add_sizes(sizes, extents_of(kernel));
  if (const auto* form = std::get_if<SweepKernel>(&kernel.form))
    add_sizes(sizes, Dims{form->sweep.outer, form->sweep.length, form->sweep.inner, form->keep});
  for (const auto* buffers : {&kernel.inputs, &kernel.outputs}) {
    for (const Buffer& buffer : *buffers) {
      if (!buffer.size.is_fixed()) add_sizes(sizes, buffer.size);
    }
  }
  for_each_root(kernel, [&](Term root) { add_sizes(sizes, root); });
  return sizes;
}

Kernel with_extents(Kernel kernel, const Dims& extents) {
  auto next = extents.begin();
  for_each_extent(kernel, [&](Dim& extent) { extent = *next++; });
  const Terms at = indices(extents);
  // The stores of a product with pairs have an n of their own, which is fixed.
  auto* product = std::get_if<ContractionKernel>(&kernel.form);
  const Terms kept = product && product->has_pairs ? Terms{at[0], at[1], Term(), at[3]} : at;
  change_roots(kernel, [&](Term root) { return substitute(root, kept); });
  return kernel;
}

int64_t flops_of(const Kernel& kernel) {
  const int64_t ops = float_ops(roots_of(kernel));
  const auto count = [](const Dims& dims) { return element_count(usual_of(dims)); };
  return std::visit(Overloaded{[&](const PointwiseKernel& form) { return count(form.domain) * ops; },
                               [&](const RowKernel& form) {
                                 if (has_only_fallbacks(form)) return count(form.rows) * ops;
                                 return count(form.rows) * count(form.columns) * (ops + std::ssize(form.reductions));
                               },
                               [&](const ContractionKernel& form) {
                                 if (!form.segments)
                                   return count({form.batch, form.m, form.n}) * (2 * form.k.usual() + ops);
                                 return count({form.m, form.n}) * (2 * form.k.usual() + ops);
                               },
                               [&](const SweepKernel& form) {
                                 const bool computes = form.sweep.op && is_float(kernel.outputs[0].dtype);
                                 return computes ? count({form.sweep.lines(), form.sweep.length}) : 0;
                               },
                               [&](const AttentionKernel& form) {
                                 return form.batch.usual() * scores_in_band(form) * 2 * (form.depth + form.n).usual();
                               },
                               [&](const ChainKernel& form) {
                                 int64_t widths = 0;
                                 for (const auto& product : form.products) widths += product.depth.usual();
                                 for (const auto& sum : form.sums) widths += sum.n.usual();
                                 return form.batch.usual() * scores_in_band(form) * 2 * widths;
                               },
                               [&](const RecurrenceKernel& form) {
                                 int64_t each = 0;
                                 for (const auto& stage : form.stages)
                                   each += stage.size * stage.terms * (float_ops({stage.body}) + (stage.op ? 1 : 0));
                                 return count(form.lanes) * form.steps.usual() * each;
                               },
                               [](const GroupingKernel&) { return int64_t{0}; }},
                    kernel.form);
}

}  // namespace heddle
