#include "passes/products/pair_columns.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "compiler/ir/kernel.h"
#include "compiler/ir/order.h"
#include "passes/common/half_floats.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"
#include "passes/inlining/inline_views.h"
#include "passes/inlining/substitution.h"
#include "passes/products/join_weights.h"
#include "passes/products/match_pairs.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

// How many maps in a row an epilogue may take.
constexpr int kDeepestPairMap = 10;

// Products of one left operand, and the maps that follow them and no other product, in order.
struct ProductFamily {
  std::vector<Node*> products, maps;

  bool has(const Value* value) const {
    return std::ranges::count(products, value->producer) + std::ranges::count(maps, value->producer) > 0;
  }
};

std::vector<ProductFamily> find_families(const Graph& graph, const Advice& advice) {
  struct Place {
    size_t family;
    int depth;
  };
  std::vector<ProductFamily> families;
  std::unordered_map<Term, size_t> by_operand;
  std::unordered_map<const Value*, Place> places;
  for (Node* node : graph.nodes()) {
    if (const auto joinable = as_joinable(graph, node, advice)) {
      const auto [entry, is_new] = by_operand.try_emplace(joinable->product.a, families.size());
      if (is_new) families.emplace_back();
      families[entry->second].products.push_back(node);
      places[node->outputs[0]] = {entry->second, 0};
    }
    if (!as_map(node) || !inlinable_map(node->outputs[0])) continue;
    std::vector<Place> sources;
    for (const Value* input : node->inputs) {
      if (places.contains(input)) sources.push_back(places.at(input));
    }
    if (sources.empty()) continue;
    const Place deepest = std::ranges::max(sources, {}, &Place::depth);
    if (deepest.depth == kDeepestPairMap ||
        std::ranges::count(sources, deepest.family, &Place::family) < std::ssize(sources))
      continue;
    families[deepest.family].maps.push_back(node);
    places[node->outputs[0]] = {deepest.family, deepest.depth + 1};
  }
  return families;
}

class ColumnPairer {
 public:
  ColumnPairer(Graph& graph, const ProductFamily& family, const Advice& advice, const PrecisionOf& precision_of)
      : graph_(graph), family_(family), advice_(advice), precision_of_(precision_of) {}

  // The latest map that fits takes in those before it.
  bool run() {
    std::vector<Node*> taken;
    std::vector<std::vector<Candidate>> sets;  // Of those that read the same product.
    for (Node* map : std::views::reverse(family_.maps)) {
      const auto candidate = std::ranges::count(taken, map) > 0 ? std::nullopt : as_candidate(map);
      if (!candidate) continue;
      taken.insert(taken.end(), candidate->inner.begin(), candidate->inner.end());
      const auto set =
          std::ranges::find(sets, candidate->products[0], [](const auto& each) { return each[0].products[0]; });
      (set == sets.end() ? sets.emplace_back() : *set).push_back(*candidate);
    }
    std::erase_if(sets, [&](const auto& set) { return !can_rewrite(set); });
    for (const auto& set : sets) rewrite(set);
    return !sets.empty();
  }

 private:
  struct Candidate : PairReader {
    std::vector<Node*> inner;  // The products and the maps that it takes in.
  };

  // Gives nothing unless all that is left of the family in the body are products with the same shape.
  std::optional<ExpandedMap> expand(Node* map, std::vector<Node*>& inner) const {
    const auto is_inner = [&](const Value* value) {
      if (family_.has(value)) number(inner, value->producer);
      return family_.has(value);
    };
    ExpandedMap expanded{map, body_of(*map)};
    for (Term before; expanded.body != before; expanded.body = inline_reads(graph_, before, is_inner, may_stay_wide)) {
      before = expanded.body;
      if (subterms(before).size() > kLargestInlined) return std::nullopt;
    }
    for (const Term read : reads_of(expanded.body)) {
      Value* value = graph_.source_of(read);
      if (!is_inner(value)) continue;
      if (as_map(value->producer) || read.has(TermKind::Checked)) return std::nullopt;
      number(expanded.products, value);
      if (value->shape() != expanded.products[0]->shape()) return std::nullopt;
    }
    return expanded;
  }

