// The tile that multiplies codes by an A that is codes too. A run's sum is exact, in integers:
//
//     total += (sum(a * code) - zero * sum(a)) * (A's scale * the weights' scale)
//
// Each byte of a word has a code in each of its *planes*, so a shift and a mask give four steps of one column, as
// VNNI's dot product takes them. Without VNNI, pairs of products are added up in 16 bits until the run ends.
#include <vector>

#include "codegen/cpu/math.h"
#include "codegen/cpu/products/coded_tiles.h"

namespace heddle::cpu {
namespace {

class CodedByteTiles final : public CodedTiles {
 public:
  explicit CodedByteTiles(const CodedPlace& place) : place_(place) {
    const int64_t runs = round_up(plan_.m.size.high() * runs_per_row_, lanes_);
    a_ = nest_.scratch(DType::I8, runs * plan_.run);
    a_scales_ = nest_.scratch(DType::F32, runs);
    a_sums_ = nest_.scratch(zero_ ? DType::I32 : DType::F32, runs);
  }

  void start_block() const override {
    const int64_t k = plan_.product.k, padding = plan_.k.extent.fixed() - k;
    const Term code = cast(plan_.bytes->code, DType::I8);
    copy(nest_, {plan_.m, {k, plan_.k.size, plan_.k.number}},
         {[&](Term m, Term step) { return place_.at(code, m, step); }, a_,
          [&](Term m, Term step) { return a_offset(m, step); }, nest_.target.vector_bytes});
    if (padding > 0) {
      nest_.lowering.when(plan_.k.is_last(), [&] {
        copy(
            nest_, {plan_.m, {padding}},
            {[](Term, Term) { return Term(0); }, a_, [&](Term m, Term step) { return a_offset(m, k + step); }, lanes_});
      });
    }
    copy(nest_, {plan_.m, {ceil_div(k, plan_.run), runs_per_row_, plan_.k.number}},
         {[&](Term m, Term run) { return place_.at(plan_.bytes->scale, m, run * plan_.run); }, a_scales_,
          [&](Term m, Term run) { return run_offset(m, run); }, lanes_});
    sum_runs();
  }

  void add_tile(Term first_row, int rows) const override {
    nest_.blocks(plan_.k, plan_.run, [&](const Block& run) {
      std::vector<Halves> sums(rows);
      for (int row = 0; row < rows; ++row) {
        const loop::Expr start = zero_ && has_dots_ ? of_run(a_sums_, first_row + row, run) : words(0);
        sums[row] = {nest_.builder.variable(start), nest_.builder.variable(start)};
      }
      place_.for_each_word(run, [&](Term k, const Halves& packed) {
        for (int plane = 0; plane < 8 / plan_.layout.bits; ++plane)
          add_plane(sums, first_row, k + plane * kBytesPerLane,
                    {codes_in(packed[0], plane), codes_in(packed[1], plane)});
      });
      finish_run(sums, first_row, run);
    });
  }

 private:
  Term a_offset(Term m, Term k) const { return (m - plan_.m.first()) * plan_.k.size + k - plan_.k.first(); }
  Term run_offset(Term m, Term run) const { return (m - plan_.m.first() - plan_.k.number) * runs_per_row_ + run; }
  loop::Expr of_run(const loop::Array& array, Term m, const Block& run) const {
    return nest_.builder.let(loop::broadcast(nest_.lowering.load(array, run_offset(m, run.number)), lanes_));
  }
  loop::Expr words(int32_t value) const { return loop::constant(value, {DType::I32, lanes_}); }

  // Adds four products of a u8 and an i8 to each lane. Without VNNI, a lane is two sums of 16 bits, until
  // `widened_sums`.
  loop::Expr add_products(const loop::Expr& sums, const loop::Expr& unsigned_bytes, const loop::Expr& bytes) const {
    if (has_dots_) return loop::call(loop::Intrinsic::AddByteProducts, {sums, unsigned_bytes, bytes});
    const loop::Expr pairs = loop::call(loop::Intrinsic::MultiplyBytePairs, {unsigned_bytes, bytes});
    const loop::Expr shorts =
        loop::apply(ScalarOp::Add, {loop::bitcast(sums, DType::I16), loop::bitcast(pairs, DType::I16)});
    // Unpinned, LLVM would regroup the additions of several steps, and run out of registers.
    return loop::call(loop::Intrinsic::Pin, {loop::bitcast(shorts, DType::I32)});
  }
  loop::Expr widened_sums(const loop::Expr& sums) const {
    return has_dots_ ? sums : loop::call(loop::Intrinsic::MultiplyPairs, {sums, words(0x00010001)});
  }

