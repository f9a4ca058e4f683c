// Index arithmetic as a sum of multiples of atoms, which is how it is simplified and how schedules find strides.
#pragma once

#include <optional>
#include <vector>

#include "compiler/terms/term.h"

namespace heddle {

struct Linear {
  struct Part {
    Term atom;  // Not a sum, a constant, or a product with a constant. It may be a product with sizes.
    int64_t coefficient;
  };
  std::vector<Part> parts;  // Largest coefficient first; no atom twice.
  int64_t constant = 0;
};

// Sums of a few such numbers still fit an i64.
inline constexpr int64_t kLargestBounded = int64_t{1} << 56;

// Whether this is an i64 whose range is small enough for algebra that ignores wrapping.
bool is_bounded(Term term);
// An unbounded term is one atom.
Linear to_linear(Term term);
// The most that any partial sum of a bounded term's parts can be, or kLargestBounded + 1 if that is less.
int64_t magnitude_of(Term term);

// The same sum, with sizes moved from the atoms to their multipliers: b * tokens * 64 is the atom b with the stride
// tokens * 64. A term is its strided parts plus its fixed part, which is the same throughout a step.
struct StridedPart {
  Term atom;
  Dim stride;
};
std::vector<StridedPart> strided_parts(Term term);
Dim fixed_part(Term term);
// d, if the term is `something op d`, both are bounded, and d is a positive number or a dim that is never negative.
std::optional<Dim> divisor_of(Term term, ScalarOp op);

// s, if the term is s * index(id) plus something that doesn't use that index.
std::optional<Dim> stride_along(Term term, int id);
// A number that always divides the term; 0 if the term is 0.
int64_t known_divisor(Term term);
// Whether the offset takes each value in [0, size) once, as the indices in it run over their extents, which multiply to
// `size`. It may say no to an unusual one that does.
bool is_permutation(Term offset, Dim size);
// For such an offset: the indices, by id, at which it equals `position`.
std::optional<Terms> invert_permutation(Term offset, Dim size, Term position);

// A run of an index's digits: (index // below) % extent.
struct Digit {
  Term index;
  Dim below = 1, extent = 0;
};
std::optional<Digit> as_digit(Term atom);

// The canonical form of `op` on bounded operands, if it has one. For `apply`.
std::optional<Term> simplify_index_arithmetic(ScalarOp op, std::span<const Term> operands);

}  // namespace heddle