  // The last of the maps that take each of a product's elements in its own place, as a bias does.
  Value* trunk_of(Value* product) const {
    Value* last = product;
    while (last->is_used_once() && last->uses[0].node->outputs.size() == 1) {
      const Node& next = *last->uses[0].node;
      Value* result = next.outputs[0];
      if (!as_map(&next) || !family_.has(result) || !same(result->type.size(), last->type.size())) break;
      const Term own = flatten(indices(result->shape()), result->shape());
      const auto is_aligned = [&](Term read) {
        return is_read_of(read, last) ? offset_of(graph_, read) == own : !family_.has(graph_.source_of(read));
      };
      if (!std::ranges::all_of(reads_of(body_of(next)), is_aligned)) break;
      last = result;
    }
    return last;
  }

  // What it takes in must have no other reader. Only a rotation's trunk may, as others may read its other columns.
  std::optional<Candidate> as_candidate(Node* map) const {
    std::vector<Node*> inner;
    const std::optional<ExpandedMap> expanded = expand(map, inner);
    const std::optional<PairReader> reader = expanded ? match_pairs(graph_, *expanded) : std::nullopt;
    if (!reader) return std::nullopt;
    const Value* trunk = covers_all(*reader) ? nullptr : trunk_of(reader->products[0]);
    if (trunk && (reader->results.size() == 1 || trunk->dtype() != map->outputs[0]->dtype())) return std::nullopt;
    const auto is_inside = [&](const Use& use) { return use.node == map || std::ranges::count(inner, use.node) > 0; };
    const auto is_private = [&](const Node* node) {
      const Value* value = node->outputs[0];
      return value->output_uses == 0 && node->origin.recomputes == map->origin.recomputes &&
             (value == trunk || std::ranges::all_of(value->uses, is_inside));
    };
    return std::ranges::all_of(inner, is_private) ? std::optional(Candidate{*reader, inner}) : std::nullopt;
  }

  static int64_t all_runs(const PairReader& reader) {
    return ceil_div(reader.products[0]->shape()[2].fixed(), 2 * reader.run);
  }
  static bool covers_all(const PairReader& reader) { return reader.runs == all_runs(reader); }

  std::vector<JoinableProduct> parts_of(const PairReader& reader) const {
    std::vector<JoinableProduct> parts;
    for (const Value* product : reader.products) {
      if (const auto part = as_joinable(graph_, product->producer, advice_)) parts.push_back(*part);
    }
    return parts;
  }

  bool can_rewrite(const std::vector<Candidate>& set) const {
    const std::vector<JoinableProduct> parts = parts_of(set[0]);
    if (parts.size() < 2 || !can_join(parts[0], parts[1], precision_of_)) return false;
    if (covers_all(set[0])) return true;
    std::vector<const Node*> inside;
    for (const Candidate& each : set) {
      inside.insert(inside.end(), each.inner.begin(), each.inner.end());
      inside.push_back(each.map);
    }
    const auto is_inside = [&](const Node* node) { return std::ranges::count(inside, node) > 0; };
    const Value* trunk = trunk_of(set[0].products[0]);
    for (const Candidate& each : set) {
      const auto clashes = [&](const Candidate& other) {
        return other.run != each.run || std::ranges::count(each.inner, other.map) > 0 ||
               (&other != &each && overlaps(each, {other.first_run * 2 * other.run, last_column(other)}));
      };
      if (std::ranges::any_of(set, clashes)) return false;
      for (const Use& use : trunk->uses) {
        if (!is_inside(use.node) && may_read(*use.node, trunk, each)) return false;
      }
    }
    // All the readers become one map, so none may wait for what another gives.
    for (const Node* node : inside) {
      for (const Node* earlier : graph_.predecessors(*node)) {
        if (!is_inside(earlier) && waits_for(graph_, *earlier, *parts[0].node)) return false;
      }
    }
    return true;
  }

  static int64_t last_column(const PairReader& reader) { return (reader.first_run + reader.runs) * 2 * reader.run - 1; }
  static bool overlaps(const PairReader& reader, Range columns) {
    return columns.high >= reader.first_run * 2 * reader.run && columns.low <= last_column(reader);
  }

  bool may_read(const Node& node, const Value* trunk, const PairReader& reader) const {
    return !node.as<Statement>() || std::ranges::any_of(reads_of(body_of(node)), [&](Term read) {
      return is_read_of(read, trunk) &&
             overlaps(reader, floor_mod(offset_of(graph_, read), reader.products[0]->shape()[2]).range());
    });
  }

