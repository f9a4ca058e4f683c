#include "codegen/gpu/codes/ring.h"

#include <algorithm>

#include "codegen/gpu/parts/access.h"

namespace heddle::gpu {
namespace {

using namespace loop;

constexpr int kBankBytes = 128;

// A thread loads a run of one row, and a quad of threads a step.
Swizzle swizzle_for_runs(DType dtype) {
  return size_of(dtype) == 1 ? Swizzle::Columns : size_of(dtype) == 2 ? Swizzle::Pairs : Swizzle::Halves;
}

int64_t row_scale_count(const CodesPlan& plan) {
  return plan.a_scale ? plan.config.tile_k() / plan.span * plan.config.tile_m : 0;
}

int64_t places_in_stage(const CodesConfig& config, int64_t depth) {
  return config.tile_n / kStripColumns * (config.tile_k() / depth);
}

}  // namespace

std::vector<CodeRing::Table> CodeRing::tables_of(const CodesPlan& plan) {
  std::vector<Table> tables = {{plan.words, kSlabDepth, kStripColumns * kSlabDepth / plan.layout.codes_per_word()}};
  for (const Term term : {plan.b.scale, plan.b.zero}) {
    if (const Term read = table_of(term)) tables.push_back({read, plan.span, kStripColumns});
  }
  return tables;
}

int64_t CodeRing::stage_bytes(const CodesPlan& plan) {
  const CodesConfig& config = plan.config;
  int64_t bytes = config.tile_m * config.tile_k() * size_of(plan.a.dtype) + row_scale_count(plan) * size_of(DType::F32);
  for (const Table& table : tables_of(plan))
    bytes += places_in_stage(config, table.depth) * table.size * size_of(table.read.dtype()) + kBankBytes;
  return bytes;
}

CodeRing::CodeRing(Frame& frame, const CodesPlan& plan, const Start& start, Term thread)
    : InFrame{frame},
      plan_(plan),
      start_(start),
      thread_(thread),
      activations_{builder_.allocate(plan.a.dtype, plan.stages * config_.tile_m * config_.tile_k(), kBankBytes),
                   config_.tile_m, config_.tile_k(), swizzle_for_runs(plan.a.dtype)},
      tables_(tables_of(plan)) {
  for (Table& table : tables_) {
    const int64_t size = plan.stages * places_in_stage(config_, table.depth) * table.size;
    table.array = builder_.allocate(table.read.dtype(), size, kBankBytes);
  }
  if (plan.a_scale) row_scales_ = builder_.allocate(DType::F32, plan.stages * row_scale_count(plan), kChunkBytes);
}

void CodeRing::fetch(Term first_k, Term stage) {
  for (const Table& table : tables_) fetch_table(table, first_k, stage);
  fetch_activations(first_k, stage);
  if (plan_.a_scale) fetch_row_scales(first_k, stage);
}

void CodeRing::finish() {
  for (const auto& store : stores_) store();
  stores_.clear();
}

void CodeRing::fetch_activations(Term first_k, Term stage) {
  const int64_t chunks = config_.tile_m * config_.tile_k() * size_of(plan_.a.dtype) / kChunkBytes;
  const int64_t threads = std::min(chunks, config_.threads());
  frame_.when_below(thread_, threads, [&](Term thread) {
    TileLoader loader(frame_, plan_.a, activations_, {start_.batch, start_.m, thread, threads});
    loader.fetch(first_k, stage);
    loader.finish();
  });
}

void CodeRing::fetch_table(const Table& table, Term first_k, Term stage) {
  const ContractionKernel& form = *plan_.result.form;
  const int64_t width = kChunkBytes / size_of(table.read.dtype());
  const Dims shape = {config_.tile_n / kStripColumns, config_.tile_k() / table.depth, table.size / width};
  const int64_t chunks = element_count(shape).fixed(), threads = std::min(chunks, config_.threads());
  frame_.when_below(thread_, threads, [&](Term thread) {
    for (int64_t first = 0; first < chunks; first += threads) {
      const Terms chunk = unflatten(thread + first, shape);
      const Term n = start_.n + chunk[0] * kStripColumns, k = first_k + chunk[1] * table.depth;
      const Term inside = lt(n, form.n) & lt(k, form.k);
      const Term from = Point{{start_.batch, Term(), n, k}}(table.read.operand(0)) + chunk[2] * width;
      const Term to = offset_in(table, chunk[0], chunk[1], stage) + chunk[2] * width;
      builder_.run(Intrinsic::CopyAsync,
                   {lowering_.address(table.array, to),
                    lowering_.address(lowering_.input(table.read.id()), from, inside), lowering_.value(inside)});
    }
  });
}

// These lie along k, in rows of any length, so they can't be copied in chunks.
void CodeRing::fetch_row_scales(Term first_k, Term stage) {
  const ContractionKernel& form = *plan_.result.form;
  const int64_t count = row_scale_count(plan_);
  for (int64_t first = 0; first < count; first += config_.threads()) {
    const Term item = thread_ + first, exists = lt(item, count);
    const Term m = start_.m + floor_mod(item, config_.tile_m),
               k = first_k + floor_div(item, config_.tile_m) * plan_.span;
    const Term inside = exists & lt(m, form.m) & lt(k, form.k);
    const Expr scale = lowering_.value(Point{{start_.batch, m, Term(), k}}(plan_.a_scale), inside);
    const Expr value = builder_.let(select(lowering_.value(inside), scale, f32(0)));
    stores_.emplace_back([=, this] { lowering_.write(row_scales_, stage * count + item, value, exists); });
  }
}

Term CodeRing::offset_in(const Table& table, Term strip, Term place, Term stage) const {
  return (stage * places_in_stage(config_, table.depth) + strip * (config_.tile_k() / table.depth) + place) *
         table.size;
}

Expr CodeRing::activations(Term row, Term k, Term stage) const {
  const Term offset = activations_.offset(row, k + lowering_.lane(kRunDepth), stage);
  return builder_.let(lowering_.load(activations_.array, offset), "a");
}

Expr CodeRing::words(Term strip, Term slab, Term word, int count, Term stage) const {
  const Table& codes = tables_.front();
  const Term offset = offset_in(codes, strip, slab, stage) + word + lowering_.lane(count);
  return builder_.let(lowering_.load(codes.array, offset), "words");
}

Expr CodeRing::by_column(Term term, Term strip, Term quad, Term k, Term stage) const {
  if (!table_of(term)) return constant(term.value(), 2);
  const Table& table = *std::ranges::find(tables_, table_of(term), &Table::read);
  const Term offset = offset_in(table, strip, floor_div(k, plan_.span), stage) + quad * 2 + lowering_.lane(2);
  return builder_.let(cast(lowering_.load(table.array, offset), term.dtype()));
}

Expr CodeRing::scales(Term strip, Term quad, Term k, Term stage) const {
  return by_column(plan_.b.scale, strip, quad, k, stage);
}

Expr CodeRing::zeros(Term strip, Term quad, Term k, Term stage) const {
  return by_column(plan_.b.zero, strip, quad, k, stage);
}

Expr CodeRing::row_scales(Term row, Term k, Term stage) const {
  const Term offset = stage * row_scale_count(plan_) + floor_div(k, plan_.span) * config_.tile_m + row;
  return builder_.let(lowering_.load(row_scales_, offset + lowering_.lane(2)));
}

}  // namespace heddle::gpu
