#include "compiler/ops/control/loops.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "compiler/builder/conform.h"
#include "compiler/builder/errors.h"
#include "compiler/builder/idioms.h"
#include "compiler/builder/random.h"
#include "compiler/ops/control/region.h"
#include "compiler/ops/control/trip_count.h"
#include "compiler/ops/registry.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

constexpr int64_t kMaxUnrolledNodes = 200'000;
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
// Exporters write a `while` with the largest i32 or i64 as its limit, which is no limit to plan memory by.
constexpr int64_t kLeastEndless = std::numeric_limits<int32_t>::max();

bool always_holds(Value* condition, Builder& builder) {
  return !condition || (condition->is_const && builder.contents(condition).at(0).as_bool());
}

Value* as_scalar(Builder& builder, Value* value) {
  return value->rank() == 0 ? value : call_builtin(builder, "Squeeze", {value});
}

// Given that the body never ends the loop.
int64_t trip_count(Builder& builder, const LoopSpec& loop) {
  return with_prefix("its trip count decides a shape, so ", [&]() -> int64_t {
    if (loop.condition && !builder.contents(loop.condition).at(0).as_bool()) return 0;
    return loop.limit ? std::max<int64_t>(builder.contents(loop.limit).at(0).as_int(), 0) : kNoLimit;
  });
}

// The same, if it follows from constants and sizes.
std::optional<Dim> most_trips(Builder& builder, const LoopSpec& loop) {
  const Term starts = loop.condition ? builder.elements(loop.condition)[0] : always();
  if (starts.as_int() == 0) return 0;
  const Term limit = loop.limit ? maximum(builder.elements(loop.limit)[0], 0) : kNoLimit;
  return as_dim(select(starts, limit, 0));
}

IterationResult add_iteration(const LoopSpec& loop, const Iteration& iteration) {
  const ForkedSource source(iteration.builder, iteration.number);
  return loop.body(iteration);
}

// A loop as one Control node. Making this types the body, and leaves the graph around it as it was.
class RolledLoop {
 public:
  RolledLoop(Builder& builder, const LoopSpec& loop, Varying varying)
      : builder_(builder),
        loop_(loop),
        region_(builder, varying),
        iteration_{region_.builder(), [this](Value* outer) { return region_.capture(outer); },
                   region_.add_argument("iteration", {DType::I64})} {
    region_.add_argument("condition", {DType::Bool});
    for (const Value* value : loop.carried)
      iteration_.carried.push_back(region_.add_argument(value->name, value->type));
    result_ = add_iteration(loop, iteration_);
    if (!result_.change.empty()) throw VariesError(result_.change);
    is_counted_ = always_holds(result_.condition, region_.builder());
    if (is_counted_ && !loop.limit) fail_input("it never ends: it has no trip count, and its condition stays true");
    for (size_t i = 0; i < loop.carried.size(); ++i) keep_type(result_.carried[i], loop.carried[i]->type, varying);
    for (Value*& slice : result_.stacked) keep_shape(slice);
  }

  // Whether it runs a fixed number of times, and few enough to be written out.
  bool may_unroll() {
    const std::optional<Dim> trips = known_trips();
    const int64_t nodes = std::max(region_.builder().graph().node_limit(), 1);
    return trips && trips->is_fixed() && trips->fixed() <= kMaxUnrolledNodes / nodes;
  }

  Values add() {
    Control control{.kind = Control::Kind::Loop, .carried = static_cast<int>(loop_.carried.size()) + 1};
    std::vector<ValueType> types = types_of(loop_.carried);
    types.insert(types.begin(), {DType::Bool});
    // Shapes rest on this count, so the run may not choose another.
    const std::optional<Dim> trips = result_.stacked.empty() ? std::nullopt : known_trips();
    const Dim rows = trips ? *trips : result_.stacked.empty() ? 0 : own_size(control);
    const std::vector<ValueType> slices = types_of(result_.stacked);
    for (Value*& slice : result_.stacked) {
      // A stack is filled by copying bytes.
      if (!is_multiple(slice->type.size() * bits_of(slice->dtype()), 8))
        slice = converted(region_.builder(), slice, widened(slice->dtype()));
      check_shape(types.emplace_back(ValueType{slice->dtype(), joined({rows}, slice->shape())}).shape);
    }

    const Tensor yes = Tensor::of(Scalar::from_bool(true));
    Builder& body = region_.builder();
    Values outputs = {is_counted_ || trips ? body.constant(yes) : as_scalar(body, result_.condition)};
    outputs.insert(outputs.end(), result_.carried.begin(), result_.carried.end());
    outputs.insert(outputs.end(), result_.stacked.begin(), result_.stacked.end());
    Values inputs = {loop_.limit && !trips ? as_scalar(builder_, loop_.limit)
                                           : spelled_out(builder_, {DType::I64}, {trips.value_or(kNoLimit)}),
                     loop_.condition && !trips ? as_scalar(builder_, loop_.condition) : builder_.constant(yes)};
    inputs.insert(inputs.end(), loop_.carried.begin(), loop_.carried.end());
    inputs.insert(inputs.end(), region_.captured().begin(), region_.captured().end());
    control.regions = {region_.finish(outputs)};
    const Node* node = builder_.graph().add_node(control, std::move(inputs), std::move(types), builder_.origin);
    Values results = from(node->outputs, 1);
    for (size_t next = loop_.carried.size(); const ValueType& slice : slices) {
      results[next] = converted(builder_, results[next], slice.dtype);
      ++next;
    }
    return results;
  }

