// Chains of products, as attention's gradient has them, with mma.sync or with plain FMAs.
//
// A block takes a tile of rows, and each warp 16 of them. The left operands stay in shared memory. The right ones and
// the values pass through it a tile of keys at a time, and the next tile arrives while this one is multiplied.
//
//                    right tiles                  value tiles
//     left tiles   | tile_keys |                |    n    |       For dQ the rows are queries, and for dK and dV they
//     | warp 0 |   | products  |  ------------> |  sums   |       are keys. So no two blocks add to one result, and
//     | warp 1 |   | products  |  ------------> |  sums   |       there are no atomics.
//                              weights, in registers
//
// A value that is also a right operand, as Q and dO are for dK and dV, has one tile.
#include <algorithm>
#include <numbers>

#include "codegen/gpu/attention/operands.h"
#include "codegen/gpu/attention/products.h"
#include "codegen/gpu/attention/softmax.h"
#include "codegen/gpu/parts/extents.h"
#include "codegen/gpu/parts/fragments.h"
#include "codegen/gpu/parts/tensor_cores.h"
#include "runtime/support/arithmetic.h"

namespace heddle::gpu {
namespace {

using namespace loop;

struct ChainConfig {
  bool uses_tensor_cores;
  int64_t tile_rows, tile_keys;

  int64_t warps() const { return tile_rows / kFragmentRows; }
};

// A row of these tables says whether it uses tensor cores, and has the tile's rows and keys.
constexpr Named<ChainConfig> kMmaChains[] = {
    {"chain-mma-64x16", {true, 64, 16}},   {"chain-mma-64x32", {true, 64, 32}},   {"chain-mma-64x64", {true, 64, 64}},
    {"chain-mma-128x16", {true, 128, 16}}, {"chain-mma-128x32", {true, 128, 32}}, {"chain-mma-128x64", {true, 128, 64}},
};
constexpr Named<ChainConfig> kFmaChains[] = {
    {"chain-fma-32x16", {false, 32, 16}}, {"chain-fma-32x32", {false, 32, 32}}, {"chain-fma-64x32", {false, 64, 32}}};

// How many products and sums a thread may hold.
constexpr int64_t kMostChainSums = 144;

int64_t tile_bytes(Dim head, int64_t rows, DType dtype) {
  return rows * (head.high() <= 32 ? 32 : round_up(head.high(), 128 / size_of(dtype))) * size_of(dtype);
}

std::optional<size_t> right_operand_of(const ChainKernel& form, const ChainKernel::Sum& sum) {
  const auto is_same = [&](const ChainKernel::Product& each) { return each.right == sum.value && each.depth == sum.n; };
  const auto found = std::ranges::find_if(form.products, is_same);
  return found == form.products.end() ? std::nullopt : std::optional<size_t>(found - form.products.begin());
}

// How many tiles of keys shared memory holds at once: two if it can, or 0 if the chain doesn't fit at all.
int64_t chain_stages(const ChainConfig& config, const ChainKernel& form, DType dtype, const Architecture& gpu) {
  int64_t fixed = 0, each = 0, sums = 0;
  for (const ChainKernel::Product& product : form.products) {
    fixed += tile_bytes(product.depth, config.tile_rows, dtype);
    each += tile_bytes(product.depth, config.tile_keys, dtype);
    sums += config.tile_keys;
  }
  for (const ChainKernel::Sum& sum : form.sums) {
    fixed += config.uses_tensor_cores ? 0 : config.tile_rows * config.tile_keys * size_of(DType::F32);
    each += right_operand_of(form, sum) ? 0 : tile_bytes(sum.n, config.tile_keys, dtype);
    // Weights in tf32 take twice the registers of half floats, and a thread has that many to spare only for 32 keys.
    sums += padded_head(sum.n) + (is_half(dtype) ? 0 : std::max<int64_t>(config.tile_keys - 32, 0));
  }
  if (sums * kFragmentRows / kWarpSize > kMostChainSums) return 0;
  return std::clamp<int64_t>((gpu.max_shared_bytes - fixed) / each, 0, 2);
}

class ChainSchedule : InFrame {
 public:
  ChainSchedule(Frame& frame, const ChainConfig& config, DType dtype, int64_t stages)
      : InFrame{frame}, config_(config), dtype_(dtype), stages_(stages) {
    using enum ChainKernel::Axis;
    for (const auto& [depth, left, right] : form_.products) {
      lefts_.push_back(allocate(left, depth, kM, kInner, config.tile_rows, 1));
      streams_.push_back(allocate(right, depth, kKey, kInner, config.tile_keys, stages));
    }
    for (const ChainKernel::Sum& sum : form_.sums) {
      values_.push_back(right_operand_of(form_, sum).value_or(streams_.size()));
      if (values_.back() == streams_.size())
        streams_.push_back(allocate(sum.value, sum.n, kInner, kKey, config.tile_keys, stages));
    }
    // The weights are as exact as the attention's own.
    lowering_.own_arithmetic = [](Term term, const Exprs& operands) {
      if (term.dtype() != DType::F32) return Expr();
      if (term.is(ScalarOp::Exp)) return call(Intrinsic::Exp2, {operands[0] * f32(std::numbers::log2e)});
      const int lanes = std::max(operands[0].lanes(), operands.back().lanes());
      return term.is(ScalarOp::Div)
                 ? call(Intrinsic::Divide, {broadcast(operands[0], lanes), broadcast(operands[1], lanes)})
                 : Expr();
    };
  }

