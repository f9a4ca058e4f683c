#include "passes/lowering/lower_packed_types.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "compiler/builder/builder.h"
#include "compiler/ir/relabelling.h"
#include "passes/common/statements.h"
#include "passes/inlining/substitution.h"
#include "passes/lowering/packed_codes.h"

namespace heddle {
namespace {

bool has_packed_type(Term term) { return shares_bytes(term.dtype()); }

bool uses_packed_types(const Node& node) {
  const auto* statement = node.as<Statement>();
  return statement &&
         (shares_bytes(node.outputs[0]->dtype()) || std::ranges::any_of(subterms(statement->body), has_packed_type));
}

// Left alone, a view of a constant would become a constant with a byte for each code.
void inline_packed_views(Graph& graph) {
  const auto is_packed_view = [](const Value* value) {
    return shares_bytes(value->dtype()) && copied_read(value) && copied_read(value).dtype() == value->dtype();
  };
  for (Node* node : graph.nodes()) {
    if (!uses_packed_types(*node)) continue;
    const Term body = body_of(*node), changed = inline_reads(graph, body, is_packed_view);
    if (changed != body) replace_body(graph, node, changed);
  }
}

class PackedTypeLowering {
 public:
  explicit PackedTypeLowering(Graph& graph) : graph_(graph), builder_(graph) {}

  void lower(Node* node) {
    builder_.origin = node->origin;
    Statement statement = *node->as<Statement>();
    statement.body = transform(body_of(*node), [&](Term term) { return lowered(term); });
    const ValueType type = node->outputs[0]->type;
    if (!shares_bytes(type.dtype)) return void(replace_statement(graph_, node, statement));

    if (statement.reduction) {
      statement = {read(builder_.statement({widened(type.dtype), type.shape}, statement), indices(type.shape))};
    }
    statement.body = encoded(statement.body, type.dtype);
    Value* codes = builder_.statement({DType::U8, type.shape}, statement);
    codes->name = node->outputs[0]->name;
    const PackedLayout layout(type);
    const auto code = [&](const Terms& i) { return cast(read(codes, i), DType::I32); };
    Value* bytes = builder_.map(layout.bytes_type(), [&](const Terms& i) { return layout.byte_at(code, i); });
    Value* packed = relabelled(bytes, type);
    codes_[packed] = codes;
    replace_node(graph_, node, packed);
  }

 private:
  // `transform` shows a Cast whose operand it has changed together with the Cast that widens it again.
  Term lowered(Term term) {
    if (term.kind() == TermKind::Cast && has_packed_type(term.operand(0))) term = term.operand(0);
    if (!has_packed_type(term)) return term;
    const DType dtype = term.dtype();
    const Term code = term.kind() == TermKind::Read ? code_at(graph_.source_of(term), subscripts_of(term))
                                                    : encoded(term.operand(0), dtype);
    const Term value = value_of_code(code, dtype);
    known_codes_[name_of(dtype)].emplace(value, code);
    return value;
  }

  // Encoding a float takes many steps, and a value that is only moved or chosen needs none of them.
  Term encoded(Term value, DType dtype) {
    auto& known = known_codes_[name_of(dtype)];
    if (const auto found = known.find(value); found != known.end()) return found->second;
    const Term code = value.is(ScalarOp::Select)
                          ? select(value.operand(0), encoded(value.operand(1), dtype), encoded(value.operand(2), dtype))
                          : code_of_value(value, dtype);
    return known[value] = code;
  }

  Term code_at(Value* value, const Terms& subscripts) {
    // A BitCast changes no code.
    while (value->producer && is_relabelling(*value->producer) && !codes_.contains(value))
      value = value->producer->inputs[0];
    if (const auto found = codes_.find(value); found != codes_.end())
      return cast(read(found->second, subscripts), DType::I32) & ((1 << bits_of(value->dtype())) - 1);
    const PackedLayout layout(value->type);
    Value*& bytes = bytes_[value];
    if (!bytes) bytes = relabelled(value, layout.bytes_type());
    return layout.code_at(bytes, subscripts);
  }

  Value* relabelled(Value* value, const ValueType& type) {
    const Tensor* tensor = constant_of(value);
    Value* result = tensor ? builder_.constant({type.fixed(), tensor->bytes()})
                           : swept(builder_, {Sweep::Kind::Reinterpret}, {value}, 0, value->rank(), type);
    result->name = value->name;
    return result;
  }

  Graph& graph_;
  Builder builder_;
  std::unordered_map<const Value*, Value*> codes_, bytes_;                  // Of the packed values.
  std::map<std::string_view, std::unordered_map<Term, Term>> known_codes_;  // By a dtype's name, and then by value.
};

}  // namespace

void lower_packed_types(Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), [](const Node* node) { return uses_packed_types(*node); })) return;
  inline_packed_views(graph);
  PackedTypeLowering lowering(graph);
  for (Node* node : graph.nodes()) {
    if (uses_packed_types(*node)) lowering.lower(node);
  }
  remove_dead_nodes(graph);
}

}  // namespace heddle
