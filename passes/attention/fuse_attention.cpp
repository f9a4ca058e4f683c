#include "passes/attention/fuse_attention.h"

#include <algorithm>
#include <cmath>

#include "compiler/builder/builder.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/order.h"
#include "compiler/terms/linear.h"
#include "passes/attention/arrange.h"
#include "passes/attention/fuse_chains.h"
#include "passes/attention/rounding.h"
#include "passes/common/contractions.h"
#include "passes/common/copies.h"
#include "passes/common/half_floats.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

using enum AttentionKernel::Axis;
using enum AttentionKernel::Result;

class AttentionFuser {
 public:
  AttentionFuser(Graph& graph, const Advice& advice, const PrecisionOf& precision_of, const Sites& sites,
                 const AttentionMatch& match, AttentionKernel form)
      : graph_(graph),
        advice_(advice),
        precision_of_(precision_of),
        sites_(sites),
        match_(match),
        form_(std::move(form)) {
    members_.insert(members_.end(), {match.products, match.top, match.total, match.output});
  }

  // The kernel can give the rows' tops and totals to any node that it doesn't wait for.
  bool is_needed_elsewhere() const {
    const auto is_early = [&](Use use) {
      return !is_member(use.node) && use.node != match_.division && waits_for(graph_, *match_.output, *use.node);
    };
    return std::ranges::any_of(members_, [&](const Node* node) {
      const Value* value = node->outputs[0];
      const bool is_result = std::ranges::count(results_, value) > 0;
      return node != match_.output && (is_result ? std::ranges::any_of(value->uses, is_early) : is_needed(value));
    });
  }

  // Empty if nothing else speaks against it.
  std::string_view objection() const {
    // Scores are computed outside the band too, where a check might fail that the graph never makes.
    if (std::ranges::any_of(Terms{form_.score, form_.begin, form_.end},
                            [](Term term) { return term.has(TermKind::Checked); }))
      return "attention's scores are read at subscripts that come from data";
    // No kernel runs with an empty axis, yet the scores and the rows' totals have values then.
    if (form_.depth.low() < 1 || form_.n.low() < 1) return "attention's heads may be empty";
    return advice_.attention_objection(form_);
  }

  // Returns what stands for the output.
  Value* replace() {
    if (match_.division) replace_body(graph_, match_.division, match_.after_division);
    choose_precision();
    std::erase_if(form_.row_stores, [&](const Store& store) { return !is_needed(results_[store.output]); });
    const bool may_split = advice_.attention_piece && form_.row_stores.empty() &&
                           is_permutation(form_.stores[0].offset, results_[0]->type.size());
    // A piece that follows the number of keys may be 0 with it, and that can't be divided by.
    const Dim length = maximum(may_split ? advice_.attention_piece(form_) : form_.keys, 1);
    const Values made = may_split && !is_certain(le(form_.keys, length)) ? add_in_pieces(length) : add_whole();
    for (size_t i = 0; i < made.size(); ++i) replace_value(graph_, results_[i], made[i]);
    // The next attention counts its values' uses.
    for (size_t erased = 0; erased < members_.size();) {
      for (Node* node : members_) {
        if (node->erased || node->outputs[0]->is_used()) continue;
        graph_.erase(node);
        ++erased;
      }
    }
    return made[0];
  }

 private:
  bool is_member(const Node* node) const { return std::ranges::count(members_, node) > 0; }

  bool is_needed(const Value* value) const {
    return value->output_uses > 0 || std::ranges::any_of(value->uses, [&](Use use) { return !is_member(use.node); });
  }

  void choose_precision() {
    const Precision allowed = stricter(precision_of_(match_.products->origin), precision_of_(match_.output->origin));
    form_.precision = round_operands(builder_, {&form_.q, &form_.k, &form_.v}, match_.weight_dtype,
                                     advice_.rounds_operands ? allowed : Precision::F32);
  }

  Values add_kernel(AttentionKernel form, const std::vector<ValueType>& types) {
    std::ranges::sort(members_, {}, [](const Node* node) { return std::pair(node->origin.order, node->id); });
    Node* node = add_kernel_call(graph_, {.form = std::move(form)}, types, {members_.begin(), members_.end()}, sites_);
    node->origin = builder_.origin;
    return node->outputs;
  }

  // Leaves in `results_` only those that the kernel gives.
  Values add_whole() {
    Values kept{results_[0]};
    for (Store& store : form_.row_stores) store.output = number(kept, results_[store.output]);
    results_ = kept;
    return add_kernel(form_, types_of(results_));
  }

  // Each piece of the keys is a batch of its own, whose band is that piece. A step with no keys has no pieces.
  Values add_pieces(Dim length) {
    const Dim pieces = ceil_div(form_.keys, length);
    AttentionKernel form = form_;
    form.batch *= pieces;
    const Terms batch = unflatten(index(kBatch, form.batch), {form_.batch, pieces});
    for (Term* term : operands_of(form)) *term = substitute(*term, {batch[0]});
    form.begin = maximum(form.begin, batch[1] * length);
    form.end = minimum(form.end, (batch[1] + 1) * length);
    const Term row = flatten(indices({form.batch, form.m}), {form.batch, form.m});
    form.stores = {{kSum, row * form.n + index(kN, form.n), local(kSum, DType::F32)}};
    form.row_stores = {{kTotal, row, local(kTotal, DType::F32)}, {kTop, row, local(kTop, DType::F32)}};
    const ValueType rows{DType::F32, {form_.batch, pieces, form.m}};
    return add_kernel(form, {{DType::F32, {form_.batch, pieces, form.m, form.n}}, rows, rows});
  }

