#include "passes/fusion/groups.h"

#include <algorithm>
#include <deque>

#include "compiler/ir/order.h"
#include "compiler/terms/linear.h"
#include "passes/common/kernel_calls.h"
#include "passes/common/statements.h"

namespace heddle {
namespace {

using Form = Group::Form;

// Bounds on a kernel's code and on its parameters. An epilogue is unrolled over a tile, so it gets less.
constexpr size_t kMostMembers = 96;
constexpr size_t kMostInEpilogue = 32;
constexpr size_t kMostOperands = 256;

// A group as it grows, or a node that is not a statement.
struct Cluster {
  std::optional<Group> group;
  bool is_const = false;
  // A cluster's level is above that of each one it reads, so no cluster depends on one of its own level or above.
  int level = 0;
  bool is_read = false;  // By another cluster. Until then its level is free to rise.
  Terms layouts;         // In a row group: offsets at which whole tensors are read, one element a step.
};

struct Access {
  const Value* value;
  Term offset;
};

// What a statement reads when its indices are `at`.
std::vector<Access> accesses(const Node& node, const Terms& at) {
  std::vector<Access> result;
  for (const Term read : reads_of(node.as<Statement>()->body)) {
    const Value* value = node.inputs[read.id()];
    result.push_back({value, substitute(flatten(subscripts_of(read), value->shape()), at)});
  }
  return result;
}

Term flat_position(const Dims& domain) { return flatten(indices(domain), domain); }

bool has_room(const Group& group, std::span<const Member> added) {
  size_t operands = 0;
  for (const Member& member : group.members) operands += member.node->inputs.size();
  for (const Member& member : added) operands += member.node->inputs.size();
  const size_t most = group.form == Form::Contraction ? kMostInEpilogue : kMostMembers;
  return group.members.size() + added.size() <= most && operands <= kMostOperands;
}

// It takes the nodes in topological order. Each statement first tries to join a cluster that it reads, and else starts
// one. It then tries to pull in the other clusters that it reads. The levels show cheaply that neither makes a cycle.
class Grouper {
 public:
  Grouper(const Graph& graph, const GroupingOptions& options)
      : graph_(graph), options_(options), homes_(graph.node_limit()) {}

  std::vector<Group> run() {
    const std::vector<Node*> nodes = graph_.nodes();
    ranks_ = positions_in(graph_, nodes);
    for (Node* node : nodes) {
      if (!node->as<Constant>()) place(node);
    }
    std::vector<Group> groups;
    for (Cluster& cluster : clusters_) {
      if (!cluster.group) continue;
      std::ranges::sort(cluster.group->members, {}, [&](const Member& member) { return ranks_[member.node->id]; });
      groups.push_back(std::move(*cluster.group));
    }
    return groups;
  }

 private:
  // The cluster that computes a value, and which of its elements that computes at the group's indices.
  struct Home {
    Cluster* cluster = nullptr;
    Term position;
  };

  Home home_of(const Value* value) const {
    if (!value->producer) return {};
    Home home = homes_[value->producer->id];
    if (value->position > 0 && as_attention(*value->producer)) {
      home.position = as_attention(*value->producer)->row_stores[value->position - 1].offset;
    }
    return home;
  }

  // The clusters that a node reads, or that define a size that it uses, the most promising to join first.
  std::vector<Cluster*> sources_of(const Node& node) const {
    const auto promise = [](const Cluster* cluster) {
      return std::pair(cluster->group && cluster->group->form != Form::Pointwise, cluster->level);
    };
    std::vector<Cluster*> sources;
    for (const Node* earlier : graph_.predecessors(node)) {
      Cluster* cluster = homes_[earlier->id].cluster;
      if (!cluster || std::ranges::count(sources, cluster) > 0) continue;
      sources.insert(std::ranges::upper_bound(sources, promise(cluster), std::greater(), promise), cluster);
    }
    return sources;
  }

  // A sum over one micro-batch that moved to where the next is added would keep all that it reads alive until then.
  bool would_wait_for_batch(const Cluster& source, const Node& consumer) const {
    if (!source.group || source.group->form == Form::Pointwise || options_.scopes.declared.empty()) return false;
    if (options_.scopes.resolve(consumer.origin.scope).micro_batches.value_or(1) == 1) return false;
    const auto rank = [&](const Value* input) { return home_of(input).cluster ? ranks_[input->producer->id] : -1; };
    return home_of(std::ranges::max(consumer.inputs, {}, rank)).cluster != &source;
  }

