// Visiting and rebuilding terms. They share subterms and may be deep, so nothing here recurses or repeats.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/terms/term.h"
#include "compiler/terms/term_node.h"
#include "runtime/support/error.h"

namespace heddle {

Term rebuild(Term term, const Terms& operands) {
  if (std::ranges::equal(operands, term.operands())) return term;
  switch (const TermKey& key = key_of(term); key.kind) {
    case TermKind::Read:
      return intern(
          {.kind = key.kind, .dtype = key.dtype, .reads_value = key.reads_value, .id = key.id, .operands = operands});
    case TermKind::Cast: return cast(operands[0], term.dtype());
    case TermKind::Apply: return apply(term.op(), std::span<const Term>(operands));
    case TermKind::Checked: return checked(operands[0], term.extent(), term.id());
    case TermKind::Size: return Dim(operands[0]).narrowed({term.range().low, term.range().high, key.size->usual});
    case TermKind::Constant:
    case TermKind::Index:
    case TermKind::Local: break;
  }
  HEDDLE_UNREACHABLE();
}

Terms subterms(std::span<const Term> roots) {
  Terms order;
  std::unordered_set<Term> seen;
  std::vector<std::pair<Term, size_t>> stack;
  for (const Term root : roots) {
    if (seen.insert(root).second) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [term, next] = stack.back();
      if (next == term.operands().size()) {
        order.push_back(term);
        stack.pop_back();
      } else if (const Term operand = term.operand(next++); seen.insert(operand).second) {
        stack.emplace_back(operand, 0);
      }
    }
  }
  return order;
}

Term transform(Term root, const std::function<Term(Term)>& change) {
  std::unordered_map<Term, Term> done;
  Terms operands;
  for (const Term term : subterms(root)) {
    operands.clear();
    for (const Term operand : term.operands()) operands.push_back(done.at(operand));
    const Term rebuilt = rebuild(term, operands);
    // A term that simplified into one of its parts has been changed already.
    const bool collapsed = rebuilt.kind() != term.kind() || std::ranges::count(operands, rebuilt) > 0;
    done.emplace(term, collapsed ? rebuilt : change(rebuilt));
  }
  return done.at(root);
}

Term transform_reads(Term root, const std::function<Term(Term)>& change) {
  return transform(root, [&](Term term) { return term.kind() == TermKind::Read ? change(term) : term; });
}

Term substitute(Term root, const Terms& replacements) {
  if (!root.has(TermKind::Index)) return root;
  return transform(root, [&](Term term) {
    const bool replaced = term.kind() == TermKind::Index && term.id() < std::ssize(replacements);
    return replaced && replacements[term.id()] ? replacements[term.id()] : term;
  });
}

bool uses_index(Term root, int id) {
  const auto is_it = [&](Term term) { return term.kind() == TermKind::Index && term.id() == id; };
  if (root.operands().empty() || !root.has(TermKind::Index)) return is_it(root);
  return std::ranges::any_of(subterms(root), is_it);
}

Terms conjuncts_of(Term condition) {
  Terms conjuncts;
  std::unordered_set<Term> seen;
  for (Terms pending = {condition}; !pending.empty();) {
    const Term term = pending.back();
    pending.pop_back();
    if (!seen.insert(term).second || term.as_int() == 1) continue;
    if (term.is(ScalarOp::And)) {
      pending.insert(pending.end(), {term.operand(1), term.operand(0)});
    } else {
      conjuncts.push_back(term);
    }
  }
  return conjuncts;
}

}  // namespace heddle