  // A register of sums, each of `length` neighbouring bytes of A.
  loop::Expr sums_of_bytes(Term first, int64_t length) const {
    if (length == kBytesPerLane) {
      const loop::Expr bytes = nest_.lowering.load(a_, first + nest_.lowering.lane(lanes_ * kBytesPerLane));
      return nest_.builder.let(
          widened_sums(add_products(words(0), words(0x01010101), loop::bitcast(bytes, DType::I32))));
    }
    const loop::Exprs parts = {sums_of_bytes(first, length / 2),
                               sums_of_bytes(first + length / 2 * lanes_, length / 2)};
    std::vector<int> even, odd;
    for (int lane = 0; lane < lanes_; ++lane) {
      even.push_back(2 * lane);
      odd.push_back(2 * lane + 1);
    }
    return nest_.builder.let(loop::shuffle(parts, even) + loop::shuffle(parts, odd));
  }

  // The rows lie end to end, so each lane takes one run, whatever its row. Spare lanes are never used.
  void sum_runs() const {
    nest_.elements({ceil_div(plan_.m.size * runs_per_row_, lanes_)}, [&](Term number) {
      const loop::Expr sums = sums_of_bytes(number * lanes_ * plan_.run, plan_.run);
      nest_.lowering.write(a_sums_, number * lanes_ + nest_.lowering.lane(lanes_),
                           loop::apply(ScalarOp::Mul, {sums, loop::i32(-zero_.value_or(1))}));
    });
  }

  loop::Expr codes_in(const loop::Expr& packed, int plane) const {
    const int bits = plan_.layout.bits;
    const loop::Expr moved = loop::apply(ScalarOp::Shr, {packed, loop::constant(plane * bits, {DType::U32})});
    const auto mask = static_cast<int32_t>(0x01010101U * ((1U << bits) - 1));
    return nest_.builder.let(loop::apply(ScalarOp::And, {loop::bitcast(moved, DType::I32), words(mask)}));
  }

  void add_plane(const std::vector<Halves>& sums, Term first_row, Term k, const Halves& codes) const {
    for (int row = 0; row < std::ssize(sums); ++row) {
      const Term offset = a_offset(first_row + row, k) + nest_.lowering.lane(kBytesPerLane);
      const loop::Expr steps = loop::bitcast(nest_.lowering.load(a_, offset), DType::I32);
      const loop::Expr a = nest_.builder.let(loop::broadcast(steps, lanes_));
      for (int half = 0; half < 2; ++half)
        nest_.builder.assign(sums[row][half], add_products(sums[row][half], codes[half], a));
    }
  }

  void finish_run(const std::vector<Halves>& sums, Term first_row, const Block& run) const {
    const Halves scales = place_.stream(codes_.scale, run.first(), codes_.block);
    const Halves zeros = place_.stream(cast(codes_.zero, DType::F32), run.first(), codes_.block);
    for (int row = 0; row < std::ssize(sums); ++row) {
      const Term m = first_row + row;
      const loop::Expr a_scale = of_run(a_scales_, m, run), a_sum = of_run(a_sums_, m, run);
      for (int half = 0; half < 2; ++half) {
        const loop::Expr whole = widened_sums(sums[row][half]);
        const loop::Expr sum = loop::cast(zero_ && !has_dots_ ? whole + a_sum : whole, DType::F32);
        place_.add(m, half, zero_ ? sum : multiply_add(nest_.target, zeros[half], a_sum, sum), a_scale * scales[half]);
      }
    }
  }

  const CodedPlace& place_;
  Nest& nest_ = place_.nest;
  const CodedPlan& plan_ = place_.plan;
  const Codes& codes_ = plan_.product.b;
  const std::optional<int64_t> zero_ = codes_.zero.as_int();  // If all of the weights have the same.
  const bool has_dots_ = nest_.target.cpu.has_byte_dots;
  const int lanes_ = plan_.lanes();
  const int64_t runs_per_row_ = plan_.k.size.fixed() / plan_.run;
  loop::Array a_, a_scales_;
  loop::Array a_sums_;  // For each run: -sum(a), times `zero_` if there is one.
};

}  // namespace

std::unique_ptr<CodedTiles> byte_tiles(const CodedPlace& place) { return std::make_unique<CodedByteTiles>(place); }

}  // namespace heddle::cpu
