// Terms: the scalar expressions in index statements and kernels.
//
// Terms are immutable and interned, so equal terms are one pointer, and they are simplified as they are made. An i64
// term whose range is known takes a canonical form, a sum of multiples of atoms and a constant, in which `//` and `%`
// by constants are resolved as far as the ranges allow. So with j < 8, (i * 16 + j) // 16 is i, and (f // 4) * 4 + f %
// 4 is f. The same holds for multiples of ranged dims: with t < tokens, (b * tokens + t) // tokens is b. Float
// arithmetic is never reassociated. Terms may be made from any thread.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/terms/dim.h"
#include "compiler/terms/scalar_op.h"

namespace heddle {

enum class TermKind : uint8_t {
  Constant,
  Index,    // An i64 in [0, extent()), named by id().
  Read,     // A tensor at the subscripts operands(). They are in range unless a Select avoids the read.
  Local,    // The result of reduction id() of the same kernel.
  Cast,     // Converts as Scalar::to does.
  Apply,    // op() on operands().
  Checked,  // Its operand if that is in [0, extent()). Else 0, and the run fails, blaming site id().
  Size,     // An i64 that is the same throughout a step: see dim.h. With an operand, it is that dim, narrowed.
};

// Inclusive bounds on an integer or bool term. An unknown range spans i64.
struct Range {
  int64_t low, high;
  bool within(int64_t extent) const { return low >= 0 && high < extent; }
};

// A Read names its tensor in one of two ways. In a node, whether a statement or a kernel, it names one of the node's
// inputs by its position, which is id(). In a term that is not yet part of a node it names a value of the graph by a
// ValueId, so that terms from different nodes can be mixed. Asking one kind for the other's name is a bug,
// which fails an assertion.
enum class ValueId : int {};

class Term {
 public:
  Term() = default;
  Term(int64_t value);  // An i64 constant.
  Term(int value) : Term(int64_t{value}) {}
  Term(Dim dim);
  Term(double) = delete;
  Term(Scalar value);  // A dtype that is only for storage is widened.
  explicit Term(const TermNode* node) : node_(node) {}

  TermKind kind() const;
  // Only a Read or a Cast has a dtype that is only for storage, such as f16, and its only user is a Cast that widens
  // it.
  DType dtype() const;
  ScalarOp op() const;
  Scalar value() const;
  int id() const;
  ValueId value_id() const;
  Dim extent() const;
  std::span<const Term> operands() const;
  Term operand(size_t position) const { return operands()[position]; }
  Range range() const;
  int depth() const;
  // Depends on structure alone, so it is the same in every run.
  uint64_t hash() const;
  // Whether any term of this kind occurs in it.
  bool has(TermKind kind) const;
  // Whether a size occurs in it, if only in the extent of an index.
  bool is_ranged() const;

  bool is(ScalarOp scalar_op) const { return kind() == TermKind::Apply && op() == scalar_op; }
  std::optional<int64_t> as_int() const;  // An integer or bool constant's value.
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Term&) const = default;

 private:
  const TermNode* node_ = nullptr;
};

using Terms = std::vector<Term>;

Term index(int id, Dim extent);  // The constant 0 if the extent is 1.
Terms indices(const Dims& extents, int first_id = 0);
// Both are widened.
Term read(int input, DType dtype, const Terms& subscripts);
Term read(ValueId value, DType dtype, const Terms& subscripts);
Term local(int id, DType dtype);
Term cast(Term term, DType dtype);  // To a dtype that is only for storage: converts to it, and widens again.
Term checked(Term subscript, Dim extent, int site = 0);
// The operands have one dtype, except that an i64 constant takes the dtype of the other. FloorDiv and FloorMod of
// floats and Pow of integers are spelled out in other ops.
Term apply(ScalarOp op, std::span<const Term> operands);
// The constant that `apply` gives for these, of one dtype.
Scalar apply_to_constants(ScalarOp op, std::span<const Scalar> operands);
Term apply(ScalarOp op, Term a);
Term apply(ScalarOp op, Term a, Term b);
Term select(Term condition, Term if_true, Term if_false);

// A constant of another term's dtype.
inline Term constant_like(Term term, double value) { return Scalar::from_float(value, term.dtype()); }
inline Term operator+(Term a, Term b) { return apply(ScalarOp::Add, a, b); }
inline Term operator-(Term a, Term b) { return apply(ScalarOp::Sub, a, b); }
inline Term operator*(Term a, Term b) { return apply(ScalarOp::Mul, a, b); }
inline Term operator/(Term a, Term b) { return apply(ScalarOp::Div, a, b); }
inline Term operator-(Term a) { return apply(ScalarOp::Neg, a); }
inline Term operator&(Term a, Term b) { return apply(ScalarOp::And, a, b); }
inline Term operator|(Term a, Term b) { return apply(ScalarOp::Or, a, b); }
inline Term operator~(Term a) { return apply(ScalarOp::Not, a); }
inline Term floor_div(Term a, Term b) { return apply(ScalarOp::FloorDiv, a, b); }
inline Term floor_mod(Term a, Term b) { return apply(ScalarOp::FloorMod, a, b); }
inline Term minimum(Term a, Term b) { return apply(ScalarOp::Min, a, b); }
inline Term maximum(Term a, Term b) { return apply(ScalarOp::Max, a, b); }
inline Term eq(Term a, Term b) { return apply(ScalarOp::Eq, a, b); }
inline Term ne(Term a, Term b) { return apply(ScalarOp::Ne, a, b); }
inline Term lt(Term a, Term b) { return apply(ScalarOp::Lt, a, b); }
inline Term le(Term a, Term b) { return apply(ScalarOp::Le, a, b); }
inline Term gt(Term a, Term b) { return lt(b, a); }
inline Term ge(Term a, Term b) { return le(b, a); }
inline Term is_nan(Term a) { return ne(a, a); }
// Whether a condition is known to hold, whatever the indices, the sizes and the data.
inline bool is_certain(Term condition) { return condition.as_int() == 1; }

// Between subscripts and a row-major offset.
Term flatten(const Terms& subscripts, const Dims& shape);
Terms unflatten(Term offset, const Dims& shape);

// Each distinct term under the roots, operands first.
Terms subterms(std::span<const Term> roots);
inline Terms subterms(Term root) { return subterms({&root, 1}); }
// Rebuilds bottom-up. `change` sees each distinct term once, with its operands already rebuilt, and returns it or its
// replacement. A Read that is widened may be replaced by a term of the wide dtype.
Term transform(Term root, const std::function<Term(Term)>& change);
// The same, where `change` sees only the Reads.
Term transform_reads(Term root, const std::function<Term(Term)>& change);
// Replaces index i by replacements[i] where there is one that is not null.
Term substitute(Term root, const Terms& replacements);
bool uses_index(Term root, int id);
// The distinct bools that a condition is the And of, from left to right. True has none.
Terms conjuncts_of(Term condition);

// "x0[i0, i1 + 1] * 2.0". `name` may name any term, and returns "" for the usual text.
std::string to_string(Term term, const std::function<std::string(Term)>& name = {});

}  // namespace heddle

template <>
struct std::hash<heddle::Term> {
  size_t operator()(heddle::Term term) const { return term.hash(); }
};
