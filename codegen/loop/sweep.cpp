#include "codegen/loop/sweep.h"

#include <bit>
#include <utility>

namespace heddle::loop {
namespace {

Dim length_of(const Array& array, const Sweep& sweep) { return floor_div(array.size, sweep.lines()); }

// The `inner` of a scatter's positions, which is 1 or the sweep's.
Dim inner_of_positions(const Lowering& lowering, const Sweep& sweep) {
  return floor_div(lowering.input(1).size, sweep.outer * sweep.length);
}

// One line of each of the kernel's arrays.
struct Line {
  Lowering& lowering;
  const Sweep& sweep;
  Term outer, inner;

  Term offset(const Array& array, Term n) const { return (outer * length_of(array, sweep) + n) * sweep.inner + inner; }
  Term at(const Array& array, Term n, Term guard = {}) const {
    return lowering.local(lowering.load(array, offset(array, n), guard));
  }
  void set(Term n, Term value) const {
    lowering.write(lowering.output(0), offset(lowering.output(0), n), lowering.value(value));
  }
};

class SweepBuilder {
 public:
  SweepBuilder(Builder& builder, Lowering& lowering, const SweepKernel& kernel, int64_t grain,
               const ForEachItem& for_each_item)
      : builder_(builder),
        lowering_(lowering),
        kernel_(kernel),
        sweep_(kernel.sweep),
        grain_(grain),
        for_each_item_(for_each_item) {}

  void scan() {
    for_each_part(1, sweep_.length, [&](const Line& line, Term) {
      const Term first = line.at(lowering_.input(0), 0);
      const Expr total = builder_.variable(lowering_.value(first));
      line.set(0, first);
      lowering_.loop(sweep_.length - 1, [&](Term n) {
        const Term x = line.at(lowering_.input(0), n + 1), next = combine(lowering_.local(total), x);
        builder_.assign(total, lowering_.value(next));
        line.set(n + 1, next);
      });
    });
  }

  // The result starts as the data, so only the updated elements are touched.
  void scatter() {
    for_each_part(1, sweep_.length, [&](const Line& line, Term) {
      lowering_.loop(sweep_.length, [&](Term n) { scatter_update(lowering_, sweep_, line.outer, n, line.inner); });
    });
  }

  // An item makes one chunk of the merge of two runs. A binary search finds how much of each run comes before it.
  void merge() {
    const int64_t run = kernel_.run;
    const Dim made = minimum(kernel_.keep, 2 * run), chunk = minimum(made, grain_);
    const Dims parts = {ceil_div(sweep_.length, 2 * run), ceil_div(made, chunk)};
    for_each_part(element_count(parts), chunk, [&](const Line& line, Term part) {
      const Terms place = unflatten(part, parts);
      const Run left = run_at(2 * place[0]), right = run_at(2 * place[0] + 1);
      const Term start = place[1] * chunk, end = minimum(left.count + right.count, made);
      const Expr taken = search(line, left, right, minimum(start, end));
      lowering_.loop(chunk, [&](Term step) {
        lowering_.when(lt(start + step, end), [&] {
          const Term i = lowering_.index(taken, held() + 1), j = start + step - i;
          const Term a = position(line, left, i), b = position(line, right, j);
          const Term takes_right = ge(i, left.count) | (lt(j, right.count) & precedes(line, b, a));
          line.set(place[0] * made + start + step, select(takes_right, b, a));
          builder_.assign(taken, lowering_.value(select(takes_right, i, i + 1)));
        });
      });
    });
  }

  // An item keeps the first few of one run in a heap, whose root is the last of them, and sorts the heap at the end.
  void select_first() {
    const int64_t run = kernel_.run;
    for_each_part(ceil_div(sweep_.length, run), minimum(sweep_.length, run), [&](const Line& line, Term part) {
      const Run keys{part * run, minimum(sweep_.length - part * run, run)};
      const Run heap{part * held(), minimum(keys.count, held())};
      repeat(heap.count, held(), [&](Term n) {
        const Term node = heap.count - 1 - n;
        sink(line, heap, node, keys.first + node);
      });
      offer(line, heap, {keys.first + heap.count, keys.count - heap.count});
      repeat(heap.count - 1, held(), [&](Term n) {
        const Run rest{heap.first, heap.count - 1 - n};
        const Term moved = selected(line, rest.first + rest.count);
        line.set(rest.first + rest.count, selected(line, rest.first));
        sink(line, rest, 0, moved);
      });
    });
  }

