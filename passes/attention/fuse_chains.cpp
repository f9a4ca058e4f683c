#include "passes/attention/fuse_chains.h"

#include <algorithm>
#include <map>

#include "compiler/builder/idioms.h"
#include "passes/attention/match_chain.h"
#include "passes/attention/rounding.h"
#include "passes/common/copies.h"
#include "passes/common/equalities.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

// Whether a statement tells one float from another. Two kernels may round a score differently, and so disagree on
// whether it is the largest.
bool compares_floats(const Node& node) {
  return std::ranges::any_of(subterms(node.as<Statement>()->body), [](Term term) {
    if (term.kind() != TermKind::Apply || term.dtype() != DType::Bool || !is_float(term.operand(0).dtype()))
      return false;
    return term.operand(0) != term.operand(1) && term.operand(0).has(TermKind::Read) &&
           term.operand(1).has(TermKind::Read);
  });
}

class ChainFuser {
 public:
  ChainFuser(Graph& graph, const ChainSetting& setting) : graph_(graph), setting_(setting) {
    members_.insert(members_.end(), {match_.products, match_.top, match_.total, match_.output});
  }

  void run() {
    const std::optional<std::vector<Node*>> sums = find_sums();
    if (!sums) return;
    for (Node* sum : *sums) {
      if (auto chain = match_chain(graph_, *sum, setting_);
          chain && setting_.advice.chain_objection(chain->form).empty())
        add(std::move(*chain));
    }
    if (chains_.empty()) return;
    for (Chain& chain : chains_) replace(chain);
    remove_dead_nodes(graph_);
    give_others_copies();
  }

 private:
  bool is_member(const Node* node) const { return std::ranges::count(members_, node) > 0; }
  bool is_large(const Value* value) const {
    return equalities_.hold(value->type.size(), match_.products->outputs[0]->type.size());
  }

  // The reductions that follow from the scores through maps of their size. Nothing if anything else needs the scores.
  std::optional<std::vector<Node*>> find_sums() const {
    std::vector<Node*> maps = {match_.products}, sums;
    for (size_t i = 0; i < maps.size(); ++i) {
      if (maps[i]->outputs[0]->output_uses > 0 && is_member(maps[i])) return std::nullopt;
      for (const Use use : maps[i]->outputs[0]->uses) {
        const auto* statement = use.node->as<Statement>();
        if (!statement) continue;
        if (!is_member(use.node) && compares_floats(*use.node)) return std::nullopt;
        if (!statement->reduction && is_large(use.node->outputs[0])) number(maps, use.node);
        if (statement->reduction && !is_member(use.node)) number(sums, use.node);
      }
    }
    std::ranges::sort(sums, {}, [](const Node* node) { return std::pair(node->origin.order, node->id); });
    return sums;
  }

  // Two chains over the same tiles share a kernel if one has all the products of the other.
  void add(Chain chain) {
    for (Chain& other : chains_) {
      const bool has_more = chain.form.products.size() > other.form.products.size();
      std::optional<Chain> both = merged(has_more ? chain : other, has_more ? other : chain);
      if (both && !waits_through_chains(chain, other) && !waits_through_chains(other, chain)) {
        other = std::move(*both);
        return;
      }
    }
    chains_.push_back(std::move(chain));
  }

  // All the results of a chain come from one kernel, so whatever waits for one of them waits for all that it reads.
  bool waits_through_chains(const Chain& later, const Chain& earlier) const {
    const auto waits = [&](const Chain& a, const Chain& b) {
      return std::ranges::any_of(a.results, [&](const Chain::Result& each) {
        return std::ranges::any_of(b.results,
                                   [&](const auto& other) { return waits_for(graph_, *each.node, *other.node); });
      });
    };
    std::vector<const Chain*> awaited = {&later};
    for (size_t i = 0; i < awaited.size(); ++i) {
      if (waits(*awaited[i], earlier)) return true;
      for (const Chain& other : chains_) {
        if (waits(*awaited[i], other)) number(awaited, &other);
      }
    }
    return false;
  }

