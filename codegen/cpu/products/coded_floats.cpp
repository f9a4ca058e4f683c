// The tile that multiplies floats by codes.
//
// A code becomes a float with no shift and no conversion. Ones are put above each 16 bits of a word. One mask then
// keeps a code where it lies, and of those ones an exponent at which the code's lowest bit counts 1:
//
//     1111 1111 1111 1111 dddd cccc bbbb aaaa
//     0100 0111 0000 0000 0000 cccc 0000 0000     is the float 2^15 + c
//
// Subtracting 2^15 + zero leaves c - zero exactly.
#include <cmath>
#include <vector>

#include "codegen/cpu/products/coded_tiles.h"
#include "codegen/cpu/tile.h"

namespace heddle::cpu {
namespace {

class CodedFloatTiles final : public CodedTiles {
 public:
  explicit CodedFloatTiles(const CodedPlace& place) : place_(place) {
    if (plan_.copies_a) a_ = nest_.scratch(DType::F32, plan_.m.size * a_stride());
    if (plan_.stages) staged_ = nest_.scratch(DType::F32, plan_.k.size * plan_.width);
  }

  void start_block() const override {
    if (!plan_.copies_a) return;
    const int64_t k = plan_.product.k, padding = plan_.k.extent.fixed() - k;
    copy(nest_, {plan_.m, {k, plan_.k.size, plan_.k.number}},
         {[&](Term m, Term step) { return place_.at(plan_.product.a, m, step); }, a_,
          [&](Term m, Term step) { return a_offset(m, step); }, plan_.width});
    if (padding == 0) return;
    nest_.lowering.when(plan_.k.is_last(), [&] {
      copy(nest_, {plan_.m, {padding}},
           {[](Term, Term) { return Term(Scalar::from_float(0, DType::F32)); }, a_,
            [&](Term m, Term step) { return a_offset(m, k + step); }, plan_.width});
    });
  }

  void start_panel() const override {
    if (!plan_.stages) return;
    nest_.blocks(plan_.k, plan_.run, [&](const Block& run) {
      for_each_step(run, true, [&](Term k, const loop::Exprs& weights) {
        for (int half = 0; half < 2; ++half) nest_.lowering.write(staged_, staged_offset(k, half), weights[half]);
      });
    });
  }

  void add_tile(Term first_row, int rows) const override {
    // Unpacking in registers hides most of an FMA's latency, and needs the registers itself.
    const int chains = plan_.stages ? Tile::chains_for(rows) : rows == 1 ? 2 : 1;
    const auto new_tile = [&] { return Tile(nest_, rows, {2, {DType::F32, plan_.lanes()}}, chains); };
    const auto add_step = [&](Tile& tile, Term k, const loop::Exprs& weights) {
      tile.step([&](int row) { return a(first_row + row, k); }, weights);
    };
    if (plan_.stages) {
      Tile tile = new_tile();
      nest_.steps(plan_.k, kUnroll, [&](Term first, int count) {
        for (int step = 0; step < count; ++step) add_step(tile, first + step, staged_at(first + step));
      });
      return add_sums(tile, first_row, {});
    }
    // The scale multiplies a run's sum, unless each weight must be rounded with it.
    const bool scales_weights = codes_.rounding.has_value();
    nest_.blocks(plan_.k, plan_.run, [&](const Block& run) {
      Tile tile = new_tile();
      for_each_step(run, scales_weights, [&](Term k, const loop::Exprs& weights) { add_step(tile, k, weights); });
      add_sums(tile, first_row, scales_weights ? Halves() : place_.stream(codes_.scale, run.first(), codes_.block));
    });
  }

 private:
  // Rows of A are padded, so that they start in different sets of the cache.
  int64_t a_stride() const { return plan_.k.size.fixed() + kCacheLine / size_of(DType::F32); }
  Term a_offset(Term m, Term k) const { return (m - plan_.m.first()) * a_stride() + k - plan_.k.first(); }
  loop::Expr a(Term m, Term k) const {
    return plan_.copies_a ? nest_.lowering.load(a_, a_offset(m, k))
                          : nest_.lowering.value(place_.at(plan_.product.a, m, k));
  }

  Term staged_offset(Term k, int half) const {
    return (k - plan_.k.first()) * plan_.width + half * plan_.lanes() + nest_.lowering.lane(plan_.lanes());
  }
  loop::Exprs staged_at(Term k) const {
    return {nest_.lowering.load(staged_, staged_offset(k, 0)), nest_.lowering.load(staged_, staged_offset(k, 1))};
  }

  // code - zero, for one step of a word.
  loop::Expr centred(const loop::Expr& word, int step, const loop::Expr& zero) const {
    constexpr int kFractionBits = 23, kExponentBias = 127;
    const auto bits = [](uint32_t value) { return loop::constant(value, {DType::U32}); };
    const int width = plan_.layout.bits, first = step % kBytesPerLane * 8 + step / kBytesPerLane * width;
    const int shift = first % 16, exponent = kFractionBits - shift;
    const loop::Expr lower = first < 16 ? word : loop::apply(ScalarOp::Shr, {word, bits(16)});
    const uint32_t mask = (kExponentBias + exponent) << kFractionBits | ((1 << width) - 1) << shift;
    const loop::Expr under_ones = loop::apply(ScalarOp::Or, {lower, bits(0xFFFF0000)});
    const loop::Expr biased = loop::bitcast(loop::apply(ScalarOp::And, {under_ones, bits(mask)}), DType::F32);
    const loop::Expr bias = loop::f32(std::ldexp(1, exponent));
    return is_float(codes_.zero.dtype()) ? biased - bias - zero : biased - (bias + zero);
  }

  void for_each_step(const Block& run, bool is_scaled,
                     const std::function<void(Term, const loop::Exprs&)>& body) const {
    const Halves zeros = place_.stream(cast(codes_.zero, DType::F32), run.first(), codes_.block);
    const Halves scales = is_scaled ? place_.stream(codes_.scale, run.first(), codes_.block) : Halves();
    place_.for_each_word(run, [&](Term k, const Halves& words) {
      for (int step = 0; step < plan_.layout.codes_per_word(); ++step) {
        loop::Exprs weights;
        for (int half = 0; half < 2; ++half) {
          const loop::Expr whole = centred(words[half], step, zeros[half]);
          const loop::Expr weight = is_scaled ? whole * scales[half] : whole;
          weights.push_back(loop::cast(loop::cast(weight, codes_.rounding.value_or(DType::F32)), DType::F32));
        }
        body(k + step, weights);
      }
    });
  }

  void add_sums(Tile& tile, Term m, const Halves& scales) const {
    for (int row = 0; const loop::Exprs& sums : tile.finish()) {
      for (int half = 0; half < 2; ++half) place_.add(m + row, half, sums[half], scales[half]);
      ++row;
    }
  }

  const CodedPlace& place_;
  Nest& nest_ = place_.nest;
  const CodedPlan& plan_ = place_.plan;
  const Codes& codes_ = plan_.product.b;
  loop::Array a_, staged_;
};

}  // namespace

std::unique_ptr<CodedTiles> float_tiles(const CodedPlace& place) { return std::make_unique<CodedFloatTiles>(place); }

}  // namespace heddle::cpu