  void reinterpret() {
    const Array& result = lowering_.output(0);
    for_each_item_(result.size, 1, [&](Term n) {
      lowering_.write(result, n, bitcast(lowering_.load(lowering_.input(0), n), result.dtype));
    });
  }

 private:
  struct Run {
    Term first, count;
  };

  void for_each_part(Dim parts, Dim steps, const std::function<void(const Line&, Term part)>& body) {
    const Dims items = {sweep_.outer, parts, sweep_.inner};
    for_each_item_(element_count(items), steps, [&](Term item) {
      const Terms place = unflatten(item, items);
      body({lowering_, sweep_, place[0], place[2]}, place[1]);
    });
  }

  Term combine(Term a, Term b) const { return heddle::apply(combiner(*sweep_.op), a, b); }

  Dim held() const { return minimum(kernel_.keep, kernel_.run); }
  // The levels of a heap of that many, which are also the steps of a search among them.
  int levels() const { return std::bit_width(static_cast<uint64_t>(held().high())); }
  Run run_at(Term number) const {
    return {number * held(), minimum(maximum(sweep_.length - number * kernel_.run, 0), held())};
  }

  // Past the run's end it is some other position of the line.
  Term position(const Line& line, const Run& run, Term n) const {
    if (kernel_.run == 1) return minimum(maximum(run.first + n, 0), sweep_.length - 1);
    const Array& sorted = lowering_.input(1);
    const Term entry = minimum(maximum(run.first + n, 0), length_of(sorted, sweep_) - 1);
    return lowering_.index(lowering_.load(sorted, line.offset(sorted, entry)), sweep_.length);
  }

  Term is_before(Term low, Term high) const {
    if (sweep_.op == ReduceOp::Max) std::swap(low, high);
    return lt(low, high) | (is_nan(high) & ~is_nan(low));
  }
  Term precedes(const Line& line, Term first, Term second) const {
    const Term key = line.at(lowering_.input(0), first);
    return is_before(key, line.at(lowering_.input(0), second));
  }

  Term selected(const Line& line, Term n) const {
    const Array& result = lowering_.output(0);
    return lowering_.index(lowering_.load(result, line.offset(result, n)), sweep_.length);
  }

  // A loop over [0, count), where the count is at most `most`.
  void repeat(Term count, Dim most, const std::function<void(Term)>& body) {
    builder_.loop(i64(0), lowering_.value(count), 1, [&](const Expr& step) { body(lowering_.index(step, most)); });
  }

  // The order of the result: by key, and then by position.
  Term ranks_before(const Line& line, Term first, Term second) const {
    const Term a = line.at(lowering_.input(0), first), b = line.at(lowering_.input(0), second);
    return is_before(a, b) | (~is_before(b, a) & lt(first, second));
  }

  // Puts a position in the place of a heap's node, and moves it down until no child ranks after it. The steps select
  // rather than branch, since which way it goes can't be predicted.
  void sink(const Line& line, const Run& heap, Term node, Term position) {
    const Expr hole = builder_.variable(lowering_.value(node), "hole");
    lowering_.loop(levels() - 1, [&](Term) {
      const Term parent = lowering_.index(hole, held()), left = 2 * parent + 1;
      lowering_.when(lt(left, heap.count), [&] {
        const Term right = minimum(left + 1, heap.count - 1);
        const Term a = selected(line, heap.first + left), b = selected(line, heap.first + right);
        const Term takes_right = ranks_before(line, a, b), child = select(takes_right, b, a);
        line.set(heap.first + parent, child);
        const Term next = select(ranks_before(line, position, child), select(takes_right, right, left), parent);
        builder_.assign(hole, lowering_.value(next));
      });
    });
    line.set(heap.first + lowering_.index(hole, held()), position);
  }

