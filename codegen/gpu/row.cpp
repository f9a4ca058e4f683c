// The threads of a row take its columns in turn, each summing its own; then they combine, by shuffles within a warp and
// through shared memory between warps. One pass over the row serves all the reductions that don't depend on each other.
//
//   Along columns, 4 threads a row, 4 lanes         Along rows, 2 threads a row, 2 lanes
//
//   row 0 | t0 t0 t0 t0 t1 t1 t1 t1 ... t3 | t0 ..    row 0 | t0 t2 | t0 t2 | ..
//   row 1 | t4 t4 t4 t4 t5 t5 t5 t5 ... t7 | t4 ..    row 1 | t0 t2 | t0 t2 | ..
//         '----------- one turn -----------'          row 2 | t1 t3 | t1 t3 | ..
//                                                     row 3 | t1 t3 | t1 t3 | ..
//
// Where what later passes need fits in registers, the turns are unrolled, and the lowering then computes each term
// once: the row is read once. Otherwise each pass is a loop, and reads it again.
#include "codegen/gpu/row.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_set>

#include "codegen/gpu/access.h"
#include "runtime/cuda/architectures.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;
using Along = RowConfig::Along;

// Of a thread's 255 registers, how many may hold values from one pass for another.
constexpr int64_t kKeptRegisters = 128;
// The most that a thread takes without a loop, and in one trip of a loop.
constexpr int64_t kUnrolledElements = 64, kTripElements = 32, kTripTurns = 8;
// About as many threads as keep a large GPU's memory busy.
constexpr int64_t kEnoughThreads = 32768;

// The reductions [begin, end), none of which uses another's result.
struct Pass {
  int begin, end;
};

std::vector<Pass> passes_of(const RowKernel& form) {
  std::vector<Pass> passes;
  for (int i = 0; i < form.reductions.size(); ++i) {
    const auto is_pending = [&](Term term) {
      return term.kind() == TermKind::Local && term.id() >= passes.back().begin;
    };
    if (passes.empty() || std::ranges::any_of(subterms(form.reductions[i].body), is_pending)) passes.push_back({i, i});
    ++passes.back().end;
  }
  return passes;
}

// The registers for each element that hold what one pass computes and a later one uses.
int64_t kept_registers(const RowKernel& form) {
  std::vector<Terms> stages;
  for (const auto [begin, end] : passes_of(form)) {
    Terms& bodies = stages.emplace_back();
    for (int i = begin; i < end; ++i) bodies.push_back(form.reductions[i].body);
  }
  Terms& values = stages.emplace_back();
  for (const Store& store : form.element_stores) values.push_back(store.value);

  std::unordered_set<Term> earlier, varying, kept;
  for (const Terms& roots : stages) {
    const Terms terms = subterms(roots);
    Terms used = roots;
    for (const Term term : terms) {
      const bool is_column = term.kind() == TermKind::Index && term.id() >= form.rows.size();
      if (is_column || std::ranges::any_of(term.operands(), [&](Term operand) { return varying.contains(operand); })) {
        varying.insert(term);
      }
      if (!earlier.contains(term)) used.insert(used.end(), term.operands().begin(), term.operands().end());
    }
    for (const Term term : used) {
      if (earlier.contains(term) && varying.contains(term) && term.has(TermKind::Read)) kept.insert(term);
    }
    earlier.insert(terms.begin(), terms.end());
  }
  int64_t registers = 0;
  for (const Term term : kept) registers += ceil_div(size_of(term.dtype()), 4);
  return registers;
}

// Lanes never straddle the end of the innermost axis.
int lanes_along(const Kernel& kernel, const Shape& axes) {
  return axes.empty() ? 1 : static_cast<int>(std::gcd<int64_t>(vector_lanes(kernel), axes.back()));
}

