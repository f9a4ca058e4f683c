#include "passes/convolution/stage_windows.h"

#include <algorithm>
#include <bit>

#include "compiler/builder/builder.h"
#include "compiler/builder/idioms.h"
#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"
#include "passes/common/axes.h"
#include "passes/convolution/convolution.h"
#include "runtime/support/arithmetic.h"

namespace heddle {
namespace {

// How many times larger padding may make a tensor.
constexpr int64_t kMostGrowth = 3;

// Where an element lies, in the tensor that holds it once views are inlined.
Term stored_offset(const Graph& graph, const Value* value, Terms subscripts) {
  while (const Statement* statement = as_map(value->producer)) {
    if (statement->is_staged) break;
    const Term source = as_read(body_of(*value->producer));
    if (!source || source.dtype() != value->dtype()) break;
    subscripts = subscripts_of(substitute(source, subscripts));
    value = graph.source_of(source);
  }
  return flatten(subscripts, value->shape());
}

// The dtype for a copy that may be padded with zeros. A float that is only a power of two has none.
DType dtype_with_zero(DType dtype) {
  return facts_of(dtype).specials == DTypeFacts::kPowersOfTwo ? widened(dtype) : dtype;
}

// How many values lie from a subscript's least to its greatest.
Dim span_of(Term subscript) { return maximum(upper_bound(subscript) - lower_bound(subscript) + 1, 0); }

class Stager {
 public:
  Stager(Graph& graph, Node* node, const Convolution& convolution, const Advice& advice, Precision precision)
      : graph_(graph), node_(node), convolution_(convolution), advice_(advice), precision_(precision) {
    const IndexSet channels = indices_in(convolution.weight) & ~convolution.taps;
    const IndexSet summed = channels >> rank_ << rank_;
    channel_ = std::bit_width(summed != 0 && !convolution.is_depthwise() ? summed : channels) - 1;
    depth_ = extents_[channel_];
    extents_[channel_] = padded_depth();
  }

  void replace() {
    const Term pixel = stage_image(), weight = stage_weight();
    replace_statement(graph_, node_, {pixel * weight, ReduceOp::Sum, Dims(extents_.begin() + rank_, extents_.end())});
  }

 private:
  // The axis of the image that the channel alone subscripts, if nothing else in the image depends on the channel.
  std::optional<int> channel_axis() const {
    const Terms& subscripts = convolution_.subscripts;
    const auto uses_channel = [&](Term term) { return uses_index(term, channel_); };
    const int axis = static_cast<int>(std::ranges::find(subscripts, index(channel_, depth_)) - subscripts.begin());
    const bool is_plain = axis < std::ssize(subscripts) && same(convolution_.image->shape()[axis], depth_) &&
                          std::ranges::count_if(subscripts, uses_channel) == 1 && !uses_channel(convolution_.condition);
    return is_plain ? std::optional(axis) : std::nullopt;
  }

  // The channels rounded up to a GPU's vector loads, or to a dot product's bytes, unless that wastes too much.
  Dim padded_depth() const {
    if (channel_ < rank_ || !depth_.is_fixed() || !channel_axis()) return depth_;
    const bool narrows = is_half(dtype_of(precision_));
    const DType dtype = convolution_.image->dtype();
    const int64_t lanes = ceil_div(advice_.run_bytes, size_of(narrows && dtype == DType::F32 ? DType::F16 : dtype));
    // Integers become bytes once their zero points are gone, and bytes are cheap enough for twice the waste.
    const bool has_bytes = advice_.multiplies_bytes && is_integer(dtype) && size_of(dtype) <= 2;
    const int64_t padded =
        round_up(depth_.fixed(), has_bytes ? std::max(advice_.run_bytes, advice_.byte_steps) : lanes);
    return padded <= (has_bytes ? 2 : 1) * kMostGrowth * depth_.fixed() ? padded : depth_;
  }

  // On a CPU, whether the copy of the image should hold the zeros around it.
  bool takes_in_padding() const {
    if (!advice_.wants_padded_images || convolution_.is_depthwise() || convolution_.condition.as_int()) return false;
    double size = 1;
    for (const Term subscript : convolution_.subscripts) size *= static_cast<double>(span_of(subscript).usual());
    return size <= kMostGrowth * static_cast<double>(convolution_.image->type.size().usual()) &&
           convolution_.is_zero_padded();
  }

