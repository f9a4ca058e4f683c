// The register tiles of a product whose weights are codes: one that multiplies floats, and one that multiplies bytes.
#pragma once

#include <array>
#include <memory>

#include "codegen/cpu/products/coded_plan.h"

namespace heddle::cpu {

// A register for each half of a panel.
using Halves = std::array<loop::Expr, 2>;

// Where the loops of a task have got to, and what a tile reads and writes there. The numbers of the plan's blocks are
// those of the loops that are open.
struct CodedPlace {
  Nest& nest;
  CodedPlan plan;
  Term batch, column;  // The panel's first.
  loop::Array sums;    // The f32 totals of the task's rows, as [panel][row][width].
  Term panel_sums;     // Where this panel's start.

  Term sum_offset(Term m, Term within_panel) const {
    return panel_sums + (m - plan.m.first()) * plan.width + within_panel;
  }
  Term at(Term term, Term m, Term k) const { return loop::Point{{batch, m, column, k}}(term); }
  // A term of the weights, such as the words or the scales, at one step and for each of the panel's columns.
  Halves across(Term term, Term k) const;
  // The same, and starts to fetch what it will read further on. Its tensors have a row for each `steps` of K.
  Halves stream(Term term, Term k, int64_t steps) const;
  // Calls the body with the first step and the words of each row of words in a run.
  void for_each_word(const Block& run, const std::function<void(Term k, const Halves& words)>& body) const;
  // Adds value * factor to the totals of one half of a row. The factor may be null.
  void add(Term m, int half, const loop::Expr& value, const loop::Expr& factor) const;
};

class CodedTiles {
 public:
  virtual ~CodedTiles() = default;
  // Before the first panel of each block of K.
  virtual void start_block() const = 0;
  virtual void start_panel() const {}
  // Adds the products over the block of K to the totals of these rows.
  virtual void add_tile(Term first_row, int rows) const = 0;
};

std::unique_ptr<CodedTiles> float_tiles(const CodedPlace& place);
std::unique_ptr<CodedTiles> byte_tiles(const CodedPlace& place);

}  // namespace heddle::cpu
