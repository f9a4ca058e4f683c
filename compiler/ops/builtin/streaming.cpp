// Layers that take a sequence in chunks. Each call returns a state of fixed size, which the next call starts from.
#include <algorithm>
#include <cmath>

#include "compiler/builder/recurrence.h"
#include "compiler/ops/builtin/activations.h"
#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

void causal_conv_with_state(Expansion& e) {
  Value* x = of_rank(e, 0, 3);
  const Dim channels = x->shape()[1], length = x->shape()[2];
  const int64_t dilation = count(e, "dilation");
  constexpr std::string_view kKernel = "the kernel's size";
  const int64_t taps = in_range(kKernel, require_fixed(of_rank(e, 1, 3)->shape()[2], kKernel), 1);
  const Value *weights = of_shape(e, 1, {channels, 1, taps}), *bias = of_shape(e, 2, {channels});
  const Dims kept = with(x->shape(), 2, multiply(taps - 1, dilation));
  Value* past = e.input(3) != nullptr ? of_shape(e, 3, kept) : filled(e, kept, Scalar::from_int(0, x->dtype()));
  const bool is_linear = option(e, "activation", {"none", "silu", "swish"}) == 0;
  const Value* samples = concatenated(e, {past, x}, 2);
  const auto product = [&](const Terms& i, Term tap) {
    return read(samples, with(i, 2, i[2] + tap * dilation)) * read(weights, {i[1], 0, tap});
  };
  // The usual few taps are spelled out, which makes the op one map along the samples as they lie in memory.
  constexpr int64_t kMostSpelledTaps = 8;
  const auto spelled_out = [&](const Terms& i) {
    Term total = product(i, 0);
    for (int64_t tap = 1; tap < taps; ++tap) total = total + product(i, tap);
    return total;
  };
  const ValueType wide{widened(x->dtype()), x->shape()};
  const Value* sum =
      taps <= kMostSpelledTaps
          ? e.map(wide, spelled_out)
          : e.reduce(wide, ReduceOp::Sum, {taps}, [&](const Terms& i, const Terms& k) { return product(i, k[0]); });
  e.set_output(0, e.map(x->type, [&](const Terms& i) {
    const Term z = bias != nullptr ? read(sum, i) + read(bias, {i[1]}) : read(sum, i);
    return is_linear ? z : z * sigmoid(z);
  }));
  e.set_output(1, e.map(past->type, [&](const Terms& i) { return read(samples, with(i, 2, i[2] + length)); }));
}

// Each head keeps a matrix S of [key size, value size], in f32 or wider. A token with query q, key k and value v does:
//
//   S = exp(decay) * S          if the rule is gated
//   v = beta * (v - k S)        if it is a delta rule
//   S = S + outer(k, v)
//   y = scale * q S
class LinearAttention {
 public:
  explicit LinearAttention(Expansion& e)
      : e_(e),
        batch_(of_rank(e, kQuery, 3)->shape()[0]),
        tokens_(e.input(kQuery)->shape()[1]),
        query_heads_(count(e, "q_num_heads")),
        key_heads_(count(e, "kv_num_heads")),
        value_heads_(count(e, "v_num_heads", 0) != 0 ? integer(e, "v_num_heads") : key_heads_),
        key_size_(head_size(kQuery, query_heads_)),
        value_size_(head_size(kValue, value_heads_)),
        states_{widened(e.input(kQuery)->dtype()), {batch_, tokens_, value_heads_, key_size_, value_size_}} {
    divide_evenly("'q_num_heads'", query_heads_, key_heads_);
    divide_evenly("'v_num_heads'", value_heads_, key_heads_);
    if (integer(e, "v_num_heads") != 0 && query_heads_ != key_heads_) {
      fail_input("with 'v_num_heads', expected as many query heads as key heads, found {} and {}", query_heads_,
                 key_heads_);
    }
    require_fixed(of_rank(e, kKey, 3)->shape()[2], "the hidden size");
    of_shape(e, kKey, {batch_, tokens_, multiply(key_heads_, key_size_)});
    of_shape(e, kValue, {batch_, tokens_, value_heads_ * value_size_});
    of_shape(e, kPast, state_shape());
    const int rule = option(e, "update_rule", {"linear", "gated", "delta", "gated_delta"});
    check_gate(kDecay, rule % 2 == 1, multiply(value_heads_, key_size_));
    check_gate(kBeta, rule >= 2, 1);
  }

  void define() {
    const Value* past = e_.input(kPast);
    const DType stored = (past != nullptr ? past : e_.input(kQuery))->dtype();
    const Value* states = add_states();
    // The heads of queries that share a state have an axis of their own.
    const Dims heads = {value_heads_, output_heads() / value_heads_, value_size_};
    const Value* sums = e_.reduce({states_.dtype, joined({batch_, tokens_}, heads)}, ReduceOp::Sum, {key_size_},
                                  [&](const Terms& i, const Terms& k) {
                                    const Terms at = with(i, 2, i[2] * heads[1] + i[3]);
                                    return shared(kQuery, at, output_heads(), k[0]) * read(states, with(i, 3, k[0]));
                                  });
    const double given = e_.get<double>("scale");
    const Term scale = real(given != 0 ? given : 1 / std::sqrt(static_cast<double>(key_size_)), states_.dtype);
    e_.set_output(0, e_.map({e_.input(kQuery)->dtype(), {batch_, tokens_, element_count(heads)}}, [&](const Terms& i) {
      return read(sums, joined({i[0], i[1]}, unflatten(i[2], heads))) * scale;
    }));
    e_.set_output(1, e_.map({stored, state_shape()},
                            [&](const Terms& i) { return before(states, joined({i[0], tokens_}, from(i, 1))); }));
    e_.set_output(2, e_.map({stored, states_.shape}, elements_of(states)));
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kBeta };

