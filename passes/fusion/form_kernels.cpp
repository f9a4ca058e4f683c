#include "passes/fusion/form_kernels.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "compiler/ir/kernel.h"
#include "passes/common/axes.h"
#include "passes/common/copies.h"
#include "passes/common/half_floats.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/numbering.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

// Writes one group's members as terms over the group's indices.
class KernelMaker {
 public:
  KernelMaker(Graph& graph, const Group& group, const Advice& advice, const PrecisionOf& precision_of)
      : graph_(graph), group_(group), advice_(advice), precision_of_(precision_of) {
    for (const Member& member : group.members) results_[member.node->outputs[0]->id] = Term();
  }

  void replace(const Sites& sites) {
    const auto attention =
        std::ranges::find_if(group_.members, [](const Member& each) { return as_attention(*each.node); });
    if (attention != group_.members.end()) add_attention(*attention->node);
    for (const Member& member : group_.members) {
      if (!as_attention(*member.node)) add(member);
    }
    const std::vector<ValueType> types = types_of(outputs_);
    KernelCall call =
        call_of({.site_count = first_site_ + static_cast<int>(sites_.size()), .form = form()}, inputs_, types);
    if (attention_) {
      call.sources = attention->node->as<KernelCall>()->sources;
      call.sites = attention->node->as<KernelCall>()->sites;
    }
    for (const Member& member : group_.members) number(call.sources, member.node->origin.label);
    for (const int site : sites_) call.sites.push_back(sites[site]);
    const auto reduces = [](const Member& member) {
      const auto* statement = member.node->as<Statement>();
      return !statement || statement->reduction;
    };
    if (const auto chief = std::ranges::find_if(group_.members, reduces); chief != group_.members.end())
      call.scope = chief->node->origin.scope;
    const Node* node = graph_.add_node(std::move(call), inputs_, types, group_.members.back().node->origin);
    for (Value* output : node->outputs) replace_value(graph_, outputs_[output->position], output);
    for (const Member& member : std::views::reverse(group_.members)) graph_.erase(member.node);
  }

 private:
  bool is_member(const Node* node) const { return !node->outputs.empty() && results_.contains(node->outputs[0]->id); }

  // A member's term, with reads of other members replaced by their terms, and other reads made flat.
  Term translate(const Member& member, Term term) {
    const bool has_own_indices = member.node->as<Statement>()->contraction.has_value();
    return transform(has_own_indices ? term : substitute(term, coordinates(group_, member)), [&](Term part) {
      if (part.kind() == TermKind::Checked)
        return checked(part.operand(0), part.extent(), first_site_ + number(sites_, part.id()));
      if (part.kind() != TermKind::Read) return part;
      Value* value = member.node->inputs[part.id()];
      const Term offset = flatten(subscripts_of(part), value->shape());
      if (results_.contains(value->id)) return result_for(member, value, offset);
      return read(number(inputs_, value), value->dtype(), {offset});
    });
  }

  Term result_for(const Member& reader, const Value* value, Term offset) const {
    const Member& maker = *std::ranges::find(group_.members, value->producer, &Member::node);
    if (reader.per_column || !maker.per_column) return results_.at(value->id);
    return at_side(group_, results_.at(value->id), offset == at_side(group_, maker.position, 0) ? 0 : 1);
  }

  void add(const Member& member) {
    const Statement& statement = *member.node->as<Statement>();
    Term result;
    if (!statement.reduction) {
      result = translate(member, statement.body);
    } else if (statement.contraction) {
      product_ = statement.contraction;
      for (Term* operand : {&product_->a, &product_->b}) *operand = translate(member, *operand);
      if (auto& segments = product_->segments)
        segments = {segments->axis, translate(member, segments->begin), translate(member, segments->end)};
      if (statement.body.dtype() == DType::F32 && advice_.rounds_operands)
        precision_ = precision_of_(member.node->origin);
      result = local(0, statement.body.dtype());
    } else {
      result = local(static_cast<int>(reductions_.size()), statement.body.dtype());
      reductions_.push_back({*statement.reduction, translate(member, statement.body)});
    }
    define(member.node->outputs[0], member.position, result, member.per_row);
  }