  void place(Node* node) {
    const std::vector<Cluster*> sources = sources_of(*node);
    const bool fuses = options_.fuse && node->as<Statement>();
    const bool is_product = node->as<Statement>() && node->as<Statement>()->contraction;
    std::vector<std::string_view> reasons(sources.size(), "the consumer had joined another kernel");
    Cluster* home = nullptr;
    for (size_t i = 0; fuses && !home && i < sources.size(); ++i) {
      reasons[i] = is_product ? "a matrix product reads each element many times"
                   : would_wait_for_batch(*sources[i], *node)
                       ? "the producer would have to wait for a later micro-batch"
                       : join(*sources[i], node, sources);
      if (reasons[i].empty()) home = sources[i];
    }
    if (!home && fuses) home = join_opposite(node);
    if (!home) home = &start(node, is_product);
    // As if each side effect read the one before, so that no kernel comes both before that one and after this.
    if (node->has_side_effect()) home->level = effect_level_ + 1;

    for (size_t i = 0; i < sources.size(); ++i) {
      Cluster& source = *sources[i];
      if (&source == home) continue;
      const bool absorbed =
          fuses && !is_product && !would_wait_for_batch(source, *node) && absorb(*home, source, *node);
      home->level = std::max(home->level, source.level + (absorbed ? 0 : 1));
      source.is_read = true;
      if (!absorbed && fuses && source.group && source.is_const == home->is_const) report(source, *node, reasons[i]);
    }
    if (node->has_side_effect()) effect_level_ = home->level;
  }

  void report(const Cluster& source, const Node& consumer, std::string_view reason) const {
    if (!options_.on_refusal) return;
    const auto is_source = [&](const Value* input) { return home_of(input).cluster == &source; };
    const Node* producer = (*std::ranges::find_if(consumer.inputs, is_source))->producer;
    options_.on_refusal({producer->origin, consumer.origin, std::string(reason)});
  }

  Cluster& start(Node* node, bool is_product) {
    Cluster& cluster = clusters_.emplace_back();
    homes_[node->id].cluster = &cluster;
    const auto* statement = node->as<Statement>();
    const AttentionKernel* attention = as_attention(*node);
    if (!statement && !attention) return cluster;
    const ValueType& type = node->outputs[0]->type;
    cluster.is_const = node->outputs[0]->is_const;
    if (attention) {
      cluster.group = {Form::Contraction, {attention->batch, attention->m, attention->n}};
      add(cluster, {node, attention->stores[0].offset});
    } else if (is_product) {
      cluster.group = {Form::Contraction, type.shape};
      add(cluster, {node, flat_position(type.shape)});
    } else if (statement->reduction) {
      cluster.group = {Form::Row, {type.size(), element_count(statement->reduced)}};
      add(cluster, {node, index(0, type.size()), true});
      const Dim steps = element_count(cluster.group->domain);
      for (const auto& [value, offset] : accesses(*node, coordinates(*cluster.group, cluster.group->members[0]))) {
        if (same(value->type.size(), steps) && is_permutation(offset, steps)) cluster.layouts.push_back(offset);
      }
    } else {
      cluster.group = {Form::Pointwise, {type.size()}};
      add(cluster, {node, index(0, type.size())});
    }
    return cluster;
  }

  void add(Cluster& cluster, const Member& member) {
    cluster.group->members.push_back(member);
    homes_[member.node->id] = {&cluster, member.position};
  }

  // Positions at which a statement might fit a cluster.
  std::vector<Member> candidates(const Cluster& cluster, Node* node) const {
    const Group& group = *cluster.group;
    const Statement& statement = *node->as<Statement>();
    const ValueType& type = node->outputs[0]->type;
    const bool per_row = group.form == Form::Row && same(type.size(), group.domain[0]);
    if (statement.reduction) {
      if (!per_row || !same(element_count(statement.reduced), group.domain[1])) return {};
      return {{node, index(0, group.domain[0]), true}};
    }
    if (!per_row && !same(type.size(), element_count(group.domain))) return {};

    std::vector<Member> members;
    for (const auto& [value, offset] : accesses(*node, {})) {
      const Home home = home_of(value);
      if (home.cluster != &cluster || !same(value->type.size(), type.size())) continue;
      if (const auto at = invert_permutation(offset, type.size(), home.position)) {
        members.push_back({node, substitute(flat_position(type.shape), *at), per_row});
      }
    }
    if (per_row) return members;
    for (const Term layout : cluster.layouts) members.push_back({node, layout});
    members.push_back({node, flat_position(group.domain)});
    return members;
  }