 private:
  // Types that are the same at only some sizes are required to be so, but only once unrolling has been considered.
  void keep_type(Value*& next, const ValueType& type, Varying varying) {
    const auto message = [&] {
      return fmt::format("a carried value must keep its type, but {} starts as {} and becomes {}", quote(next->name),
                         to_string(type), to_string(next->type));
    };
    const Term is_kept = type_equality(next->type, type);
    if (varying == Varying::Refused ? !is_certain(is_kept) : is_kept.as_int() == 0) throw VariesError(message());
    for (int axis = 0; axis < type.rank(); ++axis) kept_dims_.try_emplace(next->shape()[axis], type.shape[axis]);
    next = conformed(region_.builder(), next, type, [&] { return builder_.origin.label + ": " + message(); });
  }

  // A stacked value may have a length that the body measures only if a carried value has it too, and so holds it still.
  void keep_shape(Value*& slice) {
    const std::string message = fmt::format("a scan output must have one shape in every iteration, but {} is {}",
                                            quote(slice->name), to_string(slice->type));
    ValueType type = slice->type;
    for (Dim& dim : type.shape) {
      if (region_.is_local(dim) && !kept_dims_.contains(dim)) throw VariesError(message);
      dim = region_.is_local(dim) ? kept_dims_.at(dim) : without_claims(dim);
    }
    slice = conformed(region_.builder(), slice, type, [&] { return builder_.origin.label + ": " + message; });
  }

  // The same dim where the body runs. A loop that doesn't start checks nothing, and its outputs still need lengths.
  Dim without_claims(Dim dim) const {
    if (region_.own_claims(dim).empty()) return dim;
    const auto opened = [](Term part) {
      return part.kind() == TermKind::Size && !is_size(part) ? part.operand(0) : part;
    };
    return maximum(Dim(transform(dim, opened)), 0);
  }

  // How often it runs, if that follows from constants and sizes.
  std::optional<Dim> known_trips() {
    const std::optional<Dim> most = most_trips(builder_, loop_);
    if (!most || is_counted_ || *most == 0) return most;
    if (!most->is_fixed()) return std::nullopt;
    return count_trips(builder_, loop_, region_, iteration_, result_, most->fixed());
  }

  // The number of iterations, as a size that the node defines.
  Dim own_size(Control& control) {
    const int64_t limit = loop_.limit ? builder_.elements(loop_.limit)[0].range().high : kNoLimit;
    builder_.set_subject(loop_.subject);
    const Dim size = builder_.new_size(limit < kLeastEndless ? std::optional<Dim>(limit) : std::nullopt);
    control.sizes = {size};
    if (limit >= kLeastEndless) control.bound = builder_.subject();
    return size;
  }

  Builder& builder_;
  const LoopSpec& loop_;
  Region region_;
  Iteration iteration_;
  IterationResult result_;
  std::unordered_map<Term, Dim> kept_dims_;  // What each dim of the carried results is required to be.
  bool is_counted_ = false;                  // The body never ends the loop.
};

Value* stack(Builder& builder, const Values& slices) {
  std::vector<Operand> operands;
  for (Value* slice : slices) operands.emplace_back(call_builtin(builder, "Unsqueeze", {slice, Tensor::of_ints({0})}));
  return call_builtin(builder, "Concat", std::move(operands), {{"axis", int64_t{0}}});
}

// Nothing if the end of the loop isn't known when compiling. The graph is then left with unused nodes.
std::optional<Values> add_unrolled(Builder& builder, const LoopSpec& loop) {
  const int64_t trips = trip_count(builder, loop), first_node = builder.graph().node_limit();
  Values carried = loop.carried;
  std::vector<Values> slices;
  for (int64_t i = 0; i < trips; ++i) {
    if (builder.graph().node_limit() - first_node > kMaxUnrolledNodes) {
      fail_input("its types depend on the iteration, and unrolling it makes more than {} nodes", kMaxUnrolledNodes);
    }
    Value* number = builder.constant(Tensor::of(Scalar::from_int(i)));
    const IterationResult result = add_iteration(loop, {builder, std::identity(), number, carried});
    carried = result.carried;
    slices.resize(result.stacked.size());
    for (size_t k = 0; k < slices.size(); ++k) slices[k].push_back(result.stacked[k]);
    if (result.condition && !result.condition->is_const) return {};
    if (!always_holds(result.condition, builder)) break;
  }
  for (const Values& each : slices) carried.push_back(stack(builder, each));
  return carried;
}

