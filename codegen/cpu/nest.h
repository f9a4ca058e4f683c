// The loops that CPU schedules are made of.
//
// Whole steps along an axis need no masks, and its ragged end gets copies of the body of its own. Where the axis is
// fixed, that is one narrower step. Where it is ranged, the kernel chooses among a few as it runs:
//
//     steps of 12, for 23     │     12     │   8    │2 │1│       each smaller step is taken once or not at all
//     covering steps, for 19  │     12     │   7   .│         one step of 4, 8 or 11, which may stick out
//     vectors of 32, for 53   │       32       │ 8 │ 8 │5...│    a loop of narrow vectors, with a mask
//
// Blocks are cut by arithmetic on Dims, so a ranged kernel gets the blocks and tasks that suit each step's sizes.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "codegen/loop/lowering.h"
#include "codegen/schedule/family.h"
#include "runtime/support/arithmetic.h"

namespace heddle::cpu {

// One of the blocks that an axis is cut into. The last may be short.
struct Block {
  Dim extent;  // Of the axis.
  Dim size = extent;
  Term number = 0;

  Dim count() const;
  Term first() const { return number * size; }
  Term is_last() const { return eq(number, count() - 1); }
  Block at(Term other) const { return {extent, size, other}; }
};

// Cuts an axis into even blocks of at most about `limit` elements, and a multiple of `multiple`. So scratch for one
// block is bounded by the limit, however long the axis may be.
Block cut(Dim extent, Dim limit, Dim multiple = 1);

// A number that always divides the dim. Unlike known_divisor, it looks inside a narrowed one.
int64_t known_factor(Dim dim);

// A domain as a matrix: one axis across, and the others flattened down.
struct Sheet {
  Dims shape;
  int axis;

  Dim width() const { return shape[axis]; }
  Dim height() const;
  Terms indices(Term down, Term across) const;
};

// A block of a sheet.
struct Patch {
  Block down, across;

  Dims counts() const { return {down.count(), across.count()}; }
  Patch at(const Terms& numbers) const { return {down.at(numbers[0]), across.at(numbers[1])}; }
};

// Cuts a sheet into patches of about `limit` elements, as wide as they can be.
Patch cut(const Sheet& sheet, Dim limit, int64_t multiple);

inline constexpr int kCacheLine = 64;

// Where a run of memory is.
struct Stream {
  loop::Array array;
  Term offset;
  Term is_wanted;  // A bool of sizes: whether to fetch it ahead. Null is true.

  Stream at(Term other) const { return {array, other, is_wanted}; }
};

// Neighbouring positions of an axis, one in each lane.
struct Vector {
  Term first;
  int lanes;
  Term positions;
  Term guard;  // Null unless some lanes may have to be left out. The first position is always on the axis.
};

class Nest {
 public:
  Nest(const Kernel& kernel, const Target& target);
  Nest(const Nest&) = delete;
  Nest& operator=(const Nest&) = delete;

  // The kernel's outermost loop: a task for each point of the grid.
  void tasks(const Dims& grid, const std::function<void(const Terms&)>& body);
  // The same, with a task for each block of an axis, or each patch of a sheet. The body gets an element, or a row.
  void task_elements(const Block& task, const std::function<void(Term)>& body);
  void task_rows(const Patch& task, const std::function<void(Term down, const Block& across)>& body);
  // Loops over a grid within one task.
  void grid(const Dims& grid, const std::function<void(const Terms&)>& body);

  // These cover a block, whose size is a multiple of the step unless it is the only one. The first two make one copy
  // of the body; the others make more for the axis's ragged end.
  void blocks(const Block& block, Dim step, const std::function<void(const Block&)>& body);
  void elements(const Block& block, const std::function<void(Term)>& body);
  void steps(const Block& block, int64_t step, const std::function<void(Term first, int count)>& body);
  // The same, but one step covers the end of a ranged axis. Those of its elements after the first `sure` may not exist.
  void covering_steps(const Block& block, int step, const std::function<void(Term first, int count, int sure)>& body);
  // The lanes are a power of two. At the end of a ranged axis there are `end_lanes`, or else about a register's.
  void vectors(const Block& block, int lanes, const std::function<void(const Vector&)>& body,
               std::optional<int> end_lanes = {});
  Vector vector_at(Term first, int lanes) { return {first, lanes, first + lowering.lane(lanes)}; }

  // Space that is the thread's own, for the most that the size can be.
  loop::Array scratch(DType dtype, Dim size) { return builder.allocate(dtype, size.high()); }
  // The term's value in each of `lanes` lanes, even if it is the same in all.
  loop::Expr vector(Term term, int lanes, Term guard = {}) {
    return loop::broadcast(lowering.value(term, guard), lanes);
  }
  // Until the current block ends, takes the term's value from a vector in scratch.
  void recall(Term term, const loop::Array& array, Term offset);
  // Starts to fetch `count` elements, which may be out of range. A ranged count must have a small capacity.
  void prefetch(const Stream& from, Dim count);

  const Target& target;
  const bool works_in_place;
  loop::Builder builder;
  loop::Lowering lowering;

 private:
  void loop(Term begin, Term end, Dim extent, const std::function<void(Term)>& body);
  void whole_steps(const Block& block, int64_t step, const std::function<void(Term first)>& body);
  void prefetch_after(const Stream& from, int64_t done, Dim count);
};

// An answer's build, which runs `emit` in a new nest. That returns the sizes that it chose, for people to read.
Build in_nest(const Job& job, std::function<std::string(Nest&)> emit);

// A matrix of terms, or of offsets.
using Matrix = std::function<Term(Term row, Term column)>;

// The side of the squares that `copy` transposes in registers.
inline constexpr int kSquare = 8;

struct Copying {
  Matrix source;
  loop::Array destination;
  Matrix offset;  // Consecutive over `lanes` columns, from a multiple of that.
  int lanes;
  // Whether the source is contiguous down its columns instead. The patch's sides are then multiples of kSquare. If
  // either axis is ranged, the destination's rows must have room for whole squares, whose spare columns repeat the
  // last.
  bool transpose = false;
};

// Computes a patch of a matrix into scratch.
void copy(Nest& nest, const Patch& patch, const Copying& copying);

}  // namespace heddle::cpu