  // Whether the member, placed in `group`, reads each member of `source` at that member's position.
  bool is_aligned(const Group& group, const Member& member, const Cluster& source) const {
    return std::ranges::all_of(accesses(*member.node, coordinates(group, member)), [&](const Access& access) {
      const Home home = home_of(access.value);
      return home.cluster != &source || home.position == access.offset;
    });
  }

  // Adds the statement to a cluster that it reads, or says why not.
  std::string_view join(Cluster& cluster, Node* node, const std::vector<Cluster*>& sources) {
    if (!cluster.group || cluster.is_const != node->outputs[0]->is_const) return "the producer runs apart";
    const Group& group = *cluster.group;
    if (node->origin.recomputes && !group.members[0].node->origin.recomputes) return "the consumer is recomputed later";
    if (node->as<Statement>()->reduction && group.form == Form::Contraction) {
      return "a reduction needs whole rows, and a matrix product makes tiles";
    }
    const auto comes_later = [&](const Cluster* other) { return other != &cluster && other->level >= cluster.level; };
    if (cluster.is_read && std::ranges::any_of(sources, comes_later)) {
      return "the consumer also needs a kernel that may have to run after the producer";
    }
    if (join_pairs(cluster, node)) return "";
    const std::vector<Member> members = candidates(cluster, node);
    if (members.empty()) return "the two run over different numbers of elements";
    const auto fit =
        std::ranges::find_if(members, [&](const Member& each) { return is_aligned(group, each, cluster); });
    if (fit == members.end()) return "the consumer reads elements that other threads compute";
    if (!has_room(group, {&*fit, 1})) return "the kernel would be too large";
    add(cluster, *fit);
    return "";
  }

  // A map of the shape [batch, m, runs, results, pairs in a run] may read a product's columns in pairs, if nothing else
  // reads that product's cluster.
  bool join_pairs(Cluster& cluster, Node* node) {
    Group group = *cluster.group;
    const Dims& shape = node->outputs[0]->shape();
    const Statement* first = group.members[0].node->as<Statement>();
    if (!options_.pairs_columns || !first || !first->contraction || first->contraction->segments) return false;
    if (group.has_pairs() || shape.size() != 5 || !is_fixed({shape[2], shape[3], shape[4]})) return false;
    const Dim pairs = shape[2] * shape[4];
    if (shape[3].fixed() > 2 || !is_multiple(pairs, kPairDistance) || group.domain[2] != pairs * 2) return false;
    if (!same(shape[0], group.domain[0]) || !same(shape[1], group.domain[1])) return false;
    group.domain = {group.domain[0], group.domain[1], pairs, shape[3]};
    const Terms i = indices(group.domain);
    const Member member{node, flatten({i[0], i[1], floor_div(i[2], shape[4]), i[3], floor_mod(i[2], shape[4])}, shape)};
    const auto reads_pair = [&](const Access& access) {
      const Home home = home_of(access.value);
      return home.cluster != &cluster || access.offset == at_side(group, home.position, 0) ||
             access.offset == at_side(group, home.position, 1);
    };
    const auto is_inside = [&](const Use& use) { return use.node == node || homes_[use.node->id].cluster == &cluster; };
    const auto is_private = [&](const Member& each) {
      return each.node->outputs[0]->output_uses == 0 && std::ranges::all_of(each.node->outputs[0]->uses, is_inside);
    };
    if (!std::ranges::all_of(accesses(*node, coordinates(group, member)), reads_pair)) return false;
    if (!std::ranges::all_of(group.members, is_private) || !has_room(group, {&member, 1})) return false;
    for (Member& each : group.members) each.per_column = true;
    cluster.group = std::move(group);
    add(cluster, member);
    return true;
  }

