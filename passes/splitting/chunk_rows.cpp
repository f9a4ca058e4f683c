#include "passes/splitting/chunk_rows.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <set>

#include "compiler/builder/idioms.h"
#include "compiler/ops/control/loops.h"
#include "passes/common/bytes.h"
#include "passes/common/contractions.h"
#include "passes/common/copies.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"
#include "passes/splitting/row_flow.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

constexpr int64_t kWantedChunks = 16, kFewestChunkRows = 32, kMostChunkRows = 1024;
// A smaller result stays in a cache anyway.
constexpr int64_t kFewestLargeElements = 1 << 18;

// A chunk of the logits, one of their gradient and the weights' gradient should together take a fifth of the logits.
// But each chunk reads all the weights, and reads and writes all of their gradient. With fewer rows than a quarter of
// k, that would take longer than the products, to save less memory than that gradient takes.
int64_t chunk_length(const Contraction& product) {
  const int64_t rows = product.m.high(), k = product.k.high();
  const int64_t share = product.batch == 1 ? std::min(ceil_div(rows, kWantedChunks), (rows / 5 - k) / 2) : 0;
  return round_up(std::clamp(std::max(share, k / 4), kFewestChunkRows, kMostChunkRows), 16);
}

// One of the loops, which computes what the large values are needed for in that pass.
class ChunkLoop {
 public:
  ChunkLoop(Graph& graph, const RowFlow& flow, int pass, int64_t length)
      : graph_(graph),
        flow_(flow),
        pass_(pass),
        trips_(ceil_div(flow.rows, length)),
        length_(ceil_div(maximum(flow.rows, 1), maximum(trips_, 1)).narrowed({1, length})) {
    for (const RowStatement& statement : std::views::reverse(flow.statements)) {
      const auto is_large = [&](Term read) {
        return flow.with_rows(graph.source_of(read)) && flow.with_rows(graph.source_of(read))->is_large;
      };
      const Term body = statement.body;
      if (!statement.is_large && statement.pass == pass && std::ranges::any_of(reads_of(body), is_large))
        members_.insert(&statement);
      for (const Term read : members_.contains(&statement) ? reads_of(body) : Terms()) {
        if (const RowStatement* source = source_inside(read, statement)) members_.insert(source);
      }
    }
  }

  bool is_empty() const { return members_.empty(); }

  void add() {
    Builder builder(graph_, (*members_.rbegin())->node->origin);
    LoopSpec loop{.limit = spelled_out(builder, {DType::I64}, {trips_}),
                  .body = [this](const Iteration& each) { return step(each); }};
    for (const RowStatement* member : members_) {
      if (!member->sums_rows) continue;
      const ValueType& type = member->node->outputs[0]->type;
      loop.carried.push_back(
          filled(builder, type.shape, identity(*member->node->as<Statement>()->reduction, widened(type.dtype))));
    }
    const Values results = add_loop(builder, loop);
    std::vector<std::pair<Value*, Value*>> replacements;
    for (size_t sum = 0, stack = loop.carried.size(); const RowStatement* member : members_) {
      Value* value = member->node->outputs[0];
      builder.origin = member->node->origin;
      if (member->sums_rows) replacements.emplace_back(value, converted(builder, results[sum++], value->dtype()));
      if (is_stacked(*member)) replacements.emplace_back(value, unstacked(builder, *member, results[stack++]));
    }
    for (const auto& [old, value] : replacements) replace_value(graph_, old, value);
  }

 private:
  const RowStatement* source_inside(Term read, const RowStatement& reader) const {
    const RowStatement* source = flow_.with_rows(graph_.source_of(read));
    if (!source || source->is_large) return source;
    const bool is_own_row =
        !as_contraction(*source->node) && substitute(source->row, subscripts_of(read)) == reader.row;
    return source->pass == pass_ && is_own_row ? source : nullptr;
  }

  // A large statement may be computed again in a later pass.
  bool is_stacked(const RowStatement& member) const {
    const Value* value = member.node->outputs[0];
    const auto is_outside = [&](Use use) {
      const auto found = use.node->outputs.empty() ? flow_.positions.end() : flow_.positions.find(use.node->outputs[0]);
      if (found == flow_.positions.end()) return true;
      const RowStatement& reader = flow_.statements[found->second];
      const auto is_later = [&](const RowStatement& other) { return other.pass > pass_; };
      return !members_.contains(&reader) || (reader.is_large && std::ranges::any_of(flow_.statements, is_later));
    };
    return !member.is_large && !member.sums_rows &&
           (value->output_uses > 0 || std::ranges::any_of(value->uses, is_outside));
  }

