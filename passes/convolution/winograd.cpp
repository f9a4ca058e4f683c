#include "passes/convolution/winograd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"
#include "passes/common/statements.h"
#include "passes/convolution/convolution.h"
#include "passes/inlining/substitution.h"
#include "passes/rewrite/builtin_rules.h"

namespace heddle {
namespace {

constexpr int kTaps = 3;

Term dot(const std::vector<double>& coefficients, const Terms& items, size_t first = 0, size_t step = 1) {
  Term sum;
  for (size_t i = coefficients.size(); i-- > 0;) {
    const Term item = items[first + i * step];
    const double scale = coefficients[i];
    sum = !sum ? item * constant_like(item, scale) : scale == -1 ? sum - item : sum + item * constant_like(item, scale);
  }
  return sum;
}

// The three transforms along one axis. The points are 0, then +p and -p for each p of `pairs`, then infinity. A pair
// shares its even and its odd part.
struct Transforms {
  std::vector<double> pairs;

  int64_t tile() const { return 2 * std::ssize(pairs); }
  int64_t points() const { return tile() + kTaps - 1; }
  // Whether each result is made only from the pixels of its own window. In a larger tile the others merely cancel.
  bool keeps_to_windows() const { return tile() == 2; }

  // The product of x^2 - p^2 over the pairs but one, by rising powers of x^2.
  std::vector<double> vanishing(double skipped) const {
    std::vector<double> product = {1};
    for (const double p : pairs) {
      if (p == skipped) continue;
      product.insert(product.begin(), 0);
      for (size_t i = 0; i + 1 < product.size(); ++i) product[i] -= p * p * product[i + 1];
    }
    return product;
  }

  Terms data(const Terms& window) const {
    Terms values = {dot(vanishing(0), window, 0, 2)};
    for (const double p : pairs) {
      const Term even = dot(vanishing(p), window, 2, 2), odd = dot({p}, {dot(vanishing(p), window, 1, 2)});
      values.insert(values.end(), {even + odd, even - odd});
    }
    values.push_back(dot(vanishing(0), window, 1, 2));
    return values;
  }

  Terms filter(const Terms& taps) const {
    Terms values = {dot({1 / vanishing(0)[0]}, taps)};
    for (const double p : pairs) {
      double norm = 2 * p * p;
      for (const double q : pairs) norm *= q == p ? 1 : p * p - q * q;
      const Term even = dot({1 / norm, p * p / norm}, taps, 0, 2), odd = dot({p / norm}, taps, 1);
      values.insert(values.end(), {even + odd, even - odd});
    }
    values.push_back(taps.back());
    return values;
  }

  Terms result(const Terms& products) const {
    Terms values;
    std::vector<double> powers(pairs.size(), 1);
    for (int place = 0; place < tile(); ++place) {
      Terms parts;
      for (size_t i = 1; i + 1 < products.size(); i += 2) {
        parts.push_back(place % 2 == 0 ? products[i] + products[i + 1] : products[i] - products[i + 1]);
      }
      values.push_back(dot(powers, parts));
      std::ranges::transform(powers, pairs, powers.begin(), std::multiplies());
    }
    values.front() = values.front() + products.front();
    values.back() = values.back() + products.back();
    return values;
  }
};

// Points on both sides of 1, and near it, lose the fewest digits. The powers of these are exact.
const Transforms kTransforms[] = {{{1}}, {{0.625, 1.5}}};

// Applies a transform of `count` items along each axis, and gives the value that `choices` name. A schedule that
// unrolls the choices finds the values along the later axes shared.
Term transformed(const Transforms& transforms, Terms (Transforms::*along)(const Terms&) const, int64_t count,
                 const Terms& choices, const std::function<Term(const Terms&)>& item, Terms at = {}) {
  if (at.size() == choices.size()) return item(at);
  const Term choice = choices[at.size()];
  Terms items;
  at.emplace_back();
  for (int64_t i = 0; i < count; ++i) {
    at.back() = i;
    items.push_back(transformed(transforms, along, count, choices, item, at));
  }
  const Terms values = (transforms.*along)(items);
  Term chosen = values.back();
  for (int i = static_cast<int>(values.size()) - 2; i >= 0; --i) chosen = select(eq(choice, i), values[i], chosen);
  return chosen;
}

// An axis of the image whose subscript is place + tap + start, or the same with the taps in reverse.
struct Slide {
  int axis, place, tap;
  Dim start;
  bool is_reversed;
};

struct Candidate {
  Convolution convolution;
  std::vector<Slide> slides;
  Dims extents;         // Of the statement's indices, reduced ones included.
  int filter, channel;  // Their extents are fixed.

