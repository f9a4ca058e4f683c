// A task is a block of one batch's rows. It takes the keys a block at a time, and the rows a band at a time:
//
//                  ┌───────────────┐            ┌─────┐
//                  │right, turned  │            │value│   Both are copied into panels, which stay in L2.
//     ┌─────────┐  ├─────┬─────┬───┤            ├─────┤
//     │ left ─▶ │  │tile │     │   │ ─────────▶ │tile │   Each product of a band goes to scratch, which stays in L1.
//     └─────────┘  └─────┴─────┴───┘  weights   └─────┘   The weights of every sum are made in one pass over those.
//
// Panels of keys that lie outside the band of every row are neither copied nor multiplied.
#include <algorithm>

#include "codegen/cpu/bands.h"
#include "codegen/cpu/cost.h"
#include "codegen/cpu/nest.h"
#include "codegen/cpu/tile.h"
#include "codegen/schedule/family.h"

namespace heddle::cpu {
namespace {

class ChainLoops {
 public:
  ChainLoops(Nest& nest, const ChainKernel& kernel) : nest_(nest), kernel_(kernel) {
    constexpr int64_t kMostKeys = 256, kPanelElements = 64 << 10;
    Dim widths = 0;
    for (const auto& product : kernel.products) widths += product.depth;
    for (const auto& sum : kernel.sums) widths += sum.n;
    keys_ = cut(kernel.keys, std::min(kMostKeys, kPanelElements / widths.fixed()), width_);
    work_ = widths * minimum(kernel.keys, 1 << 20);
    const auto band = [&] { return nest.scratch(DType::F32, height_ * (keys_.size + width_)); };
    for (const auto& product : kernel.products) {
      products_.push_back({nest.scratch(DType::F32, rows_.size * product.depth),
                           Panels(nest, DType::F32, product.depth, keys_.size, width_), band()});
    }
    for (const auto& sum : kernel.sums) {
      sums_.push_back({nest.scratch(DType::F32, rows_.size * round_up(sum.n, width_)),
                       Panels(nest, DType::F32, keys_.size, sum.n, width_), band()});
    }
  }

  std::string build() {
    const Dims grid = {kernel_.batch, rows_.count()};
    const Dim count = element_count(grid);
    nest_.task_elements(cut(count, points_per_task(count, floor_div(maximum(rows_.size, 8) * work_, 2))),
                        [&](Term number) {
                          const Terms place = unflatten(number, grid);
                          bands_.batch = place[0];
                          rows_.number = place[1];
                          build_task();
                        });
    return fmt::format("{}x{} in blocks of {} rows and {} keys", height_, width_, rows_.size.usual(),
                       keys_.size.usual());
  }

 private:
  // For a product: its left operand, its right one and its results. For a sum: its totals, its values and its weights.
  struct Space {
    loop::Array rows;
    Panels panels;
    loop::Array band;
  };

  Term at(Term term, Term m, Term key, Term inner) const { return substitute(term, {bands_.batch, m, key, inner}); }
  Term lanes_from(Term first) const { return first + lowering_.lane(width_); }
  Term row_offset(Term m, Dim length, Term inner) const { return (m - rows_.first()) * length + inner; }
  Term band_offset(const Block& band, Term m, Term key) const {
    return (m - band.first()) * (keys_.size.high() + width_) + key - keys_.first();
  }
  Term total_offset(size_t sum, Term m, Term n) const {
    return row_offset(m, round_up(kernel_.sums[sum].n, width_), n);
  }