  // It reads no member, and is added before them all, so that its inputs and its checks keep their numbers.
  void add_attention(const Node& node) {
    attention_ = *as_attention(node);
    inputs_ = node.inputs;
    first_site_ = node.as<KernelCall>()->kernel->site_count;
    for (const auto& [output, offset, value] : attention_->stores) define(node.outputs[output], offset, value, false);
    for (const auto& [output, offset, value] : attention_->row_stores)
      define(node.outputs[output], offset, value, true);
  }

  void define(Value* value, Term position, Term result, bool per_row) {
    const bool is_stored =
        value->output_uses > 0 || std::ranges::any_of(value->uses, [&](Use use) { return !is_member(use.node); });
    if (is_storage_only(value->dtype()) && (is_stored || !may_stay_wide(value))) result = cast(result, value->dtype());
    if (is_stored) (per_row ? row_stores_ : element_stores_).push_back({number(outputs_, value), position, result});
    results_[value->id] = result;
  }

  std::vector<Dims> split() {
    std::vector<Term*> terms;
    for (Reduction& reduction : reductions_) terms.push_back(&reduction.body);
    for (std::vector<Store>* stores : {&row_stores_, &element_stores_}) {
      for (Store& store : *stores) terms.insert(terms.end(), {&store.offset, &store.value});
    }
    Terms roots;
    for (const Term* term : terms) roots.push_back(*term);
    Axes axes = split_axes(group_.domain, roots);
    for (Term* term : terms) *term = substitute(*term, axes.replacements);
    return std::move(axes.shapes);
  }

  decltype(Kernel::form) form() {
    if (attention_) {
      attention_->stores = element_stores_;
      attention_->row_stores = row_stores_;
      return *attention_;
    }
    if (group_.form == Group::Form::Contraction) return contraction();
    const std::vector<Dims> shapes = split();
    if (group_.form == Group::Form::Pointwise) return PointwiseKernel{shapes[0], element_stores_};
    return RowKernel{shapes[0], shapes[1], reductions_, row_stores_, element_stores_};
  }

  ContractionKernel contraction() const {
    const auto& [batch, m, n, k, a, b, b_is_packed, segments] = *product_;
    const auto half = half_dtype_of(a, b);
    ContractionKernel kernel{batch, m, n, k, a, b, half ? exact_precision(*half) : precision_, b_is_packed};
    kernel.segments = segments;
    kernel.has_pairs = group_.has_pairs();
    for (int64_t result = 0; result < (kernel.has_pairs ? group_.domain[3].fixed() : 1); ++result) {
      const Terms at = {Term(), Term(), Term(), result};
      for (const auto& [output, offset, value] : element_stores_)
        kernel.stores.push_back({output, substitute(offset, at), substitute(value, at)});
    }
    return kernel;
  }

  Graph& graph_;
  const Group& group_;
  const Advice& advice_;
  const PrecisionOf& precision_of_;
  std::map<int, Term> results_;  // By the members' values.
  Values inputs_, outputs_;
  std::vector<int> sites_;
  int first_site_ = 0;  // Those before it are an attention's own.
  std::vector<Reduction> reductions_;
  std::vector<Store> row_stores_, element_stores_;
  std::optional<Contraction> product_;  // Its Reads name the kernel's inputs.
  Precision precision_ = Precision::F32;
  std::optional<AttentionKernel> attention_;
};

}  // namespace

void form_kernels(Graph& graph, const Advice& advice, const PrecisionOf& precision_of, const Sites& sites,
                  const GroupingOptions& grouping) {
  for (const Group& group : form_groups(graph, grouping))
    KernelMaker(graph, group, advice, precision_of).replace(sites);
}

}  // namespace heddle