  // The result's shape, counted in tiles.
  Dims tiles(int64_t side) const {
    Dims shape(extents.begin(), extents.begin() + filter + 1);
    for (const Slide& slide : slides) shape[slide.place] = ceil_div(shape[slide.place], side);
    return shape;
  }

  // The weight of a filter and a channel at one place of the window.
  Term weight(Term of_filter, Term of_channel, const Terms& at) const {
    Terms own(extents.size());
    own[filter] = of_filter;
    own[channel] = of_channel;
    for (size_t dim = 0; const Slide& slide : slides) {
      own[slide.tap] = slide.is_reversed ? kTaps - 1 - at[dim] : at[dim];
      ++dim;
    }
    return substitute(convolution.weight, own);
  }
};

std::optional<Slide> as_slide(const Candidate& candidate, int axis) {
  const Term subscript = candidate.convolution.subscripts[axis];
  const IndexSet used = indices_in(subscript);
  const int place = std::countr_zero(used), tap = std::bit_width(used) - 1;
  if (std::popcount(used) != 2 || (only(place) & candidate.convolution.places) == 0) return std::nullopt;
  const Dim step = stride_along(subscript, tap).value_or(0);
  if (stride_along(subscript, place) != 1 || (step != 1 && step != -1) || candidate.extents[tap] != kTaps)
    return std::nullopt;
  return Slide{axis, place, tap, fixed_part(subscript) - (step == -1 ? kTaps - 1 : 0), step == -1};
}

std::optional<Candidate> as_candidate(const Graph& graph, const Node& node) {
  const auto convolution = as_convolution(graph, node);
  if (!convolution || convolution->image->dtype() != DType::F32 || !convolution->is_zero_padded()) return std::nullopt;
  const int rank = node.outputs[0]->rank(), dims = std::popcount(convolution->taps);
  Candidate found{*convolution, {}, domain_of(node), rank - 1};
  const Dims& reduced = node.as<Statement>()->reduced;
  found.channel = static_cast<int>(found.extents.size()) - 1;
  if (convolution->filters != only(found.filter) || convolution->groups != 0) return std::nullopt;
  if (!found.extents[found.filter].is_fixed() || !found.extents[found.channel].is_fixed()) return std::nullopt;
  if (dims > 2 || rank + dims > kMaxRank || std::ssize(reduced) != dims + 1) return std::nullopt;
  if ((convolution->taps & only(found.channel)) != 0 || std::popcount(convolution->places) != dims) return std::nullopt;

  for (int axis = 0; axis < convolution->image->rank(); ++axis) {
    if ((indices_in(convolution->subscripts[axis]) & (convolution->places | convolution->taps)) == 0) continue;
    const auto slide = as_slide(found, axis);
    if (!slide) return std::nullopt;
    found.slides.push_back(*slide);
  }
  return std::ssize(found.slides) == dims ? std::optional(found) : std::nullopt;
}

// The cycles that the transforms take, as a share of the plain sum's, where `point` gives each dim's value.
double relative_cost(const Candidate& candidate, const Transforms& transforms, const Advice& advice, bool is_prepared,
                     int64_t (Dim::*point)() const) {
  // In cycles: making an element and passing it through memory; fetching a weight; starting the three kernels.
  constexpr double kTransform = 1, kFetch = 0.75, kLaunches = 20000;
  const auto channels = static_cast<double>(candidate.extents[candidate.channel].fixed());
  const auto filters = static_cast<double>(candidate.extents[candidate.filter].fixed());
  const auto tiles = [&](int64_t side) {
    double count = 1;
    for (const Dim dim : candidate.tiles(side)) count *= static_cast<double>(std::max<int64_t>((dim.*point)(), 1));
    return count / filters;
  };
  const auto spread = [&](int64_t side) { return std::pow(side, candidate.slides.size()); };
  const auto multiplying = [&](int64_t side) {
    return channels * filters * (tiles(side) / *advice.products_per_cycle + kFetch);
  };
  const double made = tiles(transforms.tile()) * (channels + filters) + (is_prepared ? 0 : channels * filters);
  const double cycles = kLaunches + spread(transforms.points()) * (multiplying(transforms.tile()) + kTransform * made);
  return cycles / (spread(kTaps) * multiplying(1));
}

// The transforms that take the fewest cycles, if that is clearly fewer than the plain sum takes. One choice serves all
// sizes, so it goes by a geometric mean, in which the usual sizes weigh as much as the two ends of the range.
const Transforms* choose(const Graph& graph, const Candidate& candidate, const Advice& advice, Precision precision) {
  constexpr double kLeastGain = 1.15;
  const bool is_prepared = graph.source_of(as_read(candidate.convolution.weight))->is_const;
  const Transforms* best = nullptr;
  double least = 1 / kLeastGain;
  for (const Transforms& transforms : kTransforms) {
    if (precision == Precision::F32 && !transforms.keeps_to_windows()) continue;
    const auto cost_at = [&](auto point) { return relative_cost(candidate, transforms, advice, is_prepared, point); };
    const double cost = std::sqrt(cost_at(&Dim::usual) * std::sqrt(cost_at(&Dim::low) * cost_at(&Dim::high)));
    if (cost >= least) continue;
    best = &transforms;
    least = cost;
  }
  return best;
}

// Replaces the reads of single elements by what constants and maps say of them, until `reads_left` runs out.
Term looked_up(const Graph& graph, Term term, int& reads_left) {
  return transform_reads(term, [&](Term element) {
    const Value* value = graph.source_of(element);
    const Terms subscripts = subscripts_of(element);
    const std::optional<int64_t> offset = flatten(subscripts, value->shape()).as_int();
    if (!offset || *offset < 0 || *offset >= value->type.size().low() || --reads_left < 0) return element;
    if (const Tensor* tensor = constant_of(value)) return Term(tensor->at(*offset));
    if (!as_map(value->producer)) return element;
    return looked_up(graph, substitute(body_of(*value->producer), subscripts), reads_left);
  });
}

// Whether some tap may be zero for every filter and channel, as in a masked convolution. The pixel under such a tap
// must not reach the result, but in a tile it only cancels up to rounding. So each tap must show a weight that is known
// and is not zero, which an input or a variable never does. A sample decides, since the plain sum is never wrong.
// Ordinary weights show a nonzero in the sample's first element.
bool may_have_masked_tap(const Graph& graph, const Candidate& candidate) {
  // The stride is a prime, so that the sample is spread over both filters and channels.
  constexpr int64_t kSamples = 256, kStride = 2654435761;
  constexpr int kMostReads = 64;
  const int64_t channels = candidate.extents[candidate.channel].fixed();
  const int64_t pairs = channels * candidate.extents[candidate.filter].fixed();
  const auto is_masked = [&](const Terms& at) {
    for (int64_t sample = 0; sample < std::min(kSamples, pairs); ++sample) {
      const int64_t pair = sample * kStride % pairs;
      int reads_left = kMostReads;
      const Term weight = looked_up(graph, candidate.weight(pair / channels, pair % channels, at), reads_left);
      if (weight.kind() == TermKind::Constant && weight.value().as_float() != 0) return false;
    }
    return true;
  };
  const Dims window(candidate.slides.size(), kTaps);
  for (int64_t tap = 0; tap < element_count(window).fixed(); ++tap) {
    if (is_masked(unflatten(tap, window))) return true;
  }
  return false;
}

class Rewriter {
 public:
  Rewriter(Builder& builder, const Candidate& candidate, const Transforms& transforms)
      : builder_(builder), candidate_(candidate), transforms_(transforms) {}

