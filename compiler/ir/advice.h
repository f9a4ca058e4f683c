// What a target's schedules want of the passes that run before them.
//
// A pass that lays out an operand or cuts up a long sum does so for the schedule that will run it, and schedules are a
// layer above the passes. So each schedule family writes its wishes here, `advice_for` in codegen/selector/ collects
// them, and the pipeline is handed the result. The defaults ask for nothing, except that a target's attention
// family must set `attention_objection`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "compiler/ir/kernel.h"

namespace heddle {

struct CodeLayout;
struct CodedProduct;

struct ProductSizes {
  int64_t batch, m, n;  // The usual ones, where they are ranged.
  bool is_k_contiguous;
  bool has_window = false;  // As in a convolution, an operand's place depends on its row and on k together.
};

// How far a product fills the device, which tells whether to cut its k into pieces that run side by side.
struct Occupancy {
  int64_t blocks;          // The product has work for this many...
  int64_t enough_blocks;   // ...and this many keep the device busy.
  int64_t shortest_piece;  // A shorter piece would spend its time on starting and ending.
  int64_t piece_multiple;  // A piece keeps k's alignment up to this, and so loads as the whole did.
};

// When and how to cut a long reduction with few results into pieces.
struct ReductionPieces {
  int64_t enough_rows = 0;  // This many results fill the device with no cutting.
  int64_t length = 0;
  int64_t most_partials = 0;  // Pieces grow rather than make more partial results than this in all. 0 is no limit.
};

// The most steps that a running sum takes with an f32 total.
inline constexpr int64_t kLongestPlainSum = 1024;

struct Advice {
  // Products are faster if their f32 operands are rounded, where the precision allows that.
  bool rounds_operands = false;
  // Products multiply half floats as f32, so a copy that is made anyway should be wide.
  bool widens_operands = false;
  // A constant right-hand operand should lie in panels whose rows have this many bytes. 0 wants no panels.
  int64_t panel_bytes = 0;
  // Integer products are fastest on a u8 and an i8, so zero points should be taken out of their sums.
  bool multiplies_bytes = false;
  // Operands of one byte should be contiguous along k.
  bool wants_bytes_along_k = false;
  // In a panel of bytes, or of bf16s that are multiplied as they are, this many steps of k lie together. Bytes
  // that are taken several steps at a time must be a u8 on the left and an i8 on the right.
  int64_t byte_steps = 1, bf16_steps = 1;
  // If set: how constant weights should lie that are small integers with a scale for each block of k. It gives null
  // for a product that no schedule gains on. Both types are in codes.h.
  std::function<std::shared_ptr<const CodeLayout>(const CodedProduct&)> code_layout_of;
  // Operands load fastest if they come in whole runs of this many bytes.
  int64_t run_bytes = 1;
  // If set, tf32 operands should be contiguous along k, and a copy pays once each element is used this often.
  std::optional<int64_t> tf32_copy_reuse;
  // A convolution's image should hold its own zero padding, so that reading it takes no masks.
  bool wants_padded_images = false;
  // Integer products pack weights that are not constant as they run, which is quickest from runs of filters.
  bool packs_integer_weights = false;
  // An image that a map samples at places from data should have its channels last.
  bool samples_along_channels = false;
  // No vector of a product's epilogue straddles a multiple of this many columns.
  int64_t column_multiple = 1;
  // The f32 multiply-adds that a core does in a cycle, if trading them for additions, as Winograd does, can ever pay.
  std::optional<double> products_per_cycle;

  // If this is not set, products stay whole.
  std::function<Occupancy(const ProductSizes&)> occupancy_of;
  // For reductions whose reduced axis is the contiguous one, and for those whose results are.
  ReductionPieces along_memory, across_memory;

  // Why an attention is better left as products and a softmax. It is empty if one kernel suits it.
  std::function<std::string_view(const AttentionKernel&)> attention_objection;
  // If set: how many keys one kernel's block should take. With fewer than all, a second kernel combines the pieces.
  std::function<Dim(const AttentionKernel&)> attention_piece;
  // Why a chain of products is better left apart. It is empty if one kernel suits it.
  std::function<std::string_view(const ChainKernel&)> chain_objection;
  // Whether one kernel suits a recurrence better than a loop around a kernel for each stage.
  std::function<bool(const RecurrenceKernel&)> takes_recurrence;
  // If set: a linear recurrence with fewer elements than this in a step should be cut into chunks of steps.
  std::optional<int64_t> enough_recurrent_elements;
  // The weights of a recurrence should lie in panels whose rows have this many elements. 0 wants one panel.
  int64_t recurrent_panel = 0;
  // A product's epilogue can take its columns in pairs.
  bool pairs_columns = false;
  // If set: a long running sum is best left whole where this many of its lines are neighbours.
  std::optional<int64_t> whole_scan_lines;
  // A sort that keeps few keys should pick them with a heap before it merges.
  bool selects_with_heaps = false;
};

}  // namespace heddle