  // The trunk as a reader of all the pairs, which leaves each column in its place.
  PairReader passing_through(const PairReader& like) const {
    Value *product = like.products[0], *trunk = trunk_of(product);
    std::vector<Node*> inner;
    const Dims& shape = trunk->shape();
    const Term body = trunk == product ? cast(read(product, indices(shape)), widened(product->dtype()))
                                       : expand(trunk->producer, inner)->body;
    PairReader reader{trunk->producer, like.products, like.run, 0, all_runs(like), {}, flatten(indices(shape), shape)};
    const Dims split = {1, product->shape()[1], reader.runs, 2, reader.run};
    for (const int side : {0, 1}) {
      const Term of_side = transform_reads(
          body, [&](Term term) { return is_read_of(term, product) ? local(side, term.dtype()) : term; });
      Terms at = indices(split);
      at[PairReader::kResult] = side;
      reader.results.push_back(substitute(of_side, unflatten(flatten(at, split), shape)));
    }
    return reader;
  }

  const Value* add_sums(Builder& builder, const PairReader& reader) const {
    const int64_t run = reader.run, distance = reader.products[0] == reader.products[1] ? run : 0;
    return add_joined_product(builder, parts_of(reader), all_runs(reader) * 2 * run, [&](Term n, const PartTerm& term) {
      const Term side = floor_mod(floor_div(n, kPairDistance), 2);
      const Term pair = floor_div(n, 2 * kPairDistance) * kPairDistance + floor_mod(n, kPairDistance);
      const Term column = floor_div(pair, run) * (2 * run) + floor_mod(pair, run);
      return distance > 0 ? term(0, column + side * distance) : select(eq(side, 0), term(0, column), term(1, column));
    });
  }

  // One reader's result at an index of the map that holds them all.
  static Term result_at(const PairReader& reader, const Value* sums, const Terms& i) {
    const Term result = reader.results.size() == 1
                            ? reader.results[0]
                            : select(eq(i[PairReader::kResult], 0), reader.results[0], reader.results[1]);
    const auto sum_of = [&](Term side) {
      const Term column = column_of_pair(i[PairReader::kRun] * reader.run + i[PairReader::kPair], side.id());
      const Term sum = read(sums, {0, i[PairReader::kRow], column});
      return may_stay_wide(reader.products[side.id()]) ? sum : cast(sum, reader.products[side.id()]->dtype());
    };
    // A product of half floats is read through a Cast, and the new sums are wide already.
    const Term moved = substitute(result, {Term(), Term(), i[PairReader::kRun] - reader.first_run});
    return transform(moved, [&](Term term) {
      const Term inside =
          term.kind() == TermKind::Cast && is_storage_only(term.operand(0).dtype()) ? term.operand(0) : term;
      return inside.kind() == TermKind::Local && !is_storage_only(term.dtype()) ? cast(sum_of(inside), term.dtype())
                                                                                : term;
    });
  }

  void rewrite(const std::vector<Candidate>& set) {
    std::vector<PairReader> readers(set.begin(), set.end());
    if (!covers_all(set[0])) readers.push_back(passing_through(set[0]));
    const PairReader& first = readers[0];
    Builder builder(graph_, first.products[0]->producer->origin);
    const Value* sums = add_sums(builder, first);
    const Dims shape = {1, sums->shape()[1], all_runs(first), std::ssize(first.results), first.run};
    builder.origin = first.map->origin;
    const Value* results = builder.map({first.map->outputs[0]->dtype(), shape}, [&](const Terms& i) {
      Term chosen;
      for (const PairReader& reader : std::views::reverse(readers)) {
        const Term run = i[PairReader::kRun] - reader.first_run, own = result_at(reader, sums, i);
        chosen = chosen ? select(le(0, run) & lt(run, reader.runs), own, chosen) : own;
      }
      return chosen;
    });
    for (const PairReader& reader : readers) {
      builder.origin = reader.map->origin;
      replace_node(graph_, reader.map, builder.map(reader.map->outputs[0]->type, [&](const Terms&) {
        return read(results, unflatten(reader.position, shape));
      }));
    }
  }

  Graph& graph_;
  const ProductFamily& family_;
  const Advice& advice_;
  const PrecisionOf& precision_of_;
};

}  // namespace

// A family's maps follow no other family's products, so rewriting one leaves the others' nodes as they are.
void pair_columns(Graph& graph, const Advice& advice, const PrecisionOf& precision_of) {
  bool has_changed = false;
  for (const ProductFamily& family : find_families(graph, advice))
    has_changed = ColumnPairer(graph, family, advice, precision_of).run() || has_changed;
  if (!has_changed) return;
  remove_dead_nodes(graph);
  inline_views(graph);
}

}  // namespace heddle
