// Turns terms of sizes into a program's table of formulas, in which each distinct formula appears once.
#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "compiler/terms/term.h"
#include "runtime/program/program.h"

namespace heddle {

class FormulaTable {
 public:
  // For an i64 or a bool of constants and sizes, in integer arithmetic.
  Live add(Term term);
  Live add(const SizeFormula& formula);
  // These give none for what is fixed.
  Live add_if_ranged(Dim dim) { return dim.is_fixed() ? Live() : add(dim); }
  std::vector<Live> add_if_ranged(const Dims& dims);
  // Adds another table's formulas, with these in place of its sizes. The result has each one's new position.
  std::vector<Live> add_all(std::span<const SizeFormula> formulas, const Terms& sizes);
  // A size's position among `sizes()`, to which it is added if it is new.
  int32_t position_of(Term size);

  const Terms& sizes() const { return sizes_; }
  const std::vector<SizeFormula>& formulas() const { return formulas_; }
  // Replaces the program's sizes and formulas.
  void write_to(Program& program) const;

 private:
  Live translate(Term term);

  Terms sizes_;
  std::vector<SizeFormula> formulas_;
  std::map<SizeFormula, Live> positions_;
  std::unordered_map<Term, Live> terms_;
};

}  // namespace heddle