  void build_task() {
    for (size_t i = 0; const auto& product : kernel_.products) {
      const bool transposes =
          is_turned(product.left, ChainKernel::kM, kernel_.m, product.depth) && is_multiple(rows_.size, kSquare);
      copy(nest_, {rows_, {product.depth}},
           {[&](Term m, Term depth) { return at(product.left, m, Term(), depth); }, products_[i++].rows,
            [&](Term m, Term depth) { return row_offset(m, product.depth, depth); }, width_,
            transposes && kernel_.m.is_fixed()});
    }
    for_each_total([&](size_t i, Term m, Term n) {
      lowering_.write(sums_[i].rows, total_offset(i, m, lanes_from(n)), loop::f32(0));
    });
    nest_.blocks({kernel_.keys}, keys_.size, [&](const Block& keys) {
      keys_ = keys;
      bands_.for_each_group(bands_.keys_for(rows_, keys_), width_, [&](const Block& panel) { copy_panel(panel); });
      nest_.blocks(rows_, height_, [&](const Block& band) {
        const Keys needed = bands_.keys_for(band, keys_);
        lowering_.when(lt(needed.begin, needed.end), [&] { build_band(band, needed); });
      });
    });
    for (int i = 0; const auto& sum : kernel_.sums) {
      nest_.elements(rows_, [&](Term m) {
        nest_.vectors({sum.n}, width_, [&](const Vector& n) {
          lowering_.write(lowering_.output(i), at(sum.offset, m, Term(), n.positions),
                          lowering_.load(sums_[i].rows, total_offset(i, m, n.positions)));
        });
      });
      ++i;
    }
  }

  void for_each_total(const std::function<void(size_t sum, Term m, Term first_n)>& body) {
    for (size_t i = 0; i < sums_.size(); ++i) {
      nest_.elements(rows_, [&](Term m) {
        nest_.blocks({kernel_.sums[i].n}, width_, [&](const Block& n) { body(i, m, n.first()); });
      });
    }
  }

  // Whether an operand is contiguous along that axis, and not along its inner one.
  static bool is_turned(Term operand, int axis, Dim extent, Dim inner) {
    return count_gathers({{operand}}, axis, extent, kSquare) <
           count_gathers({{operand}}, ChainKernel::kInner, inner, kSquare);
  }

  // What lies past the last key is multiplied by zero weights, so it must be finite.
  void copy_panel(const Block& panel) {
    const Term first = panel.first() - keys_.first(),
               is_ragged = panel.is_last() & ne(floor_mod(kernel_.keys, width_), 0);
    for (size_t i = 0; const auto& product : kernel_.products) {
      const Panels& panels = products_[i++].panels;
      lowering_.when(is_ragged,
                     [&] { nest_.elements({product.depth}, [&](Term depth) { panels.clear(nest_, depth, first); }); });
      copy(nest_, {{product.depth}, panel},
           {[&](Term depth, Term key) { return at(product.right, Term(), key, depth); }, panels.array(),
            [&](Term depth, Term key) { return panels.offset(depth, key - keys_.first()); }, width_,
            count_gathers({{product.right}}, ChainKernel::kKey, kernel_.keys, kSquare) > 0});
    }
    for (size_t i = 0; const auto& sum : kernel_.sums) {
      const Panels& panels = sums_[i++].panels;
      lowering_.when(is_ragged | ne(floor_mod(sum.n, width_), 0), [&] {
        nest_.blocks({sum.n}, width_, [&](const Block& n) {
          nest_.elements({width_}, [&](Term key) { panels.clear(nest_, first + key, n.first()); });
        });
      });
      copy(nest_, {panel, {sum.n}},
           {[&](Term key, Term n) { return at(sum.value, Term(), key, n); }, panels.array(),
            [&](Term key, Term n) { return panels.offset(key - keys_.first(), n); }, width_,
            is_turned(sum.value, ChainKernel::kKey, kernel_.keys, sum.n)});
    }
  }

  void build_band(const Block& band, const Keys& keys) {
    nest_.steps(band, height_, [&](Term m, int rows) {
      for (size_t i = 0; i < products_.size(); ++i)
        bands_.for_each_group(keys, width_, [&](const Block& panel) { multiply_keys(i, band, m, rows, panel); });
    });
    nest_.elements(band, [&](Term m) { weigh_row(band, m, keys); });
    nest_.steps(band, height_, [&](Term m, int rows) {
      for (size_t i = 0; i < sums_.size(); ++i)
        nest_.blocks({kernel_.sums[i].n}, width_,
                     [&](const Block& n) { multiply_values(i, band, m, rows, n.first(), keys); });
    });
  }

