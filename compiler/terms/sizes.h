// The sizes in terms: finding them, replacing them, and turning arithmetic on them into dims.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "compiler/terms/term.h"
#include "runtime/support/error.h"

namespace heddle {

// The graph may be right, but compiling it needs something that only a run knows: a fixed dim, a bound, or a value's
// contents.
class NotStaticError : public InputError {
  using InputError::InputError;
};

// Whether it uses a size, and no index, tensor or reduction.
bool is_of_sizes(Term term);
// Whether it is one size by itself, named or measured, and not an expression or a narrowed dim.
bool is_size(Term term);
// These take such a size. Measured ones are numbered from 1 in the order of their making, and the others have 0.
const std::string& size_name(Term size);
int serial_of(Term size);
inline bool is_measured(Term size) { return serial_of(size) != 0; }

// The distinct sizes that the values of these terms depend on, in the order of their first use. The extent of an Index
// doesn't count.
Terms sizes_in(std::span<const Term> roots);
inline Terms sizes_in(Term root) { return sizes_in({&root, 1}); }
// Appends the sizes in a term or a shape that are not listed yet.
void add_sizes(Terms& sizes, Term root);
void add_sizes(Terms& sizes, const Dims& dims);
// The end of a message: "; fix it with --dim tokens=N", or "; that depends on data".
std::string how_to_fix(const Terms& sizes);

// Replaces each size, in extents too, by what `change` gives for it.
Term replace_sizes(Term root, const std::function<Dim(Term size)>& change);

// What the sizes are in one step.
using LiveSizes = std::unordered_map<Term, int64_t>;
// An integer or bool term of sizes that are all there.
int64_t live_value(Term term, const LiveSizes& sizes);
Shape live_shape(const Dims& dims, const LiveSizes& sizes);

// The value of an integer or bool term as a dim, if it depends on sizes alone. Exporters compute lengths in i32 and in
// floats, as in i64(floor(f32(height) * 0.5)). That is height // 2, and such a term is taken wherever no step rounds.
std::optional<Dim> as_dim(Term term);

}  // namespace heddle