  void build() {
    frame_.launch(count_query_tiles(form_, config_.tile_rows), threads(), [&](Term block, Term thread) {
      thread_ = thread;
      queries_ = query_tile(frame_, form_, config_.tile_rows, block);
      first_row_ = frame_.opaque(floor_div(thread, kWarpSize)) * kFragmentRows;
      lane_ = frame_.opaque(floor_mod(thread, kWarpSize));
      build_block();
    });
  }

 private:
  struct Held {
    Operand operand;
    bool sums_head;
    SharedTile tile;
  };

  int64_t threads() const { return config_.warps() * kWarpSize; }

  Held allocate(Term term, Dim inner, int outer, int summed, int64_t rows, int64_t stages) {
    const bool sums_head = summed == ChainKernel::kInner;
    const HeadTile head(
        as_operand(frame_.kernel, term, {form_.batch, form_.m, form_.keys, inner}, outer, summed, dtype_), sums_head,
        rows);
    return {
        head.operand,
        sums_head,
        {builder_.allocate(dtype_, stages * head.rows * head.columns, 128), head.rows, head.columns, Swizzle::Columns}};
  }

  void fetch(const Held& held, Term first, Term stage) {
    TileLoader loader(frame_, held.operand, held.tile,
                      {queries_.batch, held.sums_head ? first : 0, thread_, threads()});
    loader.fetch(held.sums_head ? 0 : first, stage);
    loader.finish();
  }

  void fetch_keys(Term tile) {
    for (const Held& held : streams_) fetch(held, tile * config_.tile_keys, floor_mod(tile, stages_));
    builder_.run(Intrinsic::CommitCopies);
  }

  void await() {
    builder_.run(Intrinsic::WaitCopies, {i32(0)});
    builder_.run(Intrinsic::Barrier);
  }

  void build_block() {
    const KeyTiles tiles(frame_, form_, queries_, config_.tile_keys);
    for (const Held& held : lefts_) fetch(held, queries_.first, 0);
    fetch_keys(tiles.first);
    rows_ = rows_of_thread(frame_, form_, {queries_.batch, queries_.first + first_row_, kFragmentRows}, lane_);
    const int lanes = products_of(0, 0, 1, 0)->piece_lanes();
    for (const ChainKernel::Sum& sum : form_.sums) {
      for (Expr& piece : sums_.emplace_back(kFragmentRows * padded_head(sum.n) / kWarpSize / lanes))
        piece = builder_.variable(constant(0, {DType::F32, lanes}));
    }
    builder_.loop(lowering_.offset(tiles.first), lowering_.offset(tiles.end), 1, [&](const Expr& variable) {
      const Term tile = lowering_.index(variable, tiles.all);
      const auto fetch_next = [&] {
        lowering_.when(lt(tile + 1, tiles.end),
                       [&] { fetch_keys(lowering_.index(lowering_.offset(tile + 1), tiles.all)); });
      };
      await();
      if (stages_ > 1) fetch_next();
      multiply(tile * config_.tile_keys, stages_ > 1 ? frame_.opaque(floor_mod(tile, stages_)) : 0);
      if (stages_ > 1) return;
      builder_.run(Intrinsic::Barrier);
      fetch_next();
    });
    builder_.run(Intrinsic::WaitCopies, {i32(0)});
    for (int i = 0; i < std::ssize(sums_); ++i) store(i);
  }

  // One product's operands, and the values of a sum of that many columns.
  std::unique_ptr<Products> products_of(size_t product, size_t stream, Dim n, Term stage) {
    const Held &left = lefts_[product], &right = streams_[product], &value = streams_[stream];
    const auto make = config_.uses_tensor_cores ? make_mma_products : make_fma_products;
    return make(frame_, {{left.tile, left.operand.is_k_major, first_row_, kFragmentRows},
                         {right.tile, right.operand.is_k_major, 0, config_.tile_keys},
                         {value.tile, value.operand.is_k_major != value.sums_head, 0, padded_head(n)},
                         padded_head(form_.products[product].depth),
                         lane_,
                         config_.warps(),
                         stage});
  }