  // Each key that comes before the heap's root replaces it. Few do, so a whole vector of keys is tried first.
  void offer(const Line& line, const Run& heap, const Run& keys) {
    constexpr int kLanes = 16;
    const int lanes = sweep_.inner == 1 && sweep_.length.high() >= kLanes ? kLanes : 1;
    const auto root = [&] { return lowering_.value(line.at(lowering_.input(0), selected(line, heap.first))); };
    const Expr last = builder_.variable(root(), "last");
    const auto enters = [&](Term n, Term guard = {}) {
      const Term key = line.at(lowering_.input(0), n, guard);
      return is_before(key, lowering_.local(last));
    };
    // The vector moves back to end with the line, and needs a mask only if the line may be shorter than it.
    const auto any_enters = [&](Term first) {
      const Term n = minimum(first, maximum(sweep_.length - lanes, 0)) + lowering_.lane(lanes);
      return enters(n, lanes > 1 && sweep_.length.low() < lanes ? lt(n, sweep_.length) : Term());
    };
    repeat(floor_div(keys.count + (lanes - 1), lanes), kernel_.run, [&](Term block) {
      const Term first = keys.first + block * lanes;
      lowering_.when(any_enters(first), [&] {
        repeat(minimum(keys.count - block * lanes, lanes), lanes, [&](Term n) {
          lowering_.when(enters(first + n), [&] {
            sink(line, heap, 0, first + n);
            builder_.assign(last, root());
          });
        });
      });
    });
  }

  // A variable that holds the first number of [begin, end) to pass the test, or `end`. All later ones pass too.
  Expr bisect(Term begin, Term end, const std::function<Term(Term)>& passes) {
    Expr low = builder_.variable(lowering_.value(begin), "low");
    if (end.as_int() == 0) return low;
    const Expr high = builder_.variable(lowering_.value(end), "high");
    lowering_.loop(levels(), [&](Term) {
      const Term from = lowering_.index(low, held() + 1), to = lowering_.index(high, held() + 1);
      lowering_.when(lt(from, to), [&] {
        const Term middle = floor_div(from + to, 2), is_past = passes(middle);
        builder_.assign(low, lowering_.value(select(is_past, from, middle + 1)));
        builder_.assign(high, lowering_.value(select(is_past, middle, to)));
      });
    });
    return low;
  }

  // A variable that holds how many of the merge's first `count` come from the left run.
  Expr search(const Line& line, const Run& left, const Run& right, Term count) {
    return bisect(maximum(count - right.count, 0), minimum(count, left.count), [&](Term taken) {
      const Term rival = position(line, right, count - 1 - taken);
      return precedes(line, rival, position(line, left, taken));
    });
  }

  Builder& builder_;
  Lowering& lowering_;
  const SweepKernel& kernel_;
  const Sweep& sweep_;
  int64_t grain_;
  const ForEachItem& for_each_item_;
};

}  // namespace

bool shares_positions(const Lowering& lowering, const Sweep& sweep) {
  return sweep.inner != 1 && inner_of_positions(lowering, sweep) == 1;
}

void scatter_update(Lowering& lowering, const Sweep& sweep, Term outer, Term n, Term inner) {
  const Array &result = lowering.output(0), &positions = lowering.input(1), &updates = lowering.input(2);
  const Line line{lowering, sweep, outer, inner};
  const Dim width = inner_of_positions(lowering, sweep);
  const Term column = width == 1 ? 0 : same(width, sweep.inner) ? inner : minimum(inner, width - 1);
  const Term entry = (outer * sweep.length + n) * width + column;
  const Term position = lowering.index(lowering.load(positions, entry), length_of(result, sweep));
  const Term update = line.at(updates, n);
  line.set(position, sweep.op ? heddle::apply(combiner(*sweep.op), line.at(result, position), update) : update);
}

void build_sweep(Builder& builder, Lowering& lowering, const SweepKernel& kernel, int64_t grain,
                 const ForEachItem& for_each_item) {
  SweepBuilder sweep(builder, lowering, kernel, grain, for_each_item);
  switch (kernel.sweep.kind) {
    case Sweep::Kind::Scan: return sweep.scan();
    case Sweep::Kind::Scatter: return sweep.scatter();
    case Sweep::Kind::Sort: return kernel.selects ? sweep.select_first() : sweep.merge();
    case Sweep::Kind::Reinterpret: return sweep.reinterpret();
  }
}

}  // namespace heddle::loop