  int64_t output_heads() const { return std::max(query_heads_, value_heads_); }

  int64_t head_size(Input input, int64_t heads) const {
    const int64_t hidden = require_fixed(of_rank(e_, input, 3)->shape()[2], "the hidden size");
    return in_range("a head's size", divide_evenly("the hidden size", hidden, heads), 1);
  }

  // A gate has an element for each head, or else the other width.
  void check_gate(Input input, bool is_needed, int64_t other_width) const {
    const Value* gate = of_rank(e_, input, 3);
    if (is_needed != (gate != nullptr)) {
      fail_input("the rule {} {} {}", quote(e_.get<std::string>("update_rule")), is_needed ? "needs" : "takes no",
                 quote(e_.op().inputs[input].name));
    }
    if (gate == nullptr) return;
    const int64_t width = require_fixed(gate->shape()[2], "a gate's width");
    of_shape(e_, input, {batch_, tokens_, width == other_width ? other_width : value_heads_});
  }

  Dims state_shape() const { return with(from(states_.shape, 1), 0, batch_); }

  // An element of the query or key that serves head i[2] of `heads`. Adjacent heads share one.
  Term shared(Input input, const Terms& i, int64_t heads, Term element) const {
    const int64_t sharing = heads / (e_.input(input)->shape()[2].fixed() / key_size_);
    return read(e_.input(input), {i[0], i[1], floor_div(i[2], sharing) * key_size_ + element});
  }

  // The state that a token starts from.
  Term before(const Value* states, const Terms& i) const {
    const Value* past = e_.input(kPast);
    const Term first =
        past != nullptr ? cast(read(past, joined({i[0]}, from(i, 2))), states_.dtype) : real(0, states_.dtype);
    return select(gt(i[1], 0), read(states, with(i, 1, i[1] - 1)), first);
  }

  Term decayed(const Value* states, const Terms& i) const {
    const Value* decay = e_.input(kDecay);
    if (decay == nullptr) return before(states, i);
    const Term column = decay->shape()[2] == value_heads_ ? i[2] : i[2] * key_size_ + i[3];
    return apply(ScalarOp::Exp, read(decay, {i[0], i[1], column})) * before(states, i);
  }

  // The state after each token.
  Value* add_states() const {
    Recurrences cycles(e_);
    Value* states = cycles.declare(states_);
    const Value* old = e_.map(states_, [&](const Terms& i) { return decayed(states, i); });
    const Value *beta = e_.input(kBeta), *known = nullptr;
    if (beta != nullptr) {
      known = e_.reduce({states_.dtype, with(states_.shape, 3, 1)}, ReduceOp::Sum, {key_size_},
                        [&](const Terms& i, const Terms& k) {
                          return shared(kKey, i, value_heads_, k[0]) * read(old, with(i, 3, k[0]));
                        });
    }
    cycles.define(states, e_.map(states_, [&](const Terms& i) {
      Term news = read(e_.input(kValue), {i[0], i[1], i[2] * value_size_ + i[4]});
      if (beta != nullptr) news = read_broadcast(beta, part(i, 0, 3)) * (news - read_broadcast(known, i));
      return read(old, i) + shared(kKey, i, value_heads_, i[3]) * news;
    }));
    cycles.finish();
    return cycles.resolved(states);
  }

  Expansion& e_;
  Dim batch_, tokens_;
  int64_t query_heads_, key_heads_, value_heads_, key_size_, value_size_;
  ValueType states_;  // [batch, tokens, heads, key size, value size]
};

constexpr Definition kStreamingOps[] = {
    {"CausalConvWithState",
     "input:float weight:=input bias?:=input past_state?:=input -> output present_state; activation=none dilation=1",
     "Convolves each channel with its own kernel over earlier samples, and keeps those that the next call needs.",
     causal_conv_with_state},
    {"LinearAttention",
     "query:float key:=query value:=query past_state?:float decay?:=query beta?:=query -> output present_state "
     "states?; "
     "kv_num_heads!:i64 q_num_heads!:i64 chunk_size=64 scale=0.0 update_rule=gated_delta v_num_heads=0",
     "Attention whose memory is one matrix for each head, as a recurrence over the tokens. `chunk_size` is a hint that "
     "changes no result.",
     [](Expansion& e) { LinearAttention(e).define(); }},
};

}  // namespace

void add_streaming(Registry& registry) { add_all(registry, kStreamingOps); }

}  // namespace heddle::builtin
