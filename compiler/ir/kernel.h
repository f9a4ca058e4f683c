// The kinds of kernel that fusion makes and schedules take.
//
// Buffers are flat here: a Read has one subscript, an element offset into input id(). One whose range is not within its
// buffer is safe only where the Selects around it choose it, and a Checked term may fail only there. No extent is zero,
// no two buffers overlap unless both are inputs or one is `in_place`, and every element of every output is stored
// exactly once, except that a kernel which appends to a growing value stores only the new rows, that a product and the
// kernel of its border may share the elements of a padded image, and that a lane of a recurrence may repeat a store.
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

#include "compiler/ir/grouping.h"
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
  std::optional<Segments> segments;
  // On a GPU: the stores are made once for each pair of columns, and their index n counts pairs. Locals 0 and 1 are the
  // sums at the two columns of pair n. Two stores may then share an output.
  bool has_pairs = false;

  // How many sums a point of the stores takes, and the extent of the stores' index n.
  int sums_per_point() const { return has_pairs ? 2 : 1; }
  Dim stored_n() const { return floor_div(n, sums_per_point()); }
};

// The columns of a pair are this far apart, so each 16 columns hold 8 pairs. One thread of a tensor core holds both.
inline constexpr int64_t kPairDistance = 8;
inline Term column_of_pair(Term pair, int side) {
  return floor_div(pair, kPairDistance) * (2 * kPairDistance) + floor_mod(pair, kPairDistance) + side * kPairDistance;
}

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

// Products, maps of them, and products again, whose middle never reaches memory. Attention's gradient is such a chain.
// For each batch and m, with the key running over [begin, end):
//
//   Local i = the sum over depth of left(batch, m, depth) * right(batch, key, depth), for each of `products`
//   output j = the sum over the keys of weight(batch, m, key, Locals) * value(batch, key, n), for each of `sums`
//
// Every float is f32, and no term has a Checked.
struct ChainKernel {
  enum Axis : uint8_t { kBatch, kM, kKey, kInner };  // The ids of the indices. Each depth and each n is kInner.

  struct Product {
    Dim depth;  // Fixed.
    Term left, right;

    bool operator==(const Product&) const = default;
  };
  struct Sum {
    Dim n;  // Fixed.
    Term weight, value;
    Term offset;  // In its output, of the batch, m and n.
  };

  Dim batch, m, keys;
  std::vector<Product> products;
  std::vector<Sum> sums;
  Term begin, end;                       // As in an AttentionKernel. A weight outside the band counts as 0.
  Precision precision = Precision::F32;  // What the factors of all those products may be rounded to.
};

// A recurrence whose lanes are independent. At each step, a lane computes a few stages in order, each of a fixed number
// of elements. Index 0 is the step, and the lanes' axes follow. Then come a stage's element and the term of its
// reduction.
struct RecurrenceKernel {
  struct Stage {
    DType dtype;  // What it is rounded to, if that is only for storage.
    int64_t size = 1, terms = 1;
    std::optional<ReduceOp> op;
    Term body;  // Local n is recalls[n].
    // Where its elements go at each step, or else at the last alone. It is null if nothing else needs them.
    Term offset;
    int output = 0;
    bool keeps_only_last = false;
  };
  // An element of a stage in the same lane, `lag` steps ago. Both terms are always in range, and read nothing. What
  // lies before the first step is never chosen.
  struct Recall {
    int stage;
    Term lag, element;

    bool operator==(const Recall&) const = default;
  };

  Dim steps;
  Dims lanes;
  std::vector<Stage> stages;
  std::vector<Recall> recalls;

  int element_id() const { return 1 + static_cast<int>(lanes.size()); }
  int term_id() const { return element_id() + 1; }
  // How many earlier steps of a stage are recalled.
  int64_t history_of(int stage) const;
  // How many elements a lane holds, of this step and of earlier ones.
  int64_t state_size() const;
  // The Reads of a reduction that are the same at each step, and differ for each element and term.
  Terms weights_of(const Stage& stage) const;
  // How many such elements one step of a lane reads.
  int64_t weight_count() const;
};

// Makes the table that sorts rows by their keys. Index 0 is the row, and its key is in [0, groups).
struct GroupingKernel {
  GroupTable table;
  Term key;
};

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
  std::variant<PointwiseKernel, RowKernel, ContractionKernel, SweepKernel, AttentionKernel, ChainKernel,
               RecurrenceKernel, GroupingKernel>
      form;
  // Empty, or for each output the input whose memory it may share. Only one list of stores reads that input, at the
  // output's own offset, and no store after the output's. So a schedule makes a point's stores in the list's order and
  // once only, and doesn't use such an output as work space. A scatter's output always starts as its data.
  std::vector<std::optional<int>> in_place;
};

// The name of its form, such as "pointwise" or "contraction".
std::string_view kind_of(const Kernel& kernel);
// Every term that the kernel computes: offsets, values, bodies and operands.
Terms roots_of(const Kernel& kernel);
// The extents of its indices, by id, as far as all its terms share them. A sweep has none.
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
