#include "compiler/exporting/sizes.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <string>
#include <unordered_map>

#include <fmt/format.h>

#include "compiler/terms/linear.h"

namespace heddle::exporting {
namespace {

constexpr std::pair<ScalarOp, std::string_view> kOnnxOps[] = {
    {ScalarOp::Add, "Add"},     {ScalarOp::Sub, "Sub"},   {ScalarOp::Mul, "Mul"},        {ScalarOp::Div, "Div"},
    {ScalarOp::Min, "Min"},     {ScalarOp::Max, "Max"},   {ScalarOp::FloorMod, "Mod"},   {ScalarOp::Neg, "Neg"},
    {ScalarOp::Abs, "Abs"},     {ScalarOp::And, "And"},   {ScalarOp::Or, "Or"},          {ScalarOp::Not, "Not"},
    {ScalarOp::Eq, "Equal"},    {ScalarOp::Lt, "Less"},   {ScalarOp::Le, "LessOrEqual"}, {ScalarOp::Select, "Where"},
    {ScalarOp::Floor, "Floor"}, {ScalarOp::Ceil, "Ceil"}, {ScalarOp::Round, "Round"},    {ScalarOp::Sqrt, "Sqrt"},
    {ScalarOp::Pow, "Pow"},     {ScalarOp::Exp, "Exp"},   {ScalarOp::Log, "Log"}};

// ONNX knows no ranges, so a dim that was narrowed is the one that it was narrowed from.
Term widest(Term term) {
  return transform(term, [](Term part) {
    return part.kind() == TermKind::Size && !part.operands().empty() ? part.operand(0) : part;
  });
}

constexpr ScalarOp kCommutative[] = {ScalarOp::Add, ScalarOp::Mul, ScalarOp::Min, ScalarOp::Max,
                                     ScalarOp::And, ScalarOp::Or,  ScalarOp::Eq,  ScalarOp::Ne};

// Each number is a tensor of shape [1].
class SizeSpeller {
 public:
  SizeSpeller(Model& model, Block& block, const Wires& sources) : model_(model), block_(block) {
    for (Wire* source : sources) {
      if (!source || !source->type || !block.sees(*source)) continue;
      for (int64_t axis = 0; axis < source->type->rank(); ++axis) {
        const Dim dim = source->type->shape[axis];
        if (!dim.is_fixed()) axes_.push_back({widest(dim), source, axis});
      }
    }
  }

  Wire* spell(Term term) {
    if (const auto found = spelled_.find(term); found != spelled_.end()) return found->second;
    Wire* wire = spell_anew(term);
    return spelled_[term] = wire;
  }

 private:
  struct Axis {
    Term length;
    Wire* of;
    int64_t position;
  };

  Wire* number(Scalar value) { return model_.add_constant(Tensor::of(value).reshaped({1})); }

  Wire* add(std::string_view op, const Wires& inputs, std::vector<NamedAttribute> attributes = {}) {
    return std::ranges::count(inputs, nullptr) > 0 ? nullptr : model_.add(block_, op, inputs, std::move(attributes));
  }

  Wire* spell_anew(Term term) {
    if (term.kind() == TermKind::Constant) return number(term.value());
    if (const auto axis = std::ranges::find(axes_, term, &Axis::length); axis != axes_.end())
      return add("Gather", {add("Shape", {axis->of}), number(Scalar::from_int(axis->position))});
    if (Wire* solved = solve_for(term)) return solved;
    if (term.kind() == TermKind::Cast) return add("Cast", {spell(term.operand(0))}, {{"to", term.dtype()}});
    if (term.kind() != TermKind::Apply) return nullptr;
    Wires operands;
    for (const Term operand : operands_in_order(term)) operands.push_back(spell(operand));
    if (term.is(ScalarOp::Ne)) return add("Not", {add("Equal", operands)});
    if (term.is(ScalarOp::Rsqrt)) return add("Reciprocal", {add("Sqrt", operands)});
    // ONNX's Div truncates.
    if (term.is(ScalarOp::FloorDiv)) return add("Div", {add("Sub", {operands[0], add("Mod", operands)}), operands[1]});
    const auto* row = std::ranges::find(kOnnxOps, term.op(), &std::pair<ScalarOp, std::string_view>::first);
    if (row == std::end(kOnnxOps)) return nullptr;
    if (!is_chain(term)) return add(row->second, operands);
    return std::accumulate(operands.begin() + 1, operands.end(), operands[0],
                           [&](Wire* a, Wire* b) { return add(row->second, {a, b}); });
  }

  static bool is_chain(Term term) {
    return term.dtype() == DType::I64 && (term.is(ScalarOp::Add) || term.is(ScalarOp::Mul));
  }

  // A term's own order follows the ranges of its sizes, and the model must be the same for any ranges. So the operands
  // of a whole sum or product are taken together, and are put in the order of their names.
  Terms operands_in_order(Term term) const {
    Terms operands;
    for (const Term operand : term.operands()) {
      const bool joins =
          is_chain(term) && operand.is(term.op()) && std::ranges::count(axes_, operand, &Axis::length) == 0;
      std::ranges::copy(joins ? operands_in_order(operand) : Terms{operand}, std::back_inserter(operands));
    }
    if (std::ranges::count(kCommutative, term.op()) == 0) return operands;
    std::multimap<std::string, Term> by_key;
    for (const Term operand : operands) by_key.emplace(key_of(operand), operand);
    std::ranges::transform(by_key, operands.begin(), [](const auto& entry) { return entry.second; });
    return operands;
  }

  std::string key_of(Term term) const {
    if (term.kind() == TermKind::Cast) return key_of(term.operand(0));
    if (term.kind() != TermKind::Apply) return to_string(term);
    std::string key = fmt::format("({}", static_cast<int>(term.op()));
    for (const Term operand : operands_in_order(term)) key += " " + key_of(operand);
    return key + ")";
  }

  // Half of an axis of 2*n is n, which no axis may have by itself.
  Wire* solve_for(Term term) {
    for (const Axis& axis : axes_) {
      const Linear sum = to_linear(axis.length);
      if (sum.parts.size() != 1 || sum.parts[0].atom != term) continue;
      return add("Div", {add("Sub", {spell(axis.length), spell(sum.constant)}), spell(sum.parts[0].coefficient)});
    }
    return nullptr;
  }

  Model& model_;
  Block& block_;
  std::vector<Axis> axes_;
  std::unordered_map<Term, Wire*> spelled_;
};

}  // namespace

bool is_of_sizes(const Value* value) {
  const Statement* statement = value->producer ? value->producer->as<Statement>() : nullptr;
  return statement && !statement->reduction && value->producer->inputs.empty() && value->type.is_fixed();
}

Wire* spell_sizes(Model& model, Block& block, const Value* value, const Wires& sources) {
  SizeSpeller speller(model, block, sources);
  const TensorType type = value->type.fixed();
  const Term body = value->producer->as<Statement>()->body;
  Wires elements;
  for (int64_t i = 0; i < type.size(); ++i) {
    elements.push_back(speller.spell(widest(substitute(body, unflatten(i, value->shape())))));
    if (!elements.back()) return nullptr;
  }
  Wire* whole = elements.size() == 1 ? elements[0] : model.add(block, "Concat", elements, {{"axis", int64_t{0}}});
  if (type.rank() != 1) whole = model.add(block, "Reshape", {whole, model.add_constant(Tensor::of_ints(type.shape))});
  if (body.dtype() != type.dtype) whole = model.add(block, "Cast", {whole}, {{"to", type.dtype}});
  whole->type = value->type;
  return whole;
}

}  // namespace heddle::exporting