class RowSchedule {
 public:
  RowSchedule(Frame& frame, const RowConfig& config)
      : frame_(frame),
        builder_(frame.builder),
        lowering_(frame.lowering),
        form_(std::get<RowKernel>(frame.kernel.form)),
        along_rows_(config.along == Along::Rows),
        parts_(config.threads_per_row),
        lanes_(config.has_lanes ? lanes_along(frame.kernel, along_rows_ ? form_.rows : form_.columns) : 1),
        rows_(element_count(form_.rows) / (along_rows_ ? lanes_ : 1)),
        columns_(element_count(form_.columns) / (along_rows_ ? 1 : lanes_)) {
    const int64_t threads = std::max<int64_t>(parts_, along_rows_ && parts_ > 1 ? 256 : 128);
    const int64_t wanted = static_cast<int64_t>(std::bit_ceil<uint64_t>(rows_));
    block_rows_ = std::clamp(wanted, ceil_div(kWarpSize, parts_), threads / parts_);
  }

  void build() {
    frame_.launch(ceil_div(rows_, block_rows_), block_rows_ * parts_, [&](Term block, Term thread) {
      own_row_ = along_rows_ ? floor_mod(thread, block_rows_) : floor_div(thread, parts_);
      part_ = along_rows_ ? floor_div(thread, block_rows_) : floor_mod(thread, parts_);
      const Term row = frame_.opaque(block * block_rows_ + own_row_);
      has_row_ = lt(row, rows_);
      point_.indices = unflatten(along_rows_ ? with_lane(row) : row, form_.rows);
      for (const Pass pass : passes_of(form_)) reduce_row(pass);
      for (const Store& store : form_.row_stores) lowering_.store(store, point_, has_row_ & eq(part_, 0));
      if (form_.element_stores.empty()) return;
      sweep([&](std::span<const Visit> turns) { frame_.store(form_.element_stores, turns); });
    });
  }

 private:
  Term with_lane(Term vector) { return vector * lanes_ + lowering_.lane(lanes_); }

  // Calls `body` on this thread's turns, a few at a time.
  void sweep(const std::function<void(std::span<const Visit>)>& body) {
    const auto take_turns = [&](Term first, int64_t count) {
      std::vector<Visit> visits;
      for (int64_t turn = 0; turn < count; ++turn) {
        const Term column = (first + turn) * parts_ + part_;
        Terms& indices = visits.emplace_back(Visit{point_, has_row_ & lt(column, columns_)}).point.indices;
        for (const Term axis : unflatten(along_rows_ ? column : with_lane(column), form_.columns))
          indices.push_back(axis);
      }
      body(visits);
    };
    const int64_t turns = ceil_div(columns_, parts_), elements = turns * lanes_;
    const bool stays = kept_ > 0 && elements <= kUnrolledElements && elements * kept_ <= kKeptRegisters;
    const int64_t trip = std::min(kTripElements / lanes_, kTripTurns);
    const int64_t trips = stays ? 0 : columns_ / parts_ / trip;
    lowering_.loop(trips, [&](Term i) { take_turns(i * trip, trip); });
    for (int64_t turn = trips * trip; turn < turns; turn += trip) take_turns(turn, std::min(trip, turns - turn));
  }

  void reduce_row(Pass pass) {
    const auto reductions = std::span(form_.reductions).subspan(pass.begin, pass.end - pass.begin);
    Exprs totals;
    for (const auto& [op, body] : reductions) {
      totals.push_back(builder_.variable(constant(identity(op, body.dtype()), lanes_)));
    }
    sweep([&](std::span<const Visit> turns) {
      for (const auto& [point, guard] : turns) {
        for (size_t i = 0; i < reductions.size(); ++i) {
          const Expr value = lowering_.value(point(reductions[i].body), guard);
          const Expr total = apply(combiner(reductions[i].op), {totals[i], value});
          builder_.assign(totals[i], guard.as_int() == 1 ? total : select(lowering_.value(guard), total, totals[i]));
        }
      }
    });
    for (size_t i = 0; i < reductions.size(); ++i) {
      const ReduceOp op = reductions[i].op;
      totals[i] = combine_in_warp(op, along_rows_ ? totals[i] : reduce(op, totals[i]));
    }
    if (parts_ > parts_in_warp()) combine_warps(reductions, totals);
    for (const Expr& total : totals) point_.locals.push_back(lowering_.local(total));
  }

  // How far apart the threads of one row are, and how many of them share a warp.
  int64_t part_stride() const { return along_rows_ ? block_rows_ : 1; }
  int64_t parts_in_warp() const { return std::clamp<int64_t>(kWarpSize / part_stride(), 1, parts_); }

