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
    stores(product->stores);
  } else if (auto* attention = std::get_if<AttentionKernel>(&kernel.form)) {
    for (auto* operand : operands_of(*attention)) visit(*operand);
    stores(attention->row_stores);
    stores(attention->stores);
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
int64_t scores_in_band(const AttentionKernel& kernel) {
  const int64_t m = std::max<int64_t>(kernel.m.usual(), 1), samples = std::min<int64_t>(m, 64);
  const Term begin = at_usual_sizes(kernel.begin), end = at_usual_sizes(kernel.end);
  int64_t scores = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const Terms at{Term(), m * (2 * i + 1) / (2 * samples)};
    scores += std::max<int64_t>(0, substitute(end, at).range().high - substitute(begin, at).range().low);
  }
  return scores * m / samples;
}

class KernelPrinter {
 public:
  explicit KernelPrinter(const Kernel& kernel)
      : sizes_(sizes_of(kernel)),
        terms_(
            roots_of(kernel), [](int id) { return fmt::format("x{}", id); },
            [this](Term size) { return spell(size); }) {
    text = fmt::format("{}({}) -> ({})", kind_of(kernel), buffers_text(kernel.inputs, 'x'),
                       buffers_text(kernel.outputs, 'y'));
    if (kernel.site_count > 0) text += fmt::format(" with {}", plural(kernel.site_count, "check"));
    for (size_t i = 0; i < kernel.in_place.size(); ++i) {
      if (kernel.in_place[i]) text += fmt::format(" y{} on x{}", i, *kernel.in_place[i]);
    }
    std::visit(*this, kernel.form);
    const auto describe = [&](Term size) { return fmt::format("{} in {}", spell(size), range_text(size)); };
    if (!sizes_.empty()) line("where " + join(sizes_, ", ", describe));
  }

  void operator()(const PointwiseKernel& kernel) {
    text += fmt::format(" over {}\n", show(kernel.domain));
    stores(kernel.stores);
  }

  void operator()(const RowKernel& kernel) {
    text += fmt::format(" over rows {} columns {}\n", show(kernel.rows), show(kernel.columns));
    for (int id = 0; const Reduction& reduction : kernel.reductions) {
      line(fmt::format("r{} = {}({})", id++, name_of(reduction.op), terms_.print(reduction.body)));
    }
    stores(kernel.row_stores);
    stores(kernel.element_stores);
  }

  void operator()(const ContractionKernel& kernel) {
    text += fmt::format(" over batch {} m {} n {} k {} in {}{}\n", show(kernel.batch), show(kernel.m), show(kernel.n),
                        show(kernel.k), name_of(kernel.precision), kernel.b_is_packed ? ", b packed" : "");
    line("a = " + terms_.print(kernel.a));
    line("b = " + terms_.print(kernel.b));
    line("r0 = sum(a * b)");
    stores(kernel.stores);
  }

  void operator()(const SweepKernel& kernel) {
    text += " " + to_string(kernel.sweep);
    if (kernel.run > 0) {
      text += fmt::format(", {} runs of {} and keeping {}", kernel.selects ? "searching" : "merging", kernel.run,
                          show(kernel.keep));
    }
    text += "\n";
  }

  void operator()(const AttentionKernel& kernel) {
    text += fmt::format(" over batch {} m {} n {} keys {} depth {} in {}{}\n", show(kernel.batch), show(kernel.m),
                        show(kernel.n), show(kernel.keys), show(kernel.depth), name_of(kernel.precision),
                        kernel.drops_nan ? ", dropping NaN" : "");
    line("q = " + terms_.print(kernel.q));
    line("k = " + terms_.print(kernel.k));
    line("v = " + terms_.print(kernel.v));
    const std::string begin = terms_.print(kernel.begin);
    line(fmt::format("i3 in {} .. {}", begin, terms_.print(kernel.end)));
    line("r3 = sum(q * k)");
    line("score = " + terms_.print(kernel.score));
    line("r2 = max(score); r1 = sum(exp(score - r2)); r0 = sum(exp(score - r2) * v)");
    stores(kernel.row_stores);
    stores(kernel.stores);
  }

  std::string text;

 private:
  static std::string range_text(Term size) {
    return fmt::format("{}..{}@{}", size.range().low, size.range().high, Dim(size).usual());
  }

  // Sizes of one name are told apart by primes.
  std::string spell(Term size) const {
    if (!is_size(size)) return fmt::format("({} in {})", show(Dim(size.operand(0))), range_text(size));
    const auto primes = std::ranges::count(sizes_.begin(), std::ranges::find(sizes_, size), size_name(size), size_name);
    return size_name(size) + std::string(primes, '\'');
  }

  std::string show(Dim dim) const {
    return to_string(dim, [&](Term term) { return term.kind() == TermKind::Size ? spell(term) : ""; });
  }
  std::string show(const Dims& dims) const {
    return "[" + join(dims, ",", [&](Dim dim) { return show(dim); }) + "]";
  }

  std::string buffers_text(const std::vector<Buffer>& buffers, char prefix) const {
    return join(buffers, ", ", [&](const Buffer& buffer) {
      return fmt::format("{}{}: {}[{}]", prefix, &buffer - buffers.data(), name_of(buffer.dtype), show(buffer.size));
    });
  }

  void line(const std::string& content) {
    for (const std::string& definition : terms_.take_definitions()) text += fmt::format("  {}\n", definition);
    text += fmt::format("  {}\n", content);
  }

  void stores(const std::vector<Store>& stores) {
    for (const Store& store : stores) {
      const std::string offset = terms_.print(store.offset);
      line(fmt::format("y{}[{}] = {}", store.output, offset, terms_.print(store.value)));
    }
  }

  Terms sizes_;
  TermPrinter terms_;
};

}  // namespace

std::string_view kind_of(const Kernel& kernel) {
  constexpr std::array kNames = {"pointwise", "row", "contraction", "sweep", "attention"};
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
  change_roots(kernel, [&](Term root) { return substitute(root, at); });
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
                                 return count({form.batch, form.m, form.n}) * (2 * form.k.usual() + ops);
                               },
                               [&](const SweepKernel& form) {
                                 const bool computes = form.sweep.op && is_float(kernel.outputs[0].dtype);
                                 return computes ? count({form.sweep.lines(), form.sweep.length}) : 0;
                               },
                               [&](const AttentionKernel& form) {
                                 return form.batch.usual() * scores_in_band(form) * 2 * (form.depth + form.n).usual();
                               }},
                    kernel.form);
}

std::string to_string(const Kernel& kernel) { return KernelPrinter(kernel).text; }

}  // namespace heddle
