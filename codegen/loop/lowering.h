// Lowers a kernel's terms to loop IR, for every schedule of both back ends.
//
// A schedule makes Index terms for its loop variables, its thread and its vector lane, writes the kernel's axes in
// those, and asks for values:
//
//   lowering.loop(n / 8, [&](Term i) {
//     const Point point{{i * 8 + lowering.lane(8)}};
//     for (const Store& store : stores) lowering.store(store, point);
//   });
//
// Substitution resolves what divisions it can. A read then is a scalar, a contiguous load with the alignment that its
// offset proves, or a gather. What doesn't depend on the lane stays scalar, and a term is computed once for as long as
// its block is open: to keep a value for later blocks, ask for it before them.
//
// A guard is a bool term that is false where the point is outside the kernel's domain; null is true. Together with the
// conditions of Selects, it masks stores, checks, and those reads that might leave their buffer. Where it is false a
// value is arbitrary. It must itself be safe to evaluate anywhere.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "codegen/loop/builder.h"
#include "compiler/ir/kernel.h"

namespace heddle::loop {

// What a kernel's Index and Local terms stand for, by id. Those that are null or missing stay as they are.
struct Point {
  Terms indices;
  Terms locals;

  Term operator()(Term term) const;
};

// The conjunction of two guards.
Term both(Term a, Term b);

class Lowering {
 public:
  // Declares the kernel's parameters, and loads its sizes. From then on a Dim is a term like any other.
  Lowering(Builder& builder, const Kernel& kernel, const Target& target);

  const Array& input(int id) const { return inputs_[id]; }
  const Array& output(int id) const { return outputs_[id]; }

  // A new Index for an integer scalar that is in [0, extent).
  Term index(const Expr& value, Dim extent);
  // The Index of the lane in vectors of this width. A term may use one width only.
  Term lane(int lanes);
  // A new Local for what a scalar or a vector holds now: a reduction's result, say.
  Term local(const Expr& value);
  // Until the current block ends, the term has this value and is not computed. The value must be what `value` gives
  // under that guard.
  void bind(Term term, const Expr& value, Term guard = {});
  // A loop over [0, extent), or its body alone if the extent is 1.
  void loop(Dim extent, const std::function<void(Term)>& body);
  // Runs the body where a scalar guard holds.
  void when(Term guard, const std::function<void()>& body);

  // 1 if the term doesn't depend on a lane.
  int lanes_of(Term term);
  // It has the term's dtype, and lanes_of(term) lanes.
  Expr value(Term term, Term guard = {});
  // The same, cast to `dtype`. A half float that was only widened is taken as it was.
  Expr value_as(DType dtype, Term term, Term guard = {});
  // An i64 term as an i32 where its range allows, except for scalars on a CPU, which addresses with 64 bits.
  Expr offset(Term term, Term guard = {});

  // Accesses to any array at an offset that is a term. The address is of lane 0 where the lanes are consecutive.
  Expr address(const Array& array, Term offset, Term guard = {});
  Expr load(const Array& array, Term offset, Term guard = {});
  void write(const Array& array, Term offset, const Expr& value, Term guard = {});

  void store(const Store& store, const Point& point, Term guard = {});

  // A back end's own way to compute some Apply terms from their operands' values. It gives null for the others.
  std::function<Expr(Term term, const Exprs& operands)> own_arithmetic;

 private:
  struct Facts {
    int lanes = 1;
    bool needs_guard = false;  // It holds a Checked, or a Read that might leave its buffer.
  };
  struct Known {
    Term guard;
    Expr value;
  };

  Facts facts(Term term);
  Expr find(Term term, Term guard) const;
  Expr evaluate(Term term, Term guard);
  Expr compute(Term term, Term guard);
  Expr compute_apply(Term term, Term guard);
  Expr compute_select(Term term, Term guard);
  Expr compute_checked(Term term, Term guard);
  Expr compute_sum(Term term, Term guard);
  DType index_dtype(Term term);
  DType common_dtype(Term term);
  Expr mask(Term guard, int lanes);

  Builder& builder_;
  bool is_gpu_;
  std::vector<Array> inputs_, outputs_;
  Array status_;
  int next_id_;
  std::unordered_map<Term, Facts> facts_;
  std::unordered_map<Term, std::vector<Known>> known_;
};

}  // namespace heddle::loop