// For a loop whose types depend on the iteration. It is unrolled if it can be, and otherwise its body measures the
// lengths that vary. If neither works, this gives nothing, and `error` says why.
std::optional<Values> add_varying(Builder& builder, const LoopSpec& loop, Error& error) {
  try {
    RolledLoop rolled(builder, loop, Varying::Measured);
    if (!rolled.may_unroll()) return rolled.add();
  } catch (const InputError& refusal) {
    error = refusal;
  }
  try {
    trip_count(builder, loop);
  } catch (const NotStaticError& unknown) {
    error.notes.push_back({builder.origin.location, "the loop can't be unrolled: " + unknown.message});
    return std::nullopt;
  }
  return add_unrolled(builder, loop);
}

// False if that isn't known when compiling.
bool never_starts(Builder& builder, const LoopSpec& loop) {
  const auto is_none = [&](Value* value) {
    try {
      return value && builder.contents(value).at(0).to(DType::I64).as_int() <= 0;
    } catch (const InputError&) {
      return false;
    }
  };
  return is_none(loop.condition) || is_none(loop.limit);
}

// The types that a first iteration would stack. It is built in a region that is thrown away. With `fills_empty_axes` it
// sees each empty axis as one element long.
std::vector<ValueType> stacked_types(Builder& builder, const LoopSpec& loop, bool fills_empty_axes) {
  Region region(builder);
  const auto capture = [&](Value* outer) {
    ValueType type = outer->type;
    if (fills_empty_axes) std::ranges::replace(type.shape, Dim(0), Dim(1));
    return type == outer->type ? region.capture(outer) : region.builder().map(type, [](const Terms&) { return 0; });
  };
  Iteration iteration{region.builder(), capture, region.builder().constant(Tensor::of(Scalar::from_int(0)))};
  for (Value* value : loop.carried) iteration.carried.push_back(capture(value));
  std::vector<ValueType> types;
  for (const Value* slice : add_iteration(loop, iteration).stacked) types.push_back(region.without_locals(slice->type));
  return types;
}

// A loop that never starts gives back its carried values, and stacks nothing.
Values add_skipped(Builder& builder, const LoopSpec& loop) {
  std::vector<ValueType> types;
  try {
    types = stacked_types(builder, loop, false);
  } catch (const InputError&) {
    // A loop over the rows of an empty tensor takes a row of it, which has no type.
    types = stacked_types(builder, loop, true);
  }
  Values outputs = loop.carried;
  for (ValueType& type : types) {
    type.shape.insert(type.shape.begin(), 0);
    check_shape(type.shape);
    outputs.push_back(empty(builder, type));
  }
  return outputs;
}

}  // namespace

ForkedSource::ForkedSource(Builder& builder, Value* number) : builder_(builder), around_(builder.random_source) {
  if (!around_) return;
  builder_.random_source =
      made_once([this, number] { return source_of(builder_, forked(around_(), read(number, {}))); });
}

Values add_loop(Builder& builder, const LoopSpec& loop) {
  if (loop.limit) check_single(loop.limit, DType::I64, "the trip count");
  if (loop.condition) check_single(loop.condition, DType::Bool, "the condition");
  try {
    return RolledLoop(builder, loop, Varying::Refused).add();
  } catch (InputError& error) {
    if (never_starts(builder, loop)) return add_skipped(builder, loop);
    if (!dynamic_cast<const VariesError*>(&error)) throw;
    if (std::optional<Values> outputs = add_varying(builder, loop, error)) return *outputs;
    // It is still a VariesError, since unrolling a loop around this one may help.
    throw;
  }
}

Value* call_builtin(Builder& builder, std::string_view op, std::vector<Operand> operands,
                    std::vector<NamedAttribute> attributes) {
  Value* result =
      builder.call({Registry::builtins().get(op), std::move(operands), std::move(attributes), {"_"}})->outputs[0];
  result->name.clear();
  return result;
}

void check_single(const Value* value, DType dtype, std::string_view what) {
  if (value->dtype() == dtype && value->type.size() == 1) return;
  if (value->dtype() == dtype) require_fixed(value->type.size(), fmt::format("the number of elements of {}", what));
  throw IllTypedError(fmt::format("{} must be one {}, found {}", what, name_of(dtype), to_string(value->type)));
}

}  // namespace heddle
