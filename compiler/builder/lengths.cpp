// A builder's work on ranged dims: making them from terms, and requiring what can't be proved of them.
#include <algorithm>
#include <limits>
#include <tuple>

#include "compiler/builder/builder.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/text.h"

namespace heddle {

void Builder::set_subject(std::string name) {
  if (outer_) return;
  subject_ = std::move(name);
  measured_ = 0;
}

Dim Builder::new_size(std::optional<Dim> most) {
  Builder& top = outermost();
  const std::optional<int64_t> high = most ? most->high() : top.bound_of ? top.bound_of(top.subject_) : std::nullopt;
  if (!high) {
    throw NotStaticError(fmt::format("a length of {} depends on data; give the most that it may be with --bound {}=N",
                                     quote(top.subject_), top.subject_));
  }
  // No two nodes may share the size, even where it lies in a region or a portable graph of their definition.
  for (Builder* each = this; each; each = each->outer_) each->is_particular_ = true;
  const int number = ++top.measured_;
  return Dim::measured(fmt::format("length{}({})", number == 1 ? "" : std::to_string(number), top.subject_), *high);
}

Dim Builder::length(Term value, std::optional<Dim> most) {
  if (const std::optional<Dim> dim = as_dim(value)) return *dim;
  if (most && most->high() <= 0) return 0;
  value = cast(value, DType::I64);
  // A small range comes from a clamp or a narrow dtype, and is a better limit than one that the user must think of.
  constexpr int64_t kLargestRange = std::numeric_limits<uint16_t>::max();
  if (value.range().high <= (most ? most->high() : kLargestRange)) most = value.range().high;
  const Dim size = new_size(most);
  Value* number = map({DType::I64}, [&](const Terms&) { return value; });
  graph_.add_node(Measure{size, most ? "" : outermost().subject_}, {number}, {}, origin);
  return size;
}

void Builder::require(Term condition, const std::function<std::string()>& message) {
  if (is_certain(condition)) return;
  if (condition.as_int()) throw InputError(message());
  const std::optional<Dim> truth = as_dim(condition);
  HEDDLE_ASSERT(truth);
  const bool is_plain = std::ranges::all_of(
      subterms(condition), [](Term term) { return term.dtype() == DType::I64 || term.dtype() == DType::Bool; });
  graph_.require({is_plain ? condition : ne(*truth, 0), message(), origin.location});
}

Dim Builder::agree(Dim a, Dim b, const std::function<std::string()>& message) {
  if (a == b) return a;
  require(eq(a, b), message);
  // A number is best. Of two measured sizes the later must stay, so that what follows waits for both.
  const auto rank = [](Dim dim) {
    int latest = 0;
    for (const Term size : sizes_in(dim)) latest = std::max(latest, serial_of(size));
    return std::tuple(!dim.is_fixed(), -latest, subterms(dim).size());
  };
  return rank(b) < rank(a) ? b : a;
}

Dim Builder::at_least(Dim dim, int64_t least, const std::function<std::string()>& message) {
  if (dim.low() >= least) return dim;
  require(le(least, dim), message);
  return dim.narrowed({least, dim.high(), std::max(dim.usual(), least)});
}

Dims Builder::broadcast(const Dims& a, const Dims& b) {
  const auto message = [&] { return fmt::format("shapes {} and {} don't broadcast", to_string(a), to_string(b)); };
  // A dim that is at most 1, such as that of x[:1] where x may be empty, stretches as a fixed 1 does.
  const auto meet = [&](Dim first, Dim second) {
    const auto [narrow, wide] = std::ranges::minmax({first, second}, {}, &Dim::high);
    if (narrow.high() != 1 || wide.high() == 1) return agree(first, second, message);
    require(le(minimum(wide, 1), narrow), message);
    return wide;
  };
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (auto dim = result.end() - std::ssize(shorter); const Dim other : shorter) {
    if (other != 1) *dim = *dim == 1 ? other : meet(*dim, other);
    ++dim;
  }
  return result;
}

}  // namespace heddle