  bool is_contiguous() const {
    const Term offset = stored_offset(graph_, convolution_.image, convolution_.subscripts);
    return !uses_index(offset, channel_) || stride_along(offset, channel_) == 1;
  }

  Term stage_image() {
    const Value* image = convolution_.image;
    const bool pads = takes_in_padding();
    Terms subscripts = convolution_.subscripts;
    if (pads || extents_[channel_] != depth_ || !is_contiguous()) {
      Dims shape = image->shape(), starts(shape.size());
      for (size_t axis = 0; pads && axis < shape.size(); ++axis) {
        starts[axis] = lower_bound(subscripts[axis]);
        shape[axis] = span_of(subscripts[axis]);
        subscripts[axis] = subscripts[axis] - starts[axis];
      }
      if (const auto axis = channel_axis()) {
        shape[*axis] = extents_[channel_];
        subscripts[*axis] = index(channel_, extents_[channel_]);
      }
      const std::vector<int> order = order_with_last(image->rank(), convolution_.channels);
      Terms at(order.size());
      for (int id = 0; const int axis : order) at[axis] = index(id++, shape[axis]) + starts[axis];
      const DType dtype = advice_.widens_operands ? widened(image->dtype()) : dtype_with_zero(image->dtype());
      image = builder_.statement({dtype, pick(shape, order)}, {.body = read_padded(image, at), .is_staged = true});
      subscripts = pick(subscripts, order);
    }
    const Term pixel = cast(read(image, subscripts), convolution_.weight.dtype());
    return pads ? pixel : select(convolution_.condition, pixel, constant_like(pixel, 0));
  }

  Term stage_weight() {
    const Term weight = convolution_.weight, source = read_behind(weight);
    const IndexSet used = indices_in(weight);
    const bool has_filters_last =
        convolution_.is_depthwise() || (advice_.packs_integer_weights && is_integer(weight.dtype()));
    std::vector<int> order =
        order_with_last(static_cast<int>(extents_.size()), has_filters_last ? convolution_.filters : 0);
    std::erase_if(order, [&](int id) { return (used & only(id)) == 0; });
    const Dims shape = pick(extents_, order);
    const Terms subscripts = pick(indices(extents_), order);
    const Term offset = stored_offset(graph_, graph_.source_of(source), subscripts_of(source));
    if (offset == flatten(subscripts, shape)) return weight;

    Terms renamed(extents_.size());
    for (int id = 0; const int axis : order) renamed[axis] = index(id++, extents_[axis]);
    const Term body =
        zero_unless(lt(renamed[channel_], depth_), cast(substitute(source, renamed), widened(source.dtype())));
    const Value* staged =
        builder_.statement({dtype_with_zero(source.dtype()), shape}, {.body = body, .is_staged = true});
    return cast(read(staged, subscripts), weight.dtype());
  }

  Graph& graph_;
  Node* node_;
  Builder builder_{graph_, node_->origin};
  const Convolution& convolution_;
  const Advice& advice_;
  Precision precision_;
  int rank_ = node_->outputs[0]->rank();
  Dims extents_ = domain_of(*node_);  // Of the new statement's indices, reduced ones included.
  int channel_;                       // The index along which the image should be contiguous.
  Dim depth_;                         // Its extent before padding.
};

// With filters last, and any sum over channels inside that over taps.
bool is_channels_last(const Node& node, const Convolution& convolution) {
  const Value* result = node.outputs[0];
  return std::popcount(indices_in(convolution.weight)) <= kMaxRank && are_last(result->shape(), convolution.filters) &&
         are_last(node.as<Statement>()->reduced, ~convolution.taps >> result->rank());
}

}  // namespace

void stage_windows(Graph& graph, const Advice& advice, const PrecisionOf& precision_of) {
  for (Node* node : graph.nodes()) {
    const auto convolution = as_convolution(graph, *node);
    if (!convolution || !is_channels_last(*node, *convolution)) continue;
    Stager(graph, node, *convolution, advice, precision_of(node->origin)).replace();
  }
}

}  // namespace heddle