  Value* build(const ValueType& type) {
    const Value *data = transform_data(), *filters = transform_filters();
    ValueType products{DType::F32, at_points(candidate_.tiles(transforms_.tile()))};
    for (size_t dim = 0; const Slide& slide : candidate_.slides) products.shape[dim++] = needed_points(slide);
    return interpolate(type, builder_.reduce(products, ReduceOp::Sum, {channels_}, [&](Terms i, const Terms& k) {
      Terms weight = points_of(i);
      weight.insert(weight.end(), {k[0], std::exchange(i.back(), k[0])});
      return read(data, i) * read(filters, weight);
    }));
  }

 private:
  Dims at_points(Dims shape) const {
    shape.insert(shape.begin(), dims_, transforms_.points());
    return shape;
  }
  // Only a tile's last result uses the last point. So where a ranged image turns out shorter than one tile, that
  // point's weights are not fetched.
  Dim needed_points(const Slide& slide) const {
    const Dim extent = candidate_.extents[slide.place];
    if (extent.is_fixed() || extent.low() >= transforms_.tile()) return transforms_.points();
    return transforms_.points() - 1 + minimum(floor_div(extent, transforms_.tile()), 1);
  }
  Terms points_of(const Terms& i) const { return {i.begin(), i.begin() + dims_}; }