  // The pieces are combined in order. Each column finds its row's top and total again, which makes that one kernel.
  Values add_in_pieces(Dim length) {
    const Values parts = add_pieces(length);
    const Dims domain{form_.batch, form_.m, form_.n};
    const auto part = [&](AttentionKernel::Result result, Term position, Term piece) {
      const Terms at = unflatten(position, domain);
      return read(parts[result], result == kSum ? Terms{at[0], piece, at[1], at[2]} : Terms{at[0], piece, at[1]});
    };
    const auto combine = [&](ReduceOp op, const std::function<Term(Term, Term)>& body) {
      return builder_.reduce({DType::F32, {element_count(domain)}}, op, {parts[0]->shape()[1]},
                             [&](const Terms& i, const Terms& piece) { return body(i[0], piece[0]); });
    };
    const Value* top = combine(ReduceOp::Max, [&](Term i, Term piece) { return part(kTop, i, piece); });
    const auto share = [&](Term i, Term piece) {
      const Term all = read(top, {i});
      return apply(ScalarOp::Exp, part(kTop, i, piece) - select(eq(all, constant_like(all, -INFINITY)), 0, all));
    };
    const Value* total =
        combine(ReduceOp::Sum, [&](Term i, Term piece) { return share(i, piece) * part(kTotal, i, piece); });
    const Value* sum = combine(ReduceOp::Sum, [&](Term i, Term piece) {
      const Term factor = share(i, piece);
      return (form_.drops_nan ? select(is_nan(factor), 0, factor) : factor) * part(kSum, i, piece);
    });
    const ValueType& type = results_[0]->type;
    return {builder_.map(type, [&](const Terms& i) {
      Terms at = *invert_permutation(form_.stores[0].offset, type.size(), flatten(i, type.shape));
      at.resize(domain.size());
      std::ranges::replace(at, Term(), Term(0));
      return transform(form_.stores[0].value, [&](Term term) {
        return term.kind() == TermKind::Local ? read(term.id() == kSum ? sum : total, {flatten(at, domain)}) : term;
      });
    })};
  }

  Graph& graph_;
  const Advice& advice_;
  const PrecisionOf& precision_of_;
  const Sites& sites_;
  const AttentionMatch& match_;
  Builder builder_{graph_, match_.output->origin};
  AttentionKernel form_;
  // What the kernel's stores stand for.
  Values results_{match_.output->outputs[0], match_.total->outputs[0], match_.top->outputs[0]};
  std::vector<Node*> members_ = match_.maps;
};

// If one product reads the result, with its heads merged, the result is stored so: a plain matrix loads best.
void store_as_read(Graph& graph, const Value* result) {
  if (!result->is_used_once()) return;
  Node* reader = result->uses[0].node;
  auto product = as_contraction(*reader);
  const Term operand = product ? as_read(product->a) : Term();
  if (!operand || !is_read_of(operand, result)) return;
  const Dims shape{product->batch, product->m, product->k};
  const Terms at{index(Contraction::kBatch, shape[0]), index(Contraction::kM, shape[1]),
                 index(Contraction::kK, shape[2])};
  const Term offset = offset_of(graph, operand);
  if (offset == flatten(at, shape) || !same(element_count(shape), result->type.size())) return;
  if (!is_permutation(offset, result->type.size())) return;
  Builder builder(graph, result->producer->origin);
  const Term body = substitute(product->a, {Term(), Term(), Term(), index(2, shape[2])});
  product->a = read(builder.statement({result->dtype(), shape}, {.body = body, .is_staged = true}), at);
  set_operands(graph, reader, *product);
}

}  // namespace

void fuse_attention(Graph& graph, const Advice& advice, const PrecisionOf& precision_of, const Sites& sites,
                    const OnRefusal& on_refusal) {
  MaskExpander masks(graph);
  Values results;
  for (Node* node : graph.nodes()) {
    const auto match = node->erased ? std::nullopt : match_attention(graph, node);
    const auto form = match ? arrange(graph, *match, masks) : std::nullopt;
    if (!form) continue;
    AttentionFuser fuser(graph, advice, precision_of, sites, *match, *form);
    std::string_view reason = fuser.objection();
    if (reason.empty() && fuser.is_needed_elsewhere()) fuse_chains(graph, {*match, *form, masks, advice, precision_of});
    if (reason.empty() && fuser.is_needed_elsewhere())
      reason = "attention's scores or probabilities are needed elsewhere";
    if (reason.empty()) {
      results.push_back(fuser.replace());
    } else if (on_refusal) {
      on_refusal({match->products->origin, match->output->origin, std::string(reason)});
    }
  }
  remove_dead_nodes(graph);
  for (const Value* result : results) store_as_read(graph, result);
}

}  // namespace heddle