  // A minimum shares a pass over its operand with a maximum of the same, though neither reads the other.
  Cluster* join_opposite(Node* node) {
    Statement opposite = *node->as<Statement>();
    if ((opposite.reduction != ReduceOp::Min && opposite.reduction != ReduceOp::Max) || node->inputs.empty())
      return nullptr;
    const ReduceOp op = *opposite.reduction;
    opposite.reduction = op == ReduceOp::Min ? ReduceOp::Max : ReduceOp::Min;
    // The last piece of a split reduction is padded with its identity.
    if (const Term body = opposite.body; body.is(ScalarOp::Select) && body.operand(2) == identity(op, body.dtype())) {
      opposite.body = select(body.operand(0), body.operand(1), identity(*opposite.reduction, body.dtype()));
    }
    for (const Use& use : node->inputs[0]->uses) {
      const Node& other = *use.node;
      const Home home = homes_[other.id];
      if (!home.cluster || !other.as<Statement>() || *other.as<Statement>() != opposite) continue;
      if (other.inputs != node->inputs || other.outputs[0]->type != node->outputs[0]->type) continue;
      const Member member{node, home.position, true};
      if (other.origin.recomputes != node->origin.recomputes || !has_room(*home.cluster->group, {&member, 1})) continue;
      add(*home.cluster, member);
      return home.cluster;
    }
    return nullptr;
  }

  // The members of `source` as they would stand in `group`, which `consumer` has just joined.
  std::optional<std::vector<Member>> transplant(const Group& group, const Member& consumer,
                                                const Cluster& source) const {
    std::vector<Member> members = source.group->members;
    if (source.group->form == Form::Row) {
      // The positions stay as they are, so the extents of their indices must be spelled alike.
      const bool fits = group.form == Form::Row && group.domain == source.group->domain;
      return fits && is_aligned(group, consumer, source) ? std::optional(members) : std::nullopt;
    }
    const Dim size = source.group->domain[0];
    const bool per_row = group.form == Form::Row && same(size, group.domain[0]);
    if (!per_row && !same(size, element_count(group.domain))) return std::nullopt;
    std::optional<Terms> at;
    for (const auto& [value, offset] : accesses(*consumer.node, coordinates(group, consumer))) {
      if (home_of(value).cluster != &source) continue;
      if (!is_permutation(offset, size) || (per_row && uses_index(offset, 1))) return std::nullopt;
      const auto here = invert_permutation(home_of(value).position, size, offset);
      if (!here || (at && at != here)) return std::nullopt;
      at = here;
    }
    if (!at) return std::nullopt;
    for (Member& member : members) member = {member.node, substitute(member.position, *at), per_row};
    return members;
  }

  // Moves the whole of a cluster that `consumer` reads into the consumer's, if it can.
  bool absorb(Cluster& home, Cluster& source, const Node& consumer) {
    if (!source.group || source.group->form == Form::Contraction || source.is_const != home.is_const) return false;
    if (source.is_read || (home.is_read && source.level > home.level)) return false;
    if (!has_room(*home.group, source.group->members)) return false;
    const auto is_staged = [](const Member& each) { return each.node->as<Statement>()->is_staged; };
    if (!home.is_const && std::ranges::any_of(source.group->members, is_staged)) return false;
    const Member member = *std::ranges::find(home.group->members, &consumer, &Member::node);
    const auto members = transplant(*home.group, member, source);
    if (!members) return false;
    for (const Member& each : *members) add(home, each);
    source.group.reset();
    return true;
  }

  const Graph& graph_;
  const GroupingOptions& options_;
  std::deque<Cluster> clusters_;
  std::vector<Home> homes_;  // By node.
  std::vector<int> ranks_;   // By node: its place in topological order.
  int effect_level_ = 0;     // Of the latest side effect.
};

}  // namespace

Terms coordinates(const Group& group, const Member& member) {
  const Statement& statement = *member.node->as<Statement>();
  if (statement.contraction) return indices(domain_of(*member.node));
  Terms at = unflatten(member.position, member.node->outputs[0]->shape());
  if (!statement.reduction) return at;
  for (const Term digit : unflatten(index(1, group.domain[1]), statement.reduced)) at.push_back(digit);
  return at;
}

Term at_side(const Group& group, Term term, int side) {
  const Term column = column_of_pair(index(Contraction::kN, group.domain[Contraction::kN]), side);
  return transform(substitute(term, {Term(), Term(), column}),
                   [&](Term part) { return part.kind() == TermKind::Local ? local(side, part.dtype()) : part; });
}

std::vector<Group> form_groups(const Graph& graph, const GroupingOptions& options) {
  return Grouper(graph, options).run();
}

}  // namespace heddle
