// Every decision about a row kernel on a GPU, as plain data. emit.cpp draws the layouts, and decides nothing.
#pragma once

#include <optional>
#include <vector>

#include "codegen/gpu/parts/frame.h"
#include "codegen/loop/row_passes.h"

namespace heddle::gpu {

struct RowConfig {
  // What a thread's lanes, and neighbouring threads, run along.
  enum class Along : uint8_t { Columns, Rows };
  Along along;
  int threads_per_row;    // A power of two.
  bool is_plain = false;  // It then has no vectors, and no copies in shared memory.

  bool operator==(const RowConfig&) const = default;
};

// The config that suits a row kernel's usual sizes and layout. Any other works too.
RowConfig usual_row_config(const Kernel& kernel);

// About as many threads as keep a large GPU's memory busy.
inline constexpr int64_t kEnoughThreads = 32768;
// The alignment of a copy in shared memory.
inline constexpr int kCopyAlignment = 64;

// A Read of the row that several passes make.
struct Reread {
  Term read;
  std::vector<size_t> passes;
};

// A turn is one vector for each of a row's threads, and a trip is the turns that one round of a loop takes.
struct RowPlan {
  RowKernel form;  // The kernel's, with reciprocals.
  std::vector<loop::RowPass> passes;
  bool along_rows;
  int64_t threads_per_row;
  // The rows lie end to end, but their length is no multiple of a vector. Each then starts its vectors where memory is
  // aligned, and its first threads take the elements that are left at both ends.
  bool is_skewed = false;
  int lanes = 1;
  Dim rows, columns;  // Whichever has the lanes is counted in vectors.
  int64_t block_rows = 0;
  int64_t turns = 0;  // For the longest row.
  int64_t trip_turns = 0;
  // What later passes need stays in registers, so the trips are unrolled and the lowering computes each term once.
  bool is_unrolled = false;
  // Otherwise the first pass to make each of these reads copies it to shared memory, if all of them fit there.
  std::vector<Reread> copies;
  // Otherwise a softmax's two passes become one. For the first of such a pair, this has the reduction that is the
  // maximum.
  std::vector<std::optional<int>> online_maxima;
  // The form's rows and columns, spelled as the kernel's strides spell them.
  Dims row_axes, column_axes;
  // Empty, or for each of the form's row stores, a condition on the sizes under which it is made.
  Terms store_conditions;

  int64_t block_threads() const { return block_rows * threads_per_row; }
  int64_t copy_elements() const { return turns * block_threads() * lanes; }
};

RowPlan plan_rows(const Kernel& kernel, const Target& target, const RowConfig& config);

// In emit.cpp.
void emit_rows(Frame& frame, const RowPlan& plan);

}  // namespace heddle::gpu
