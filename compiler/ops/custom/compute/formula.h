// A statement for one node's operands: whatever is known when compiling is folded, reductions over lists are unrolled,
// and every index has its range.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/expr/evaluate.h"

namespace heddle::compute {

// Terms in one statement, with its reductions unrolled.
inline constexpr int64_t kMaxFormulaSize = 200'000;

struct Formula {
  enum class Kind : uint8_t {
    Known,      // `known`, which may be ranged.
    Index,      // variables[0], which may be `...` in a subscript.
    Read,       // `known`, a tensor or a list of numbers, at the operands.
    Operation,  // These three apply what `source` says to the operands. For `in`, those after the first are the list.
    Call,
    Cast,
    Reduction,  // Of all its operands, which are Loops: one, or one for each step that was unrolled.
    Loop,       // operands[0] at each point of `variables`, of which there may be none.
  };

  Kind kind = Kind::Known;
  const Expression* source = nullptr;
  Datum known;
  std::vector<Formula> operands;
  std::vector<int> variables;
  // F32 or F64, if a tensor or a cast decides how its floats are computed. Else they follow their neighbours.
  std::optional<DType> real;
  // For an Index that is a whole subscript: it takes its range from the axis, so the two are required to be equal.
  bool spans_axis = false;
};

struct Equation {
  std::vector<Dims> extents;   // Of each variable. An index has one, and `...` any number.
  std::vector<int> variables;  // Those on the left.
  Formula value;
};

// What earlier statements leave for later ones.
struct Scope {
  Environment environment;                     // It must have a builder.
  std::set<std::string> doubles;               // The names of known numbers that are f64s in their own right.
  std::map<std::string, InputError> failures;  // Why a name is absent.
  std::set<std::string> untyped;               // The tensors of a recurrence whose shapes are not known yet.
  std::set<std::string> guessed;               // Those whose dtypes are not.
};

Equation resolve(const ComputeStatement& statement, Scope& scope);
// The shape of what a statement defines, as far as the tensors that have types tell.
Dims resolve_shape(const ComputeStatement& statement, Scope& scope);
// For a statement with no subscript.
Datum resolve_known(const ComputeStatement& statement, Scope& scope);

std::optional<DType> widest_real(std::span<const Formula> formulas);
std::optional<DType> outermost_cast(const Formula& formula);
// The shape of what a Read reads.
Dims shape_read(const Formula& read);

}  // namespace heddle::compute