  // The first index of the row becomes the place in the chunk, and the others get the extent 1.
  template <class T>
  static std::vector<T> in_chunk(std::vector<T> items, Term row, T first, T others) {
    for (size_t id = 0; id < items.size(); ++id) {
      if (uses_index(row, static_cast<int>(id))) items[id] = std::exchange(first, others);
    }
    return items;
  }

  Value* unstacked(Builder& builder, const RowStatement& member, const Value* stack) const {
    return builder.map(member.node->outputs[0]->type, [&](const Terms& i) {
      return read(stack, joined({floor_div(member.row, length_)},
                                in_chunk<Term>(i, member.row, floor_mod(member.row, length_), 0)));
    });
  }

  IterationResult step(const Iteration& iteration) {
    Builder& b = iteration.builder;
    IterationResult result;
    for (const RowStatement* member : members_) {
      b.origin = member->node->origin;
      Value* chunk = chunks_[member] = add_chunk(iteration, *member);
      if (is_stacked(*member)) result.stacked.push_back(chunk);
      if (!member->sums_rows) continue;
      const Value* before = iteration.carried[result.carried.size()];
      const ScalarOp op = combiner(*member->node->as<Statement>()->reduction);
      result.carried.push_back(
          b.map(before->type, [&](const Terms& i) { return apply(op, read(before, i), read(chunk, i)); }));
    }
    return result;
  }

  // Where a chunk has no row of the statement's, a map gives 0 and a reduction gives nothing.
  Value* add_chunk(const Iteration& iteration, const RowStatement& member) {
    Builder& b = iteration.builder;
    const Statement& statement = *member.node->as<Statement>();
    const Value* value = member.node->outputs[0];
    const Dims extents = in_chunk<Dim>(domain_of(*member.node), member.row, length_, 1);
    const Term place = index(std::countr_zero(indices_in(member.row)), length_);
    const Term row = minimum(clamp(read(iteration.number, {}), 0, trips_.high() - 1), trips_ - 1) * length_ + place;
    const RowStatement::Place own = *member.place_of(minimum(row, flow_.rows - 1));
    const Term exists = lt(row, flow_.rows) & own.exists;

    // The place in the chunk stands as a Local until the statement's own indices are gone.
    const Term marker = local(0, DType::I64);
    const auto placed = [&](Term term) {
      return transform(substitute(moved_reads(iteration, member, term, marker), own.indices),
                       [&](Term part) { return part == marker ? place : part; });
    };
    const ValueType type{member.sums_rows ? widened(value->dtype()) : value->dtype(), part(extents, 0, value->rank())};
    const Dims reduced = from(extents, value->rank());
    if (const auto product = as_contraction(*member.node)) {
      const auto factor = [&](Term term) { return plain_factor(b, member, term, placed(term), exists, extents); };
      Value* sums = b.statement(type, {factor(product->a) * factor(product->b), ReduceOp::Sum, reduced});
      record_contraction(b.graph(), *sums->producer, product->b_is_packed);
      return sums;
    }
    const Term body = placed(member.body);
    const Term nothing =
        statement.reduction ? Term(identity(*statement.reduction, body.dtype())) : constant_like(body, 0);
    const bool may_repeat = statement.reduction && !member.sums_rows;
    return b.statement(
        type, {may_repeat ? body : select(exists, body, nothing), statement.reduction, reduced, statement.is_staged});
  }

  // The result's Reads name the region's values.
  Term moved_reads(const Iteration& iteration, const RowStatement& member, Term root, Term place) const {
    return transform_reads(root, [&](Term part) {
      const RowStatement* source = source_inside(part, member);
      return source ? read(chunks_.at(source), in_chunk<Term>(subscripts_of(part), source->row, place, 0))
                    : read(iteration.capture(graph_.source_of(part)), subscripts_of(part));
    });
  }

