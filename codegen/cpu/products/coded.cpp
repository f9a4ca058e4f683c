// Products whose weights are codes of 2, 4 or 8 bits, with a scale for each block of K.
//
//     a panel, two registers wide            a word of 4-bit codes is 8 steps of one column
//     ┌────┬────┬─ ─ ─┬────┐                 ┌───┬───┬───┬───┐
//     │word│word│     │word│ steps 0..7      │7 3│6 2│5 1│4 0│ its four bytes, each with two steps
//     ├────┼────┼─ ─ ─┼────┤                 └───┴───┴───┴───┘
//     │word│word│     │word│ steps 8..15
//                                            A lane is a column, so unpacking needs no shuffle, a register of
//                                            scales serves all of a tile's rows, and no sum crosses lanes.
//
// A task is a block of the result. It takes K a block at a time, and within that one panel after another, down which
// all of its rows go in tiles. The tiles add to totals in scratch, and the epilogue is a loop over those.
//
//     A is 8-bit codes       the words are unpacked in registers, for integer dot products
//     A is floats, few rows  the words are unpacked in registers, to floats
//     A is floats, more      a block of the panel is unpacked into scratch once, for all of the rows
#include <functional>

#include <fmt/core.h>

#include "codegen/cpu/cost.h"
#include "codegen/cpu/products/coded_tiles.h"
#include "codegen/cpu/products/segments.h"
#include "codegen/cpu/streams.h"

namespace heddle::cpu {
namespace {

class CodedLoops {
 public:
  CodedLoops(Nest& nest, const CodedPlan& plan, const std::vector<Store>& stores)
      : nest_(nest), stores_(stores), place_{nest, plan} {
    place_.sums = nest.scratch(DType::F32, plan.m.size * (splits_k_ ? plan.n.size : plan.width));
  }

  // `whole` is the kernel, of which this product may be one group.
  void build(const ContractionKernel& whole) {
    const auto build_task = [&](const Terms& numbers) {
      place_.batch = numbers[0];
      plan_.m.number = numbers[1];
      plan_.n.number = numbers[2];
      nest_.blocks({plan_.k.extent}, plan_.k.size, [&](const Block& k) {
        plan_.k = k;
        tiles_->start_block();
        nest_.blocks(plan_.n, plan_.width, [&](const Block& panel) { build_panel(panel); });
      });
    };
    if (whole.segments) return for_each_group_block(nest_, whole, {plan_.m.count(), plan_.n.count()}, build_task);
    nest_.tasks({plan_.product.batch, plan_.m.count(), plan_.n.count()}, build_task);
  }

 private:
  void build_panel(const Block& panel) {
    loop::Lowering& lowering = nest_.lowering;
    place_.column = panel.first();
    // With one block of K, each panel is finished before the next starts.
    place_.panel_sums = splits_k_ ? (panel.first() - plan_.n.first()) * plan_.m.size.high() : 0;
    lowering.when(eq(plan_.k.number, 0), [&] {
      nest_.elements(plan_.m, [&](Term m) {
        lowering.write(place_.sums, place_.sum_offset(m, lowering.lane(plan_.width)), loop::f32(0));
      });
    });
    tiles_->start_panel();
    nest_.steps(plan_.m, plan_.height, [&](Term m, int rows) {
      lowering.when(plan_.k.is_last(), [&] { prefetch_epilogue(m, rows); });
      tiles_->add_tile(m, rows);
    });
    lowering.when(plan_.k.is_last(), [&] { finish_panel(panel); });
  }

  // A panel's rows are too short, and too far apart, for the hardware to foresee. Even a small buffer is far away if
  // another core used it last.
  void prefetch_epilogue(Term first_row, int rows) const {
    for (const Stream& stream : find_streams(nest_, body_of(stores_).values, stores_, ContractionKernel::kN, 0)) {
      const int count = uses_index(stream.offset, ContractionKernel::kM) ? rows : plan_.has_few_rows() ? 1 : 0;
      for (int row = 0; row < count; ++row)
        nest_.prefetch({stream.array, place_.at(stream.offset, first_row + row, Term())}, plan_.width);
    }
  }

  void finish_panel(const Block& panel) const {
    nest_.vectors(panel, plan_.width, [&](const Vector& n) {
      nest_.elements(plan_.m, [&](Term m) {
        const loop::Expr sums = nest_.lowering.load(place_.sums, place_.sum_offset(m, n.positions - n.first));
        const loop::Point point{{place_.batch, m, n.positions}, {nest_.lowering.local(sums)}};
        for (const Store& store : stores_) nest_.lowering.store(store, point);
      });
    });
  }

  Nest& nest_;
  const std::vector<Store>& stores_;
  CodedPlace place_;
  CodedPlan& plan_ = place_.plan;
  const bool splits_k_ = plan_.k.count() != 1;
  const std::unique_ptr<CodedTiles> tiles_ = plan_.bytes ? byte_tiles(place_) : float_tiles(place_);
};

Answer judge_codes(const Job& job) {
  const auto& whole = std::get<ContractionKernel>(job.kernel.form);
  const ContractionKernel kernel = product_of_group(whole);
  const std::optional<CodedPlan> found = plan_coded_product(kernel, job.target);
  if (!found) return refuse("its right operand is not constant codes with a scale for each block");
  const auto emit = [&whole, stores = kernel.stores, plan = *found](Nest& nest) {
    CodedLoops(nest, plan, stores).build(whole);
    return fmt::format("{}x{} in blocks of {}x{}x{}, {} bits by {}", plan.height, plan.width, plan.m.size.usual(),
                       plan.n.size.usual(), plan.k.size.usual(), plan.layout.bits, plan.bytes ? "bytes" : "floats");
  };
  return {.build = in_nest(job, emit),
          .cost = {Tier::Tailored},
          .choices = kernel.m == 1           ? "one row"
                     : found->has_few_rows() ? "few rows"
                                             : ""};
}

}  // namespace

ScheduleFamily coded_family() {
  const auto advise = [](const Target& target, Advice& advice) {
    advice.code_layout_of = std::bind_front(cpu_code_layout, target);
  };
  return {is_one_of<ContractionKernel>, {{"codes", judge_codes}}, advise};
}

}  // namespace heddle::cpu