  void multiply(Term first_key, Term stage) {
    std::vector<Exprs> products, weights(sums_.size());
    for (size_t i = 0; i < lefts_.size(); ++i) products.push_back(products_of(i, i, 1, stage)->score());
    const Term place = floor_mod(lane_, kQuad);
    for (size_t piece = 0; piece < products[0].size(); ++piece) {
      const Term key = first_key + (static_cast<int64_t>(piece / rows_.size()) * kQuad + place) * 2 + lowering_.lane(2);
      Point point{{queries_.batch, rows_[piece % rows_.size()].m, key}};
      for (const Exprs& product : products) point.locals.push_back(lowering_.local(product[piece]));
      for (size_t i = 0; const ChainKernel::Sum& sum : form_.sums)
        weights[i++].push_back(
            builder_.variable(broadcast(lowering_.value(point(sum.weight), lt(key, form_.keys)), 2), "weight"));
    }
    for (size_t i = 0; i < sums_.size(); ++i) {
      mask_band(frame_, rows_, weights[i], first_key, place, 0);
      const Exprs sums = products_of(0, values_[i], form_.sums[i].n, stage)->add_values(sums_[i], weights[i]);
      for (size_t piece = 0; piece < sums.size(); ++piece) builder_.assign(sums_[i][piece], sums[piece]);
    }
  }

  void store(int output) {
    const ChainKernel::Sum& sum = form_.sums[output];
    const int width = sums_[output][0].lanes(), lanes = static_cast<int>(common_factor(width, sum.n));
    for (size_t piece = 0; piece < sums_[output].size(); ++piece) {
      const BandRow& row = rows_[piece % rows_.size()];
      for (int first = 0; first < width; first += lanes) {
        const Term n = (static_cast<int64_t>(piece / rows_.size()) * kQuad + floor_mod(lane_, kQuad)) * width + first;
        if (n.range().low >= sum.n.fixed()) continue;
        lowering_.write(lowering_.output(output),
                        substitute(sum.offset, {queries_.batch, row.m, Term(), n + lowering_.lane(lanes)}),
                        slice(sums_[output][piece], first, lanes), row.is_real & lt(n, sum.n));
      }
    }
  }

  const ChainKernel& form_ = std::get<ChainKernel>(frame_.kernel.form);
  const ChainConfig& config_;
  const DType dtype_;
  const int64_t stages_;
  std::vector<Held> lefts_, streams_;  // The streams are the right operands, and then any other values.
  std::vector<size_t> values_;         // Each sum's stream.
  std::vector<Exprs> sums_;
  std::vector<BandRow> rows_;
  Term thread_, first_row_, lane_;
  QueryTile queries_{};
};

// For each key a warp multiplies its rows and loads its share of the tile, and each tile has a barrier.
Answer judge_chain(const ChainConfig& config, const Job& job) {
  const auto& form = std::get<ChainKernel>(job.kernel.form);
  if (config.uses_tensor_cores) {
    if (form.precision == Precision::F32)
      return refuse("its operands or its weights are f32, and the precision is f32");
    if (std::string objection = tensor_core_objection(form.precision, job.target); !objection.empty())
      return refuse(objection);
  }
  const DType dtype = config.uses_tensor_cores ? dtype_of(form.precision) : DType::F32;
  const int64_t stages = chain_stages(config, form, dtype, *job.target.gpu);
  if (stages == 0)
    return refuse(
        fmt::format("a tile of {} rows and {} keys has no room for its heads", config.tile_rows, config.tile_keys));
  const int64_t warps = count_query_tiles(form, config.tile_rows).usual() * config.warps();
  const int64_t per_key = 2 * kFragmentRows + 16 / config.warps() + (stages == 1 ? 8 : 0);
  const double time =
      static_cast<double>(ceil_div(warps, std::max<int64_t>(config.warps(), 4) * job.target.gpu->multiprocessors)) *
      static_cast<double>(std::max<int64_t>(config.warps(), 4) * per_key *
                          ceil_div(form.keys.usual(), config.tile_keys) * (config.tile_keys + 16));
  return {
      in_frame(job, [&config, dtype, stages](Frame& frame) { ChainSchedule(frame, config, dtype, stages).build(); }),
      {config.uses_tensor_cores ? Tier::General : Tier::Slow, time}};
}

// The precision is not settled yet, and the smallest tile of f32 needs the most room.
void advise_chains(const Target& target, Advice& advice) {
  advice.chain_objection = [&gpu = *target.gpu](const ChainKernel& form) {
    return chain_stages(kFmaChains[0].second, form, DType::F32, gpu) == 0 ? "a block has no room for its heads" : "";
  };
}

}  // namespace

ScheduleFamily mma_chain_family() {
  return {is_one_of<ChainKernel>, configs_of(judge_chain, kMmaChains), advise_chains, /*uses_tensor_cores=*/true};
}

ScheduleFamily fma_chain_family() { return {is_one_of<ChainKernel>, configs_of(judge_chain, kFmaChains)}; }

}  // namespace heddle::gpu