  // A product reads the chunk's rows of a tensor from outside through a copy, which has zeros where there are none.
  Term plain_factor(Builder& b, const RowStatement& member, Term written, Term factor, Term exists,
                    const Dims& extents) const {
    const Term element = as_read(written);
    if ((indices_in(written) & indices_in(member.row)) == 0 || (element && source_inside(element, member)))
      return factor;
    Dims shape;
    Terms own(extents.size()), subscripts;
    std::vector<int> order = {Contraction::kBatch, Contraction::kM, Contraction::kN, Contraction::kK};
    if (member.sums_rows) std::ranges::rotate(order.begin() + 1, order.end() - 1, order.end());
    for (const int id : order) {
      if (!uses_index(written, id)) continue;
      own[id] = index(static_cast<int>(shape.size()), extents[id]);
      shape.push_back(extents[id]);
      subscripts.push_back(index(id, extents[id]));
    }
    const DType dtype = half_dtype_of(factor).value_or(byte_dtype_of(factor).value_or(factor.dtype()));
    const Value* copy =
        b.statement({dtype, shape}, {.body = substitute(zero_unless(exists, factor), own), .is_staged = true});
    return cast(read(copy, subscripts), factor.dtype());
  }

  Graph& graph_;
  const RowFlow& flow_;
  const int pass_;
  const Dim trips_, length_;
  std::set<const RowStatement*> members_;  // In topological order, since that is how they lie in memory.
  std::map<const RowStatement*, Value*> chunks_;
};

// Whether a large statement takes the exponential of something less a row's largest element.
bool has_softmax(const Graph& graph, const RowFlow& flow) {
  const auto is_top = [&](Term read) {
    const RowStatement* source = flow.with_rows(graph.source_of(read));
    return source && source->node->as<Statement>()->reduction == ReduceOp::Max;
  };
  return std::ranges::any_of(flow.statements, [&](const RowStatement& statement) {
    return std::ranges::any_of(subterms(statement.body), [&](Term term) {
      return term.is(ScalarOp::Exp) && std::ranges::any_of(reads_of(term), is_top);
    });
  });
}

bool may_chunk(const Node& node, const Contraction& product) {
  const Value* result = node.outputs[0];
  if (product.segments || result->is_const || result->type.size().high() < kFewestLargeElements) return false;
  const bool is_wide = product.n.high() >= 3 * product.k.high();
  return is_wide && product.m.high() >= 2 * chunk_length(product) && (product.batch == 1 || node.origin.recomputes);
}

// A large map of small tensors, such as the gradient of picking each row's label, is computed where it is read.
void inline_large_maps(Graph& graph, int64_t size) {
  const auto is_large = [&](const Value* value) { return 2 * value->type.size().high() >= size; };
  const auto is_chosen = [&](const Value* value) {
    const auto may_compute = [](Use use) { return use.node->as<Statement>() && !as_contraction(*use.node); };
    return is_large(value) && value->output_uses == 0 && !value->is_const &&
           std::ranges::none_of(value->producer->inputs, is_large) && std::ranges::all_of(value->uses, may_compute);
  };
  change_bodies(graph, [&](const Node&, Term body) { return inline_reads(graph, body, is_chosen); });
}

// Makes the first loop that the product needs, if it needs any.
bool chunk_first_pass(Graph& graph, const Node& node, const Contraction& product, bool is_known) {
  const std::optional<RowFlow> flow = follow_rows(graph, node);
  if (!flow || !(is_known || has_softmax(graph, *flow))) return false;
  for (int pass = 0; pass <= std::ranges::max(flow->statements, {}, &RowStatement::pass).pass; ++pass) {
    ChunkLoop loop(graph, *flow, pass, chunk_length(product));
    if (loop.is_empty()) continue;
    loop.add();
    remove_dead_nodes(graph);
    return true;
  }
  return false;
}

}  // namespace

// Each loop replaces values that the next one reads, so the rows are followed anew.
void chunk_rows(Graph& graph) {
  std::vector<Dims> refused;
  std::optional<int64_t> smallest;
  for (const Node* node : graph.nodes()) {
    const auto product = node->erased ? std::nullopt : as_contraction(*node);
    if (!product || !may_chunk(*node, *product) || std::ranges::count(refused, node->outputs[0]->shape()) > 0) continue;
    bool is_known = node->origin.recomputes && product->batch != 1;
    while (!node->erased && chunk_first_pass(graph, *node, *product, is_known)) is_known = true;
    if (!node->erased) refused.push_back(node->outputs[0]->shape());
    if (node->erased) smallest = std::min(smallest.value_or(INT64_MAX), node->outputs[0]->type.size().high());
  }
  if (smallest) inline_large_maps(graph, *smallest);
}

}  // namespace heddle