  Value* stage(const ValueType& type, Term body) { return builder_.statement(type, {.body = body, .is_staged = true}); }

  Value* transform_data() {
    Dims shape = at_points(candidate_.tiles(transforms_.tile()));
    shape.back() = channels_;
    const Terms i = indices(shape);
    Terms own(i.begin() + dims_, i.end());
    own.resize(candidate_.extents.size(), i.back());
    const auto pixel = [&](const Terms& at) {
      Terms subscripts = candidate_.convolution.subscripts;
      for (Term& subscript : subscripts) subscript = substitute(subscript, own);
      for (size_t dim = 0; const Slide& slide : candidate_.slides) {
        subscripts[slide.axis] = own[slide.place] * transforms_.tile() + at[dim++] + slide.start;
      }
      return read_padded(candidate_.convolution.image, subscripts);
    };
    return stage({DType::F32, shape},
                 transformed(transforms_, &Transforms::data, transforms_.points(), points_of(i), pixel));
  }

  Value* transform_filters() {
    const Dims shape = at_points({channels_, candidate_.extents[candidate_.filter]});
    const Terms i = indices(shape);
    const auto weight = [&](const Terms& at) { return candidate_.weight(i.back(), i[dims_], at); };
    return stage({DType::F32, shape}, transformed(transforms_, &Transforms::filter, kTaps, points_of(i), weight));
  }

  Value* interpolate(const ValueType& type, const Value* products) {
    Terms tile = indices(type.shape), places;
    for (const Slide& slide : candidate_.slides) {
      places.push_back(floor_mod(tile[slide.place], transforms_.tile()));
      tile[slide.place] = floor_div(tile[slide.place], transforms_.tile());
    }
    const auto product = [&](Terms at) {
      at.insert(at.end(), tile.begin(), tile.end());
      return read(products, at);
    };
    const Term result = transformed(transforms_, &Transforms::result, transforms_.points(), places, product);
    return stage(type, transforms_.keeps_to_windows() ? with_fallback(type, result) : result);
  }

  // The transforms add and subtract pixels, so they turn an infinity into NaN, and may overflow where the plain sum
  // doesn't. Either way the result is not finite, and the plain sum then takes its place.
  Term with_fallback(const ValueType& type, Term result) {
    const Convolution& convolution = candidate_.convolution;
    const Term fails = is_nan(result - result);
    const Term product = read_padded(convolution.image, convolution.subscripts) * unprepared(convolution.weight);
    const Value* plain = builder_.statement(type, {select(fails, product, identity(ReduceOp::Sum, product.dtype())),
                                                   ReduceOp::Sum, from(candidate_.extents, type.rank())});
    return select(fails, read(plain, indices(type.shape)), result);
  }

  // A weight in terms of the constants that it is made from, so that no second copy of it has to be kept.
  Term unprepared(Term weight) const {
    constexpr int kLongestChain = 8;
    const Graph& graph = builder_.graph();
    const int64_t size = graph.source_of(as_read(weight))->type.size().high();
    for (int step = 0; step < kLongestChain; ++step) {
      weight = inline_reads(graph, weight,
                            [&](const Value* value) { return value->is_const && value->type.size().high() >= size; });
    }
    return weight;
  }

  Builder& builder_;
  const Candidate& candidate_;
  const Transforms& transforms_;
  int64_t dims_ = std::ssize(candidate_.slides);
  Dim channels_ = candidate_.extents[candidate_.channel];
};

}  // namespace

void apply_winograd(Graph& graph, const Advice& advice, const PrecisionOf& precision_of, const Scopes& scopes) {
  for (Node* node : graph.nodes()) {
    const auto candidate = as_candidate(graph, *node);
    if (!candidate) continue;
    const Precision precision = precision_of(node->origin);
    const Transforms* transforms = choose(graph, *candidate, advice, precision);
    if (!transforms || scopes.resolve(node->origin.scope).excludes(kWinogradRule)) continue;
    if (precision == Precision::F32 && may_have_masked_tap(graph, *candidate)) continue;
    Builder builder(graph, node->origin);
    replace_node(graph, node, Rewriter(builder, *candidate, *transforms).build(node->outputs[0]->type));
  }
}

}  // namespace heddle
