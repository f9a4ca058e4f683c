// Kernels as text.

#include <algorithm>

#include "compiler/ir/fallbacks.h"
#include "compiler/ir/kernel.h"
#include "compiler/terms/sizes.h"
#include "compiler/terms/term_printer.h"
#include "runtime/support/error.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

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
    if (const auto& segments = kernel.segments) {
      const std::string begin = terms_.print(segments->begin);
      line(fmt::format("i{} in {} .. {}", segments->axis == Segments::Axis::Rows ? 1 : 3, begin,
                       terms_.print(segments->end)));
    }
    line(kernel.has_pairs ? "r0, r1 = sum(a * b) in pairs of columns" : "r0 = sum(a * b)");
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

  void operator()(const ChainKernel& kernel) {
    text += fmt::format(" over batch {} m {} keys {} in {}\n", show(kernel.batch), show(kernel.m), show(kernel.keys),
                        name_of(kernel.precision));
    const std::string begin = terms_.print(kernel.begin);
    line(fmt::format("i2 in {} .. {}", begin, terms_.print(kernel.end)));
    for (int id = 0; const auto& [depth, left, right] : kernel.products) {
      const std::string first = terms_.print(left);
      line(fmt::format("r{} = sum(i3 < {}: {}, {})", id++, depth, first, terms_.print(right)));
    }
    for (int id = 0; const auto& [n, weight, value, offset] : kernel.sums) {
      const std::string place = terms_.print(offset), first = terms_.print(weight);
      line(fmt::format("y{}[{}] = sum(i2: {}, {}) for i3 < {}", id++, place, first, terms_.print(value), n));
    }
  }

  void operator()(const RecurrenceKernel& kernel) {
    text += fmt::format(" over steps {} lanes {}\n", show(kernel.steps), show(kernel.lanes));
    for (int id = 0; const auto& [stage, lag, element] : kernel.recalls) {
      const std::string place = terms_.print(element);
      line(fmt::format("r{} = s{}[{}] from {} before", id++, stage, place, terms_.print(lag)));
    }
    for (int id = 0; const RecurrenceKernel::Stage& stage : kernel.stages) {
      std::string body = terms_.print(stage.body);
      if (stage.op) body = fmt::format("{}(i{} < {}: {})", name_of(*stage.op), kernel.term_id(), stage.terms, body);
      line(fmt::format("s{}: {}[{}] = {}", id, name_of(stage.dtype), stage.size, body));
      if (stage.offset) {
        line(fmt::format("y{}[{}] = s{}{}", stage.output, terms_.print(stage.offset), id,
                         stage.keeps_only_last ? " at the last step" : ""));
      }
      ++id;
    }
  }

  void operator()(const GroupingKernel& kernel) {
    text += fmt::format(" of {} rows into {} groups\n", show(kernel.table.rows), kernel.table.groups);
    line("key = " + terms_.print(kernel.key));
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

std::string to_string(const Kernel& kernel) { return KernelPrinter(kernel).text; }

}  // namespace heddle
