#include "compiler/terms/term_printer.h"

#include <utility>

#include "compiler/terms/term_node.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Namer = std::function<std::string(Term)>;

// As in Python. A call or a name binds tightest.
int precedence(Term term) {
  using enum ScalarOp;
  if (term.kind() != TermKind::Apply || info(term.op()).symbol.empty()) return 8;
  const ScalarOp op = term.op();
  if (is_comparison(op)) return 1;
  if (op == Or || op == Xor || op == And) return op == Or ? 2 : op == Xor ? 3 : 4;
  if (op == Shl || op == Shr) return 5;
  return op == Add || op == Sub ? 6 : 7;
}

std::string text_of(Term term, const Namer& name, int least_precedence = 0);

std::string operands_of(Term term, const Namer& name) {
  return join(term.operands(), ", ", [&](Term operand) { return text_of(operand, name); });
}

std::string constant_text(Scalar value) {
  const bool is_plain = value.dtype() == DType::I64 || value.dtype() == DType::F32 || value.dtype() == DType::Bool;
  return is_plain ? to_string(value) : fmt::format("{}({})", name_of(value.dtype()), to_string(value));
}

std::string text_of(Term term, const Namer& name, int least_precedence) {
  if (std::string given = name ? name(term) : ""; !given.empty()) return given;
  switch (term.kind()) {
    case TermKind::Constant: return constant_text(term.value());
    case TermKind::Index: return fmt::format("i{}", term.id());
    case TermKind::Local: return fmt::format("r{}", term.id());
    case TermKind::Read: return fmt::format("x{}[{}]", key_of(term).id, operands_of(term, name));
    case TermKind::Cast: return fmt::format("{}({})", name_of(term.dtype()), operands_of(term, name));
    case TermKind::Checked:
      return fmt::format("check{}({} < {})", term.id(), operands_of(term, name), text_of(term.extent(), name));
    case TermKind::Size:
      return term.operands().empty() ? key_of(term).size->name : text_of(term.operand(0), name, least_precedence);
    case TermKind::Apply: break;
  }
  const ScalarOpInfo& op = info(term.op());
  if (op.symbol.empty()) return fmt::format("{}({})", op.name, operands_of(term, name));
  const int level = precedence(term);
  const std::string text = fmt::format("{} {} {}", text_of(term.operand(0), name, is_comparison(term.op()) ? 2 : level),
                                       op.symbol, text_of(term.operand(1), name, level + 1));
  return level < least_precedence ? "(" + text + ")" : text;
}

}  // namespace

std::string to_string(Term term, const Namer& name) { return text_of(term, name); }

TermPrinter::TermPrinter(std::span<const Term> roots, std::function<std::string(int)> tensor,
                         std::function<std::string(Term)> size)
    : tensor_(std::move(tensor)), size_(std::move(size)) {
  constexpr int kDeepestRepeated = 3;
  std::unordered_set<Term> seen;
  const auto note = [&](Term term) {
    if (!seen.insert(term).second && term.depth() > kDeepestRepeated) shared_.insert(term);
  };
  for (const Term root : roots) note(root);
  for (const Term term : subterms(roots)) {
    for (const Term operand : term.operands()) note(operand);
  }
}

std::string TermPrinter::print(Term root) {
  return to_string(root, [&](Term term) { return name(term, {}); });
}

std::vector<std::string> TermPrinter::take_definitions() { return std::exchange(definitions_, {}); }

// `root` is being defined, so it must be spelled out.
std::string TermPrinter::name(Term term, Term root) {
  if (term.kind() == TermKind::Size && size_) return size_(term);
  if (term != root && shared_.contains(term)) {
    if (const auto known = names_.find(term); known != names_.end()) return known->second;
    const std::string text = spell(term);
    const std::string fresh = fmt::format("t{}", names_.size());
    definitions_.push_back(fmt::format("{} = {}", fresh, text));
    return names_[term] = fresh;
  }
  if (term.kind() != TermKind::Read) return "";
  return fmt::format("{}[{}]", tensor_(term.id()), join(term.operands(), ", ", [&](Term at) { return print(at); }));
}

std::string TermPrinter::spell(Term term) {
  return to_string(term, [&](Term part) { return name(part, term); });
}

}  // namespace heddle