  void multiply_keys(size_t product, const Block& band, Term m, int rows, const Block& panel) {
    const Space& space = products_[product];
    const Dim length = kernel_.products[product].depth;
    Tile tile(nest_, rows, {{DType::F32, width_}}, Tile::chains_for(rows));
    const Term keys = lanes_from(panel.first());
    nest_.steps({length}, kUnroll, [&](Term depth, int count) {
      for (int step = 0; step < count; ++step) {
        tile.step([&](int i) { return lowering_.load(space.rows, row_offset(m + i, length, depth + step)); },
                  {lowering_.load(space.panels.array(), space.panels.offset(depth + step, keys - keys_.first()))});
      }
    });
    for (int i = 0; const loop::Exprs& sums : tile.finish())
      lowering_.write(space.band, band_offset(band, m + i++, keys), sums[0]);
  }

  // The band ends by the last key, so its test also masks the reads of a ragged panel.
  void weigh_row(const Block& band, Term m, const Keys& keys) {
    const Keys own = bands_.of_row(m);
    bands_.for_each_group(keys, width_, [&](const Block& panel) {
      const Term key = lanes_from(panel.first()), offset = band_offset(band, m, key);
      loop::Point point{{bands_.batch, m, key}};
      for (const Space& product : products_)
        point.locals.push_back(lowering_.local(lowering_.load(product.band, offset)));
      for (size_t i = 0; const auto& sum : kernel_.sums) {
        const Term weight = select(ge(key, own.begin) & lt(key, own.end), point(sum.weight), 0);
        lowering_.write(sums_[i++].band, offset, nest_.vector(weight, width_));
      }
    });
  }

  void multiply_values(size_t sum, const Block& band, Term m, int rows, Term n, const Keys& keys) {
    const Space& space = sums_[sum];
    Tile tile(nest_, rows, {{DType::F32, width_}}, Tile::chains_for(rows));
    bands_.for_each_group(keys, kUnroll, [&](const Block& group) {
      for (int step = 0; step < kUnroll; ++step) {
        const Term key = group.first() + step;
        tile.step([&](int i) { return lowering_.load(space.band, band_offset(band, m + i, key)); },
                  {lowering_.load(space.panels.array(), space.panels.offset(key - keys_.first(), lanes_from(n)))});
      }
    });
    for (int i = 0; const loop::Exprs& sums : tile.finish()) {
      const Term offset = total_offset(sum, m + i++, lanes_from(n));
      lowering_.write(space.rows, offset, lowering_.load(space.rows, offset) + sums[0]);
    }
  }

  Nest& nest_;
  loop::Lowering& lowering_ = nest_.lowering;
  const ChainKernel& kernel_;
  const int height_ = tile_height(nest_.target, kernel_.m), width_ = panel_width(nest_.target, DType::F32);
  // Their numbers, and the batch, are those of the loops that are open.
  Block rows_ = cut_queries(kernel_.batch, kernel_.m, height_), keys_{1};
  Bands bands_{nest_, kernel_.keys, kernel_.begin, kernel_.end};
  Dim work_;  // Of a row.
  std::vector<Space> products_, sums_;
};

Answer judge_chain(const Job& job) {
  return {in_nest(job, [&kernel = std::get<ChainKernel>(job.kernel.form)](Nest& nest) {
    return ChainLoops(nest, kernel).build();
  })};
}

void advise_chain(const Target&, Advice& advice) {
  advice.chain_objection = [](const ChainKernel& kernel) {
    constexpr int64_t kWidest = 512;
    const auto is_deep = [](const ChainKernel::Product& product) { return product.depth.high() > kWidest; };
    const auto is_wide = [](const ChainKernel::Sum& sum) { return sum.n.high() > kWidest; };
    return std::ranges::any_of(kernel.products, is_deep) || std::ranges::any_of(kernel.sums, is_wide)
               ? "its panels would not stay in cache"
               : "";
  };
}

}  // namespace

ScheduleFamily chain_family() { return {is_one_of<ChainKernel>, {{"chain", judge_chain}}, advise_chain}; }

}  // namespace heddle::cpu
