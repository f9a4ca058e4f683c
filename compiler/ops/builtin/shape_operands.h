// Reading the operands that a result's shape depends on, such as Reshape's `shape` or TopK's `K`.
//
// Each element is a term: a constant, arithmetic on sizes, or a Read of data. An op computes a length from such terms,
// in the same way for all three, and `to_length` makes it a dim.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "compiler/builder/builder.h"

namespace heddle::builtin {

// The elements of an operand in their own dtype, and the element of one that has only one.
Terms list_elements(Expansion& e, size_t input);
Term only_element(Expansion& e, size_t input);
// The elements as i64s.
Terms integer_list(Expansion& e, size_t input);
// A cast to i64, which turns i32 and float arithmetic on sizes into that of dims wherever no step rounds.
Term as_integer(Term term);
inline bool is_data(Term term) { return term.has(TermKind::Read); }

// A constant comes back unchecked. Any other length is required not to be negative. One that has to be measured may be
// up to `most`, or up to what the ranges of its sizes allow, or failing those up to the user's bound.
Dim to_length(Builder& b, std::string_view what, Term value, std::optional<Dim> most = {});
// The same, and it must be from `least` to `most`.
Dim length_in_range(Builder& b, std::string_view what, Term value, int64_t least, std::optional<Dim> most = {});
// An operand that lists dims.
Dims shape_operand(Expansion& e, size_t input);

std::string list_text(const Terms& integers);  // "[batch,-1,?]", where the last is data.

}  // namespace heddle::builtin
