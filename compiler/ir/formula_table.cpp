#include "compiler/ir/formula_table.h"

#include <algorithm>
#include <utility>

#include "compiler/terms/sizes.h"
#include "runtime/support/error.h"

namespace heddle {
namespace {

using FormulaOp = SizeFormula::Op;

// Not and Xor are taken only of bools.
constexpr std::pair<ScalarOp, FormulaOp> kOps[] = {{ScalarOp::Neg, FormulaOp::Neg},
                                                   {ScalarOp::Abs, FormulaOp::Abs},
                                                   {ScalarOp::Not, FormulaOp::Not},
                                                   {ScalarOp::Add, FormulaOp::Add},
                                                   {ScalarOp::Sub, FormulaOp::Sub},
                                                   {ScalarOp::Mul, FormulaOp::Mul},
                                                   {ScalarOp::Div, FormulaOp::Div},
                                                   {ScalarOp::Rem, FormulaOp::Rem},
                                                   {ScalarOp::FloorDiv, FormulaOp::FloorDiv},
                                                   {ScalarOp::FloorMod, FormulaOp::FloorMod},
                                                   {ScalarOp::Min, FormulaOp::Min},
                                                   {ScalarOp::Max, FormulaOp::Max},
                                                   {ScalarOp::Eq, FormulaOp::Eq},
                                                   {ScalarOp::Ne, FormulaOp::Ne},
                                                   {ScalarOp::Lt, FormulaOp::Lt},
                                                   {ScalarOp::Le, FormulaOp::Le},
                                                   {ScalarOp::And, FormulaOp::And},
                                                   {ScalarOp::Or, FormulaOp::Or},
                                                   {ScalarOp::Xor, FormulaOp::Ne},
                                                   {ScalarOp::Select, FormulaOp::Select}};

[[noreturn]] void fail_to_translate(Term term) { fail_internal("{} is not arithmetic on sizes", to_string(term)); }

FormulaOp op_of(Term term) {
  const auto found = std::ranges::find(kOps, term.op(), &std::pair<ScalarOp, FormulaOp>::first);
  const bool needs_bools = term.is(ScalarOp::Not) || term.is(ScalarOp::Xor);
  if (found == std::end(kOps) || (needs_bools && term.dtype() != DType::Bool)) fail_to_translate(term);
  return found->second;
}

}  // namespace

Live FormulaTable::add(Term term) {
  if (const auto found = terms_.find(term); found != terms_.end()) return found->second;
  for (const Term part : subterms(term)) {
    if (!terms_.contains(part)) terms_.emplace(part, translate(part));
  }
  return terms_.at(term);
}

// Its operands have been added.
Live FormulaTable::translate(Term term) {
  if (term.dtype() != DType::I64 && term.dtype() != DType::Bool) fail_to_translate(term);
  if (const std::optional<int64_t> value = term.as_int()) return add(SizeFormula{.value = *value});
  if (is_size(term)) return add(SizeFormula{.op = FormulaOp::Size, .value = position_of(term)});
  SizeFormula formula;
  for (size_t i = 0; const Term operand : term.operands()) formula.operands.at(i++) = terms_.at(operand).formula;
  if (term.kind() == TermKind::Apply) {
    formula.op = op_of(term);
    return add(formula);
  }
  if (term.kind() != TermKind::Size && term.kind() != TermKind::Cast) fail_to_translate(term);
  // A narrowed size is its operand, and so is a bool as an i64.
  if (term.dtype() == DType::I64) return {formula.operands[0]};
  return add(SizeFormula{FormulaOp::Ne, {formula.operands[0], add(SizeFormula()).formula}});
}

Live FormulaTable::add(const SizeFormula& formula) {
  const auto [entry, is_new] = positions_.try_emplace(formula, Live{static_cast<int32_t>(formulas_.size())});
  if (is_new) formulas_.push_back(formula);
  return entry->second;
}

std::vector<Live> FormulaTable::add_if_ranged(const Dims& dims) {
  std::vector<Live> lives;
  if (is_fixed(dims)) return lives;
  for (const Dim dim : dims) lives.push_back(add_if_ranged(dim));
  return lives;
}

std::vector<Live> FormulaTable::add_all(std::span<const SizeFormula> formulas, const Terms& sizes) {
  std::vector<Live> moved;
  for (SizeFormula formula : formulas) {
    for (int i = 0; i < formula.arity(); ++i) formula.operands[i] = moved.at(formula.operands[i]).formula;
    // A number may stand in place of a size.
    moved.push_back(formula.op == FormulaOp::Size ? add(sizes.at(formula.value)) : add(formula));
  }
  return moved;
}

int32_t FormulaTable::position_of(Term size) {
  const auto position = static_cast<int32_t>(std::ranges::find(sizes_, size) - sizes_.begin());
  if (position == std::ssize(sizes_)) sizes_.push_back(size);
  return position;
}

void FormulaTable::write_to(Program& program) const {
  program.formulas = formulas_;
  program.sizes.clear();
  for (const Term size : sizes_) {
    const Dim dim(size);
    program.sizes.push_back({size_name(size), dim.low(), dim.high(), dim.usual(), is_measured(size)});
  }
}

}  // namespace heddle
