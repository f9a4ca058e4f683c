#include "passes/inlining/inline_maps.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/ir/relabelling.h"
#include "compiler/terms/linear.h"
#include "passes/common/contractions.h"
#include "passes/common/half_floats.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"

namespace heddle {
namespace {

// Its readers can as well widen the narrow floats themselves, and then they read fewer bytes.
bool only_widens(const Value* value) {
  return value->dtype() == DType::F32 && copied_read(value) && is_storage_only(copied_read(value).dtype());
}

// Whether a map is a little arithmetic on one tensor that others read too, as the square in a norm is. Left alone it
// would join the kernel that makes the tensor, and if its reduction can't follow it there, both tensors are stored.
bool is_cheap_beside_input(const Value* value) {
  const Term body = inlinable_map(value)->body;
  if (reads_of(body).size() != 1 || cost_of(body) > kRoundTripCost) return false;
  const Value* input = value->producer->inputs[0];
  return input->uses.size() > 1 && same(input->type.size(), value->type.size()) &&
         bits_of(input->dtype()) <= bits_of(value->dtype());
}

// Whether a map quantises by a scale that is known only once the whole tensor is made, and so can't join its kernel.
bool waits_for_range(const Value* value) {
  const auto is_scale = [](const Value* input) {
    return input->producer && !input->is_const && input->type.size() == 1;
  };
  return value->dtype() == DType::U8 && std::ranges::any_of(value->producer->inputs, is_scale);
}

double at_least_one(int64_t count) { return static_cast<double>(std::max<int64_t>(count, 1)); }

// Weighs the work that the consumer would repeat against the trip through memory that it would save. A map that is read
// one to one usually stays, because form-kernels fuses it without repeating anything.
bool is_worth_inlining(const Graph& graph, const Value* value, const Node& consumer, Term body) {
  // What depends on constants alone is computed once, before any step.
  if (!value->is_used_once() || value->is_const != consumer.outputs[0]->is_const) return false;
  Terms reads = reads_of(body);
  std::erase_if(reads, [&](Term read) { return !is_read_of(read, value); });
  const Dim size = value->type.size();
  const Dim steps = element_count(domain_of(consumer));
  if (reads.size() == 1 && same(steps, size) && is_permutation(offset_of(graph, reads[0]), size)) {
    return consumer.as<Statement>()->reduction && is_cheap_beside_input(value);
  }
  // A map of a whole tensor that is not constant is better off in the kernel that makes that tensor. A map of a part of
  // it, such as the half of each head that a rotary embedding negates, can't join that kernel.
  const auto follows_work = [&](const Value* input) {
    return input->producer && !input->is_const && same(input->type.size(), size);
  };
  // A map that is broadcast along a ranged axis is repeated in a large step, even if that axis usually has one element.
  const auto repeats_at = [&](int64_t (Dim::*point)() const) {
    return at_least_one((steps.*point)()) * static_cast<double>(reads.size()) / at_least_one((size.*point)());
  };
  const double repeats = std::max(repeats_at(&Dim::usual), repeats_at(&Dim::high));
  if (repeats <= 1) return true;
  if (std::ranges::any_of(value->producer->inputs, follows_work) && !waits_for_range(value)) return false;
  constexpr double kLaunchCost = 4096;  // Tiny tensors aren't worth a kernel of their own.
  const double repeated_work = (repeats - 1) * static_cast<double>(cost_of(inlinable_map(value)->body) - 1);
  return repeated_work <= kRoundTripCost + kLaunchCost / at_least_one(size.usual());
}

// The operand with as many maps inlined as leaves it reading the fewest bytes, if that is far fewer.
Term with_unpacking(const Graph& graph, Term operand) {
  constexpr int kLongestChain = 16;
  Term best = operand, expanded = operand;
  int64_t fewest = bytes_read(graph, operand) * 3 / 4;
  for (int step = 0; step < kLongestChain && subterms(expanded).size() <= kLargestInlined; ++step) {
    const Term next = inline_reads(graph, expanded, [](const Value* value) { return value->output_uses == 0; });
    if (next == expanded) break;
    expanded = next;
    const auto is_stored = [&](Term read) {
      const Node* producer = graph.source_of(read)->producer;
      return !producer || producer->as<Constant>() || is_relabelling(*producer);
    };
    const auto is_narrow = [&](Term read) { return size_of(read.dtype()) < size_of(operand.dtype()); };
    const Terms reads = reads_of(expanded);
    if (!std::ranges::all_of(reads, is_stored) || std::ranges::none_of(reads, is_narrow)) continue;
    if (const int64_t bytes = bytes_read(graph, expanded); bytes <= fewest) {
      best = expanded;
      fewest = bytes;
    }
  }
  return best;
}

// The constant tables, such as quantised embeddings, that a statement looks up by data and had better unpack itself.
// One that it reads more often than the table has elements is cheaper to unpack once.
std::vector<const Value*> packed_tables(const Graph& graph, const Node& node) {
  std::vector<const Value*> tables;
  if (!node.as<Statement>() || as_contraction(node) || node.outputs[0]->is_const) return tables;
  for (const Term lookup : reads_of(body_of(node))) {
    const Value* table = graph.source_of(lookup);
    const auto is_data = [](Term subscript) { return subscript.has(TermKind::Read); };
    if (!table->is_const || std::ranges::none_of(lookup.operands(), is_data)) continue;
    if (element_count(domain_of(node)).usual() > table->type.size().usual()) continue;
    Terms indices;
    for (const Dim extent : table->shape()) indices.push_back(index(static_cast<int>(indices.size()), extent));
    const Term element = read(table, indices);
    if (with_unpacking(graph, element) != element) tables.push_back(table);
  }
  return tables;
}

// Inlines the tables' maps, and the maps that those read, down to what is stored.
Term with_tables_unpacked(const Graph& graph, Term body, std::vector<const Value*> tables) {
  while (!tables.empty()) {
    body = inline_reads(graph, body, [&](const Value* value) { return std::ranges::count(tables, value) > 0; });
    std::vector<const Value*> below;
    for (const Value* table : tables) {
      for (const Value* input : table->producer->inputs) {
        if (inlinable_map(input) && std::ranges::count(below, input) == 0) below.push_back(input);
      }
    }
    tables = std::move(below);
  }
  return body;
}

// A statement that unpacks an operand or a table rounds each half float on the way. The maps stay for their other
// readers, and must then round too.
void round_unpacked_maps(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<bool> is_unpacked(graph.value_limit());
  for (Node* node : std::views::reverse(nodes)) {
    for (const Value* table : packed_tables(graph, *node)) is_unpacked[table->id] = true;
    if (const auto product = as_contraction(*node)) {
      for (const Term operand : {product->a, product->b}) {
        if (with_unpacking(graph, operand) == operand) continue;
        for (const Term read : reads_of(operand)) is_unpacked[graph.source_of(read)->id] = true;
      }
    } else if (as_map(node) && is_unpacked[node->outputs[0]->id]) {
      for (const Value* input : node->inputs) is_unpacked[input->id] = true;
      const Term body = body_of(*node), exact = rounded_to(body, node->outputs[0]->dtype());
      if (exact != body) replace_statement(graph, node, {exact});
    }
  }
}

Term inline_operands(const Graph& graph, Contraction product) {
  const Term a = with_unpacking(graph, product.a), b = with_unpacking(graph, product.b);
  const Term half_a = inline_reads(graph, a, only_widens), half_b = inline_reads(graph, b, only_widens);
  // Beside a real f32 operand, the wide copy is the one that loads fastest.
  std::tie(product.a, product.b) = half_dtype_of(half_a, half_b) ? std::pair(half_a, half_b) : std::pair(a, b);
  return body_of(graph, product);
}

}  // namespace

void inline_maps(Graph& graph) {
  round_unpacked_maps(graph);
  change_bodies(graph, [&](const Node& node, Term body) {
    if (const auto product = as_contraction(node)) return inline_operands(graph, *product);
    body = with_tables_unpacked(graph, body, packed_tables(graph, node));
    // A product with one row may yet become attention, which uses tensor cores only if its operands are still rounded.
    const bool is_product = is_sum_of_products(node) && body.operand(0) != body.operand(1);
    const auto is_chosen = [&](const Value* value) {
      return only_widens(value) || is_worth_inlining(graph, value, node, body);
    };
    return inline_reads(graph, body, is_chosen,
                        [&](const Value* value) { return !is_product && may_stay_wide(value); });
  });
}

}  // namespace heddle
