// The instructions behind each kind of Dot, and the words that they take. A word is an i32, with its first step in the
// lowest bits.
#pragma once

#include "codegen/loop/expr.h"
#include "compiler/ir/dots.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/target.h"

namespace heddle::cpu {

// How the tile multiplies this kernel's operands. If B is packed, its panels say so.
Dot dot_of(const ContractionKernel& kernel, const Target& target);
// For a kernel's config: " bytes", or nothing for Single.
const char* dot_note(Dot dot);

// The dtype of the elements in a word of the left operand.
DType left_dtype(Dot dot, DType sum);

// The Read that a term is, or only widens; else null.
Term read_under(Term operand);

// `sums`, plus the products of the words' elements. `a` has one lane, or as many as the others.
loop::Expr add_products(const Target& target, Dot dot, const loop::Expr& a, const loop::Expr& b,
                        const loop::Expr& sums);

// Equal vectors, end to end. They are joined two at a time, which LLVM does with no instruction.
loop::Expr join_vectors(loop::Exprs parts);

}  // namespace heddle::cpu
