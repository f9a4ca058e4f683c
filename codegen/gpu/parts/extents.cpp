#include "codegen/gpu/parts/extents.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/terms/linear.h"
#include "compiler/terms/sizes.h"

namespace heddle::gpu {
namespace {

bool is_narrowed(Term term) { return term.kind() == TermKind::Size && !is_size(term); }

}  // namespace

Term unnarrowed(Term term) {
  if (!term.has(TermKind::Size)) return term;
  return transform(term, [](Term part) { return is_narrowed(part) ? part.operand(0) : part; });
}

int64_t common_factor(int64_t wanted, Dim dim) {
  return std::gcd(wanted, dim.is_fixed() ? dim.fixed() : known_divisor(unnarrowed(dim)));
}

// The strides may have the dim itself, or the same dim narrowed to another range.
Dims spelled_as_strides(const Kernel& kernel, Dims extents) {
  if (is_fixed(extents)) return extents;
  const Terms terms = subterms(roots_of(kernel));
  for (Dim& extent : extents) {
    if (!is_narrowed(extent)) continue;
    const Term inner = Term(extent).operand(0);
    const auto found =
        std::ranges::find_if(terms, [&](Term term) { return is_narrowed(term) && term.operand(0) == inner; });
    extent = Dim(found == terms.end() ? inner : *found);
  }
  return extents;
}

double time_over_range(Dim tiles, const std::function<double(int64_t)>& time) {
  return tiles.is_fixed() ? time(tiles.fixed()) : std::sqrt(time(tiles.usual()) * time(tiles.high()));
}

bool grows_apart_from(Dim dim, Dim other) {
  if (dim.is_fixed()) return false;
  const Terms shared = sizes_in(other);
  return std::ranges::any_of(sizes_in(dim), [&](Term size) { return std::ranges::count(shared, size) == 0; });
}

}  // namespace heddle::gpu
