#include "codegen/cpu/nest.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "codegen/cpu/division.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
#include "runtime/support/error.h"

namespace heddle::cpu {

using loop::Expr;

namespace {

bool is_at_most(Dim a, Dim b) {
  return a.high() <= b.low() || (!(a.is_fixed() && b.is_fixed()) && is_certain(le(a, b)));
}

}  // namespace

Dim Block::count() const { return is_at_most(extent, size) ? 1 : ceil_div(extent, size); }

Block cut(Dim extent, Dim limit, Dim multiple) {
  const Dim units = ceil_div(extent, multiple), most = maximum(1, floor_div(limit, multiple));
  if (is_at_most(units, most)) return {extent, units * multiple};
  return {extent, ceil_div(units, ceil_div(units, most)).narrowed({1, most.high()}) * multiple};
}

int64_t known_factor(Dim dim) {
  const Term term = dim;
  return known_divisor(term.kind() == TermKind::Size && !term.operands().empty() ? term.operand(0) : term);
}

Dim Sheet::height() const { return element_count(with(shape, axis, 1)); }

Terms Sheet::indices(Term down, Term across) const { return with(unflatten(down, with(shape, axis, 1)), axis, across); }

Patch cut(const Sheet& sheet, Dim limit, int64_t multiple) {
  const Block across = cut(sheet.width(), round_up(limit, multiple), multiple);
  return {cut(sheet.height(), ceil_div(limit, minimum(across.size, across.extent))), across};
}

Nest::Nest(const Kernel& kernel, const Target& target)
    : target(target), works_in_place(!kernel.in_place.empty()), lowering(builder, kernel, target) {
  lowering.own_arithmetic = std::bind_front(divide_by_reciprocal, std::ref(builder));
}

void Nest::tasks(const Dims& grid, const std::function<void(const Terms&)>& body) {
  const Dim count = element_count(grid);
  builder.grid()[0] = count;
  builder.loop(loop::call(loop::Intrinsic::TaskBegin), loop::call(loop::Intrinsic::TaskEnd), 1,
               [&](const Expr& task) { body(unflatten(lowering.index(task, count), grid)); });
}

void Nest::task_elements(const Block& task, const std::function<void(Term)>& body) {
  tasks({task.count()}, [&](const Terms& numbers) { elements(task.at(numbers[0]), body); });
}

void Nest::task_rows(const Patch& task, const std::function<void(Term, const Block&)>& body) {
  tasks(task.counts(), [&](const Terms& numbers) {
    elements(task.down.at(numbers[0]), [&](Term down) { body(down, task.across.at(numbers[1])); });
  });
}

void Nest::grid(const Dims& grid, const std::function<void(const Terms&)>& body) {
  elements({element_count(grid)}, [&](Term point) { body(unflatten(point, grid)); });
}

// Over [begin, end), which lies within [0, extent).
void Nest::loop(Term begin, Term end, Dim extent, const std::function<void(Term)>& body) {
  if ((end - begin).as_int() == 1) return body(begin);
  builder.loop(lowering.value(begin), lowering.value(end), 1, [&](const Expr& i) { body(lowering.index(i, extent)); });
}

void Nest::blocks(const Block& block, Dim step, const std::function<void(const Block&)>& body) {
  if (step == block.size) return body(block);
  HEDDLE_ASSERT(!block.size.is_fixed() || !step.is_fixed() || is_multiple(block.size, step) || block.count() == 1);
  const Dim each = Block{block.size, step}.count(), total = Block{block.extent, step}.count();
  const Term begin = block.number * each;
  const Term end = is_multiple(total, each) ? begin + each : minimum(begin + each, total);
  loop(begin, end, total, [&](Term number) { body({block.extent, step, number}); });
}

void Nest::elements(const Block& block, const std::function<void(Term)>& body) {
  blocks(block, 1, [&](const Block& element) { body(element.number); });
}

void Nest::whole_steps(const Block& block, int64_t step, const std::function<void(Term)>& body) {
  const Dim whole = floor_div(block.extent, step);
  if (whole.high() == 0) return;
  if (!block.extent.is_fixed() || !block.size.is_fixed()) {
    const Dim each = block.count() == 1 ? whole : floor_div(block.size, step);
    const Term begin = block.number * each;
    return loop(begin, minimum(begin + each, whole), whole, [&](Term number) { body(number * step); });
  }
  const Block even{whole * step, minimum(block.size, whole * step)};
  const auto step_through = [&](Term number) {
    blocks(even.at(number), step, [&](const Block& part) { body(part.first()); });
  };
  if (even.count() == block.count()) return step_through(block.number);
  // The last block holds the ragged end alone.
  lowering.when(lt(block.number, even.count()),
                [&] { step_through(lowering.index(lowering.value(block.number), even.count())); });
}

void Nest::steps(const Block& block, int64_t step, const std::function<void(Term, int)>& body) {
  whole_steps(block, step, [&](Term first) { body(first, static_cast<int>(step)); });
  const int64_t unit = std::gcd(known_factor(block.extent), step);
  const Dim rest = floor_mod(block.extent, step);
  if (unit == step || rest == 0) return;
  lowering.when(block.is_last(), [&] {
    if (rest.is_fixed()) return body(block.extent - rest, static_cast<int>(rest.fixed()));
    // The rest is a number of units, and each binary digit of that number is a step.
    for (int64_t count = unit * std::bit_floor<uint64_t>(rest.high() / unit); count >= unit; count /= 2) {
      const Dim left = floor_mod(rest, 2 * count);
      lowering.when(ge(left, count), [&] {
        body(lowering.index(lowering.value(block.extent - left), block.extent - count + 1), static_cast<int>(count));
      });
    }
  });
}

void Nest::covering_steps(const Block& block, int step, const std::function<void(Term, int, int)>& body) {
  const Dim rest = floor_mod(block.extent, step);
  if (rest.is_fixed() || known_factor(block.extent) % step == 0)
    return steps(block, step, [&](Term first, int count) { body(first, count, count); });
  whole_steps(block, step, [&](Term first) { body(first, step, step); });
  constexpr int kMostCopies = 3;
  const int most = static_cast<int>(rest.high()), unit = static_cast<int>(ceil_div(most, kMostCopies));
  lowering.when(block.is_last(), [&] {
    for (int sure = 1; sure <= most; sure += unit) {
      const int count = std::min(sure + unit - 1, most);
      lowering.when(ge(rest, sure) & le(rest, count), [&] {
        body(lowering.index(lowering.value(block.extent - rest), block.extent - sure + 1), count, sure);
      });
    }
  });
}

void Nest::vectors(const Block& block, int lanes, const std::function<void(const Vector&)>& body,
                   std::optional<int> end_lanes) {
  if (block.extent.is_fixed())
    return steps(block, lanes, [&](Term first, int count) { body(vector_at(first, count)); });
  whole_steps(block, lanes, [&](Term first) { body(vector_at(first, lanes)); });
  const int64_t factor = known_factor(block.extent);
  if (factor % lanes == 0) return;
  const int narrow = std::min(lanes, end_lanes.value_or(std::max(kSquare, target.vector_bytes / size_of(DType::F32))));
  const Dim done = floor_div(block.extent, lanes) * (lanes / narrow), total = ceil_div(block.extent, narrow);
  lowering.when(block.is_last(), [&] {
    loop(done, total, total, [&](Term number) {
      Vector vector = vector_at(number * narrow, narrow);
      if (factor % narrow != 0) vector.guard = lt(vector.positions, block.extent);
      body(vector);
    });
  });
}

void Nest::recall(Term term, const loop::Array& array, Term offset) {
  // It may have turned out the same in every lane.
  lowering.bind(term, loop::slice(lowering.load(array, offset), 0, lowering.lanes_of(term)));
}

void Nest::prefetch(const Stream& from, Dim count) {
  lowering.when(from.is_wanted, [&] { prefetch_after(from, 0, count); });
}

// Each test of a ranged count doubles what is fetched. A loop would keep LLVM from tuning the one around it.
void Nest::prefetch_after(const Stream& from, int64_t done, Dim count) {
  const int64_t line = kCacheLine / size_of(from.array.dtype);
  const int64_t end = std::min(count.high(), round_up(std::max({count.low(), 2 * done, line}), line));
  for (int64_t i = done; i < end; i += line) {
    builder.run(loop::Intrinsic::Prefetch, {lowering.address(from.array, from.offset + i)});
  }
  if (end < count.high()) lowering.when(gt(count, end), [&] { prefetch_after(from, end, count); });
}

namespace {

// Swaps the two blocks off the diagonal, for blocks of each size in turn.
void transpose(loop::Builder& builder, loop::Exprs& rows) {
  for (int size = kSquare / 2; size > 0; size /= 2) {
    std::vector<int> upper, lower;
    for (int lane = 0; lane < kSquare; ++lane) {
      upper.push_back(lane & size ? kSquare + lane - size : lane);
      lower.push_back(upper.back() + size);
    }
    for (int row = 0; row < kSquare; ++row) {
      if (row & size) continue;
      const loop::Exprs pair = {rows[row], rows[row + size]};
      rows[row] = builder.let(loop::shuffle(pair, upper));
      rows[row + size] = builder.let(loop::shuffle(pair, lower));
    }
  }
}

// Where the square may stick out of the matrix, the extent of that axis is given. Spare rows are left out, and spare
// columns repeat the last.
void copy_square(Nest& nest, Term row, Term column, const Copying& copying, std::optional<Dim> rows = {},
                 std::optional<Dim> columns = {}) {
  const Term lane = nest.lowering.lane(kSquare);
  const auto exists = [&](Term some) { return rows ? lt(some, *rows) : Term(); };
  loop::Exprs square;
  for (int i = 0; i < kSquare; ++i) {
    const Term source = copying.source(row + lane, columns ? minimum(column + i, *columns - 1) : column + i);
    square.push_back(nest.vector(source, kSquare, exists(row + lane)));
  }
  transpose(nest.builder, square);
  for (int i = 0; i < kSquare; ++i) {
    nest.lowering.when(exists(row + i), [&] {
      nest.lowering.write(copying.destination, copying.offset(row + i, column + lane), square[i]);
    });
  }
}

// The ragged ends are squares too, which is quicker than gathering them and takes less code.
void transpose_ranged(Nest& nest, const Patch& patch, const Copying& copying) {
  const auto if_ragged = [](Dim extent) {
    return known_factor(extent) % kSquare != 0 ? std::optional(extent) : std::nullopt;
  };
  const std::optional<Dim> rows = if_ragged(patch.down.extent), columns = if_ragged(patch.across.extent);
  nest.blocks(patch.across, kSquare, [&](const Block& across) {
    nest.blocks(patch.down, kSquare, [&](const Block& down) {
      const Term row = down.first(), column = across.first();
      nest.builder.when(
          rows ? nest.lowering.value(le(row + kSquare, *rows)) : Expr(),
          [&] { copy_square(nest, row, column, copying, {}, columns); },
          [&] { copy_square(nest, row, column, copying, rows, columns); });
    });
  });
}

}  // namespace

void copy(Nest& nest, const Patch& patch, const Copying& copying) {
  const auto copy_vector = [&](Term row, const Vector& columns) {
    nest.lowering.write(copying.destination, copying.offset(row, columns.positions),
                        nest.vector(copying.source(row, columns.positions), columns.lanes, columns.guard),
                        columns.guard);
  };
  if (!copying.transpose) {
    return nest.elements(patch.down, [&](Term row) {
      nest.vectors(patch.across, copying.lanes, [&](const Vector& columns) { copy_vector(row, columns); });
    });
  }
  if (!patch.down.extent.is_fixed() || !patch.across.extent.is_fixed()) return transpose_ranged(nest, patch, copying);
  nest.steps(patch.across, kSquare, [&](Term column, int width) {
    nest.steps(patch.down, kSquare, [&](Term row, int height) {
      if (width == kSquare && height == kSquare) return copy_square(nest, row, column, copying);
      nest.elements({height}, [&](Term i) { copy_vector(row + i, nest.vector_at(column, width)); });
    });
  });
}

Build in_nest(const Job& job, std::function<std::string(Nest&)> emit) {
  return [job, emit = std::move(emit)] {
    Nest nest(job.kernel, job.target);
    const std::string sizes = emit(nest);
    loop::Function function = std::move(nest.builder).finish();
    function.config = sizes;
    return function;
  };
}

}  // namespace heddle::cpu
