// The kinds of kernel that fusion makes and schedules take.
//
// Buffers are flat here: a Read has one subscript, an element offset into input id(). One whose range is not within its
// buffer is safe only where the Selects around it choose it, and a Checked term may fail only there. No extent is zero,
// no two buffers overlap unless both are inputs or one is `in_place`, and every element of every output is stored
// exactly once, except that a kernel which appends to a growing value stores only the new rows, and that
// a product and the kernel of its border may share the elements of a padded image.
//
// Extents and buffers may be ranged. A schedule may take each extent to be at least 1, since a step in which one is 0
// runs another variant of the kernel, or none. A buffer ends at its live size: nothing past that may be touched.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/sweep.h"
#include "compiler/ir/target.h"
#include "compiler/terms/term.h"

namespace heddle {

// outputs[output][offset] = value, narrowed if the output is f16 or bf16.
struct Store {
  int output;
  Term offset;
  Term value;
};

// Maps and views. The indices are the domain's axes, with neighbours merged where that needs no division. There is at
// least one, and stores are usually contiguous along the last.
struct PointwiseKernel {
  Dims domain;
  std::vector<Store> stores;
};

struct Reduction {
  ReduceOp op;
  Term body;  // It may use the Locals of earlier reductions. The accumulator has its dtype.
};

// A chain of reductions over the same columns, and maps of their results. The indices are the axes of `rows` and then
// of `columns`, each merged as a pointwise domain is. In memory it may be the rows that are contiguous, as in a column
// sum. Terms that recur between stages are the same Term, so a schedule can keep them.
struct RowKernel {
  Dims rows, columns;
  std::vector<Reduction> reductions;  // Local n is the result of reductions[n] for this row.
  std::vector<Store> row_stores;      // Once a row: they use no column index.
  std::vector<Store> element_stores;  // Once for each row and column.
};

// Local 0 = the sum over k of a(batch, m, k) * b(batch, k, n), then an epilogue. An index may stand for several axes,
// so terms may divide it: substitute an aligned tile's `start + lane`, and what divides evenly falls away.
struct ContractionKernel {
  enum Axis : uint8_t { kBatch, kM, kN, kK };  // The ids of the indices.
  Dim batch, m, n, k;
  // Both have the accumulator's dtype. Usually each is a Read, or a half-float Read widened, but any term may come.
  Term a, b;
  // With an f32 accumulator: what a and b may be rounded to. F16 or Bf16 also where that holds them exactly, as it does
  // half floats and 8-bit ones.
  Precision precision = Precision::F32;
  // On a CPU: b is a Read of panels [n / w][k][w], w filling Advice::panel_bytes, the last one padded with zeros. Bytes
  // and bf16s that are multiplied s steps at a time lie as [n / w][k / s][w][s].
  bool b_is_packed = false;
  std::vector<Store> stores;  // Once for each (batch, m, n).
};

// A product, a softmax along its rows and a second product, whose scores never reach memory. For each batch and query
// m, with the key running over [begin, end):
//
//   kProduct = the sum over depth of q(batch, m, depth) * k(batch, key, depth)
//   kTop     = the largest score, or NaN if any is; -inf if there are no keys
//   weight   = exp(score - kTop), but 0 if kTop is -inf
//   kTotal   = the sum of the weights
//   kSum     = the sum of weight * v(batch, key, n), for each n
//
// The stores divide, so a row that is wholly masked gives whatever the graph says. A schedule may subtract the largest
// score so far instead, and rescale its sums as that grows. Every float is f32. As in a contraction, an index may stand
// for several axes, and so be divided: with grouped queries, k and v divide the batch.
struct AttentionKernel {
  enum Axis : uint8_t { kBatch, kM, kN, kKey, kDepth };    // The ids of the indices.
  enum Result : uint8_t { kSum, kTotal, kTop, kProduct };  // The ids of the Locals.
  Dim batch, m, n, keys, depth;
  // Usually each is a Read, or a half-float Read widened, but any term without a Checked may come.
  Term q, k, v;
  // Of kProduct, batch, m and key, with no Checked: scales, biases, caps, and masks other than the band.
  Term score;
  // The band, in batch and m. Both are in [0, keys] and neither falls as m grows, so a tile of queries needs the keys
  // from its first row's `begin` to its last row's `end`. They may read inputs, and `begin` may be past `end`. A key
  // outside the band may be skipped, or be given the score -inf.
  Term begin, end;
  // What q, k, v and the weights may be rounded to. F16 or Bf16 also where q, k and v are exactly that already.
  Precision precision = Precision::F32;
  // Where kTop is NaN or +inf, kSum must still be finite if the values are: a NaN weight or rescaling counts as 0 in
  // it.
  bool drops_nan = false;
  std::vector<Store> stores;      // Once for each (batch, m, n). They use kSum, kTotal and kTop.
  std::vector<Store> row_stores;  // Once for each (batch, m). They use kTotal and kTop.
};

// Pointers to the terms through which an AttentionKernel reads its inputs, const if it is.
auto operands_of(auto& attention) {
  return std::array{&attention.q, &attention.k, &attention.v, &attention.score, &attention.begin, &attention.end};
}

// A sweep, with the buffers of its node. It has no terms, and a scatter may store an element more than once.
struct SweepKernel {
  Sweep sweep;
  // A sort is a chain of kernels, each of which merges neighbouring runs of `run` keys. Only the positions of the first
  // `keep` of a run are held, end to end, in input 1, which is absent while the runs are single keys.
  int64_t run = 0;
  Dim keep;
  bool selects = false;  // It starts the chain instead, by picking the first `keep` of each run from its keys.
};

struct Buffer {
  DType dtype;
  Dim size;

  Dim bytes() const { return size * size_of(dtype); }
};

struct Kernel {
  std::vector<Buffer> inputs, outputs;
  int site_count = 0;  // Checked terms have ids below this.
  std::variant<PointwiseKernel, RowKernel, ContractionKernel, SweepKernel, AttentionKernel> form;
  // Empty, or for each output the input whose memory it may share. Only one list of stores reads that input, at the
  // output's own offset, and no store after the output's. So a schedule makes a point's stores in the list's order and
  // once only, and doesn't use such an output as work space. A scatter's output always starts as its data.
  std::vector<std::optional<int>> in_place;
};

// "pointwise", "row", "contraction", "sweep" or "attention".
std::string_view kind_of(const Kernel& kernel);
// Every term that the kernel computes: offsets, values, bodies and operands.
Terms roots_of(const Kernel& kernel);
// The extents of its indices, by id. A sweep has none.
Dims extents_of(const Kernel& kernel);
// The sizes that anything in it depends on. Its code is given their live values, in this order.
Terms sizes_of(const Kernel& kernel);
// The same kernel with the indices running over other extents, as extents_of lists them. Each of those must be equal to
// the old one wherever the result is run.
Kernel with_extents(Kernel kernel, const Dims& extents);
// Applies `change` to each of the terms that roots_of lists.
void change_roots(Kernel& kernel, const std::function<Term(Term)>& change);
// Arithmetic on floats at the usual sizes, for profiles.
int64_t flops_of(const Kernel& kernel);
// Says everything about the kernel, so equal text means equal kernels.
std::string to_string(const Kernel& kernel);

}  // namespace heddle