  std::optional<Chain> merged(Chain chain, const Chain& other) const {
    ChainKernel& form = chain.form;
    const auto tiles = [](const Chain& each) {
      return std::tuple(each.form.batch, each.form.m, each.form.keys, each.form.begin, each.form.end, each.weight_dtype,
                        each.allowed);
    };
    if (tiles(chain) != tiles(other)) return std::nullopt;
    const size_t products = form.products.size();
    Terms locals;
    for (const ChainKernel::Product& product : other.form.products)
      locals.push_back(local(number(form.products, product), DType::F32));
    for (ChainKernel::Sum sum : other.form.sums) {
      sum.weight =
          transform(sum.weight, [&](Term term) { return term.kind() == TermKind::Local ? locals[term.id()] : term; });
      form.sums.push_back(sum);
    }
    chain.results.insert(chain.results.end(), other.results.begin(), other.results.end());
    if (form.products.size() > products || !setting_.advice.chain_objection(form).empty()) return std::nullopt;
    return chain;
  }

  void replace(Chain& chain) {
    std::vector<const Node*> sources;
    std::vector<ValueType> types;
    for (const Chain::Result& result : chain.results) {
      sources.push_back(result.node);
      types.push_back(result.stored_type());
    }
    Builder builder(graph_, sources.back()->origin);
    change_terms(chain.form, [&](Term term) { return with_replacements(term); });
    std::vector<Term*> operands;
    for (ChainKernel::Product& product : chain.form.products)
      operands.insert(operands.end(), {&product.left, &product.right});
    for (ChainKernel::Sum& sum : chain.form.sums) {
      if (sum.value.kind() != TermKind::Constant) operands.push_back(&sum.value);
    }
    chain.form.precision = round_operands(builder, operands, chain.weight_dtype, chain.allowed);
    const Node* call = add_kernel_call(graph_, {.form = chain.form}, types, sources);
    for (Value* stored : call->outputs) {
      const Chain::Result& result = chain.results[stored->position];
      Value* value = result.finish(builder, stored);
      replaced_[ValueId{result.node->outputs[0]->id}] = value;
      replace_node(graph_, result.node, value);
    }
  }

  static void change_terms(ChainKernel& form, const std::function<Term(Term)>& change) {
    Kernel kernel{.form = form};
    change_roots(kernel, change);
    form = std::get<ChainKernel>(kernel.form);
  }

  // One chain may read what another gives. Were that replaced later, the call's inputs would follow by themselves.
  Term with_replacements(Term root) const {
    return transform_reads(root, [&](Term term) {
      const auto found = replaced_.find(term.value_id());
      return found == replaced_.end() ? term : read(found->second, subscripts_of(term));
    });
  }

  void give_others_copies() {
    for (const Node* member : members_) {
      const Value* value = member->outputs[0];
      for (const Use use : is_large(value) && member != match_.output ? std::vector(value->uses) : std::vector<Use>()) {
        if (!is_member(use.node)) graph_.set_input(use.node, use.position, copy_of(*member, use.node->origin.order));
      }
    }
  }

  Value* copy_of(const Node& node, int order) {
    if (copies_.contains(&node)) return copies_.at(&node);
    Values inputs = node.inputs;
    for (Value*& input : inputs) {
      if (is_member(input->producer) && is_large(input)) input = copy_of(*input->producer, order);
    }
    Origin origin = node.origin;
    origin.order = order;
    origin.recomputes = true;
    return copies_[&node] = add_copy(graph_, node, node.operation, inputs, origin)->outputs[0];
  }

  Graph& graph_;
  const ChainSetting& setting_;
  const AttentionMatch& match_ = setting_.match;
  const Equalities equalities_{graph_};
  std::vector<Node*> members_ = match_.maps;
  std::vector<Chain> chains_;
  std::map<ValueId, const Value*> replaced_;
  std::map<const Node*, Value*> copies_;
};

}  // namespace

void fuse_chains(Graph& graph, const ChainSetting& setting) { ChainFuser(graph, setting).run(); }

}  // namespace heddle