  // Every thread gets the same bits, since each step's two threads combine the same two values.
  Expr combine_in_warp(ReduceOp op, Expr value) {
    for (int64_t distance = parts_in_warp() / 2; distance >= 1; distance /= 2) {
      value = builder_.let(value);
      value = apply(combiner(op), {value, call(Intrinsic::ShuffleXor, {value, i32(distance * part_stride())})});
    }
    return builder_.let(value);
  }

  // Each reduction has its own array, so one barrier is enough.
  void combine_warps(std::span<const Reduction> reductions, Exprs& totals) {
    const int64_t warps = parts_ / parts_in_warp();
    const int lanes = totals.front().lanes();
    // A thread's lanes are kept a chunk at a time, so that neighbouring threads use neighbouring banks.
    const auto piece_of = [&](const Expr& total) { return std::min(lanes, kChunkBytes / size_of(total.dtype())); };
    const auto slot = [&](Term warp, int first, int piece) {
      return (warp * lanes + first) * block_rows_ + own_row_ * piece + lowering_.lane(piece);
    };
    std::vector<Array> arrays;
    for (const Expr& total : totals) {
      arrays.push_back(builder_.allocate(Space::Shared, total.dtype(), warps * block_rows_ * lanes));
      for (int first = 0, piece = piece_of(total); first < lanes; first += piece) {
        lowering_.write(arrays.back(), slot(floor_div(part_, parts_in_warp()), first, piece),
                        slice(total, first, piece), eq(floor_mod(part_, parts_in_warp()), 0));
      }
    }
    builder_.run(Intrinsic::Barrier);
    for (size_t i = 0; i < totals.size(); ++i) {
      for (int64_t warp = 0; warp < warps; ++warp) {
        Exprs pieces;
        for (int first = 0, piece = piece_of(totals[i]); first < lanes; first += piece) {
          pieces.push_back(lowering_.load(arrays[i], slot(warp, first, piece)));
        }
        totals[i] =
            builder_.let(warp == 0 ? concat(pieces) : apply(combiner(reductions[i].op), {totals[i], concat(pieces)}));
      }
    }
  }

  Frame& frame_;
  Builder& builder_;
  Lowering& lowering_;
  const RowKernel& form_;
  const bool along_rows_;
  const int64_t parts_;  // Threads a row.
  const int lanes_;
  const int64_t rows_, columns_;  // Whichever has the lanes is counted in vectors.
  const int64_t kept_ = kept_registers(form_);
  int64_t block_rows_;

  Term own_row_, part_;  // This thread's row within the block, and its place within the row.
  Term has_row_;
  Point point_;  // The row's indices, and the results so far.
};

bool rows_are_contiguous(const Kernel& kernel, const RowKernel& form) {
  if (form.rows.empty() || form.columns.empty()) return !form.rows.empty();
  const auto bytes_along = [&](Term axis) {
    return bytes_read_along(kernel, roots_of(kernel), axis) + bytes_written_along(kernel, form.element_stores, axis);
  };
  const int last_row = static_cast<int>(form.rows.size()) - 1;
  return bytes_along(index(last_row, form.rows.back())) >
         bytes_along(index(last_row + static_cast<int>(form.columns.size()), form.columns.back()));
}

}  // namespace

RowConfig choose_row_config(const Kernel& kernel) {
  const auto& form = std::get<RowKernel>(kernel.form);
  const int64_t rows = element_count(form.rows), columns = element_count(form.columns);
  if (rows_are_contiguous(kernel, form)) {
    const int64_t vectors = rows / lanes_along(kernel, form.rows);
    if (columns < 32 || vectors >= kEnoughThreads) return {Along::Rows, 1};
    return {Along::Rows, columns < 128 || 8 * vectors >= kEnoughThreads ? 8 : 32};
  }
  if (columns <= 8) return {Along::Columns, 1};
  if (columns <= 128) return {Along::Columns, columns <= 64 ? 8 : 16};
  // Up to 32 elements a thread, or 16 while there are too few rows to fill the GPU.
  int threads = kWarpSize;
  while (threads < 256 && columns > threads * (rows * threads < kEnoughThreads ? 16 : 32)) threads *= 2;
  return {Along::Columns, threads};
}

void build(Frame& frame, const RowConfig& config) { RowSchedule(frame, config).build(); }

}  // namespace heddle::gpu
