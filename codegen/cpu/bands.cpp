#include "codegen/cpu/bands.h"

#include "compiler/terms/sizes.h"

namespace heddle::cpu {

Block cut_queries(Dim batch, Dim queries, int height) {
  constexpr int64_t kMost = 256, kFewest = 48, kEnoughTasks = 8;
  return cut(queries, minimum(maximum(floor_div(batch * queries, kEnoughTasks), kFewest), kMost), height);
}

Keys Bands::keys_for(const Block& queries, const Block& block) const {
  const Term last = minimum(queries.first() + queries.size, queries.extent) - 1;
  return {maximum(bound(begin, queries.first()), block.first()), minimum(bound(end, last), block.first() + block.size)};
}

void Bands::for_each_group(const Keys& range, int size, const std::function<void(const Block&)>& body) const {
  loop::Lowering& lowering = nest.lowering;
  nest.builder.loop(lowering.value(floor_div(range.begin, size)), lowering.value(floor_div(range.end + size - 1, size)),
                    1, [&](const loop::Expr& i) { body({keys, size, lowering.index(i, ceil_div(keys, size))}); });
}

Term Bands::bound(Term term, Term m) const {
  term = loop::Point{{batch, m}}(term);
  return term.as_int() || is_of_sizes(term) ? term : nest.lowering.index(nest.lowering.value(term), keys + 1);
}

}  // namespace heddle::cpu
