#include "codegen/cpu/products/coded_tiles.h"

#include <algorithm>

#include "codegen/cpu/math.h"
#include "codegen/cpu/tile.h"

namespace heddle::cpu {

Halves CodedPlace::across(Term term, Term k) const {
  const int lanes = plan.lanes();
  const auto half = [&](int first) {
    return nest.vector(loop::Point{{batch, Term(), column + first + nest.lowering.lane(lanes), k}}(term), lanes);
  };
  return {half(0), half(lanes)};
}

// A panel follows the one before it in memory, so fetching runs on into the next panel, and into the next task's.
Halves CodedPlace::stream(Term term, Term k, int64_t steps) const {
  for (const Term part : subterms(term)) {
    if (part.kind() != TermKind::Read) continue;
    const Term later = at(part.operand(0), Term(), k) + ceil_div(plan.ahead, steps) * plan.width;
    nest.prefetch({nest.lowering.input(part.id()), later}, plan.width);
  }
  return across(term, k);
}

void CodedPlace::for_each_word(const Block& run, const std::function<void(Term, const Halves&)>& body) const {
  const int steps = plan.layout.codes_per_word();
  // One row has too little work in a word to hide the cost of a loop.
  const int64_t words = plan.run / steps,
                unrolled = plan.bytes && plan.height == 1 ? std::min<int64_t>(words, kUnroll) : 1;
  nest.elements({words / unrolled}, [&](Term trip) {
    for (int64_t word = 0; word < unrolled; ++word) {
      const Term k = run.first() + (trip * unrolled + word) * steps;
      body(k, stream(plan.words, k, steps));
    }
  });
}

void CodedPlace::add(Term m, int half, const loop::Expr& value, const loop::Expr& factor) const {
  const Term offset = sum_offset(m, half * plan.lanes() + nest.lowering.lane(plan.lanes()));
  const loop::Expr total = nest.lowering.load(sums, offset);
  nest.lowering.write(sums, offset, factor ? multiply_add(nest.target, value, factor, total) : value + total);
}

}  // namespace heddle::cpu
