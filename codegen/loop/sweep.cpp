#include "codegen/loop/sweep.h"

#include <algorithm>
#include <bit>

#include "runtime/support/arithmetic.h"

namespace heddle::loop {
namespace {

// One line of each of the kernel's arrays.
struct Line {
  Lowering& lowering;
  const Sweep& sweep;
  Term outer, inner;

  Term offset(const Array& array, Term n) const {
    return (outer * (array.size / sweep.lines()) + n) * sweep.inner + inner;
  }
  Term at(const Array& array, Term n) const { return lowering.local(lowering.load(array, offset(array, n))); }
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
    const Array &result = lowering_.output(0), &positions = lowering_.input(1), &updates = lowering_.input(2);
    for_each_part(1, sweep_.length, [&](const Line& line, Term) {
      lowering_.loop(sweep_.length, [&](Term n) {
        const Term entry = floor_div(line.offset(updates, n), updates.size / positions.size);
        const Term position = lowering_.index(lowering_.load(positions, entry), result.size / sweep_.lines());
        const Term update = line.at(updates, n);
        line.set(position, sweep_.op ? combine(line.at(result, position), update) : update);
      });
    });
  }

  // An item makes one chunk of the merge of two runs. A binary search finds how much of each run comes before it.
  void merge() {
    const int64_t run = kernel_.run, made = std::min(2 * run, kernel_.keep), chunk = std::min(made, grain_);
    const Shape parts = {ceil_div(sweep_.length, 2 * run), ceil_div(made, chunk)};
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

  // An item keeps the first few of one run in order. Most keys are dismissed by one comparison with the last of those.
  void select_first() {
    const Array& keys = lowering_.input(0);
    const int64_t run = kernel_.run;
    for_each_part(ceil_div(sweep_.length, run), run, [&](const Line& line, Term part) {
      const Expr last = builder_.variable(lowering_.value(line.at(keys, part * run)), "last");
      builder_.loop(i64(0), lowering_.value(minimum(sweep_.length - part * run, run)), 1, [&](const Expr& step) {
        const Term n = lowering_.index(step, run), position = part * run + n;
        lowering_.when(lt(n, held()) | is_before(line.at(keys, position), lowering_.local(last)), [&] {
          const Run kept{part * held(), minimum(n, held() - 1)};
          insert(line, kept, position);
          builder_.assign(last, lowering_.value(line.at(keys, selected(line, kept.first + kept.count))));
        });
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

  void for_each_part(int64_t parts, int64_t steps, const std::function<void(const Line&, Term part)>& body) {
    const Shape items = {sweep_.outer, parts, sweep_.inner};
    for_each_item_(element_count(items), steps, [&](Term item) {
      const Terms place = unflatten(item, items);
      body({lowering_, sweep_, place[0], place[2]}, place[1]);
    });
  }

  Term combine(Term a, Term b) const { return heddle::apply(combiner(*sweep_.op), a, b); }

  int64_t held() const { return std::min(kernel_.run, kernel_.keep); }
  Run run_at(Term number) const {
    return {number * held(), minimum(maximum(sweep_.length - number * kernel_.run, 0), held())};
  }

  // Past the run's end it is some other position of the line.
  Term position(const Line& line, const Run& run, Term n) const {
    if (kernel_.run == 1) return minimum(maximum(run.first + n, 0), sweep_.length - 1);
    const Array& sorted = lowering_.input(1);
    const Term entry = minimum(maximum(run.first + n, 0), sorted.size / sweep_.lines() - 1);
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

  // Puts a position into a sorted run of the result, after its equals. The run grows by one.
  void insert(const Line& line, const Run& run, Term position) {
    const Term place = lowering_.index(
        bisect(0, run.count, [&](Term n) { return precedes(line, position, selected(line, run.first + n)); }), held());
    builder_.loop(i64(0), lowering_.value(run.count - place), 1, [&](const Expr& step) {
      const Term to = run.first + run.count - lowering_.index(step, held());
      line.set(to, selected(line, to - 1));
    });
    line.set(run.first + place, position);
  }

  // A variable that holds the first number of [begin, end) to pass the test, or `end`. All later ones pass too.
  Expr bisect(Term begin, Term end, const std::function<Term(Term)>& passes) {
    Expr low = builder_.variable(lowering_.value(begin), "low");
    if (end.as_int() == 0) return low;
    const Expr high = builder_.variable(lowering_.value(end), "high");
    lowering_.loop(std::bit_width(static_cast<uint64_t>(held())), [&](Term) {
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
