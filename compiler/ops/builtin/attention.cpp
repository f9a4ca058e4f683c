// Attention, and the rotary position embedding that goes with it.
#include <algorithm>
#include <cmath>

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/builtin/statements.h"
#include "runtime/support/text.h"

namespace heddle::builtin {
namespace {

// [batch, heads, sequence, size], from that or from [batch, sequence, heads * size].
Value* split_heads(Expansion& e, Value* x, std::string_view heads_attribute) {
  if (x->rank() == 4) return x;
  const Dims& in = x->shape();
  const Dim heads = count(e, heads_attribute), size = divide_evenly(e, "the hidden size", in[2], heads);
  return e.map({x->dtype(), {in[0], heads, in[1], size}},
               [&](const Terms& i) { return read(x, {i[0], i[2], i[1] * size + i[3]}); });
}

// The inverse, if the first operand came with its heads merged.
Value* like_first_operand(Expansion& e, Value* x) {
  if (e.input(0)->rank() == 4) return x;
  const Dims& in = x->shape();
  return e.map({x->dtype(), {in[0], in[2], in[1] * in[3]}},
               [&](const Terms& i) { return read(x, {i[0], floor_div(i[2], in[3]), i[1], floor_mod(i[2], in[3])}); });
}

enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths };

Value* with_past(Expansion& e, Input input, Input past_input) {
  Value* fresh = split_heads(e, of_rank(e, input, e.input(kQuery)->rank()), "kv_num_heads");
  Value* past = of_rank(e, past_input, 4);
  if (past == nullptr) return fresh;
  return concatenated(e, {of_shape(e, past_input, with(fresh->shape(), 2, past->shape()[2])), fresh}, 2);
}

// A mask's last axis may stop short of the keys; the rest are masked out.
void check_mask(Expansion& e, const Dims& scores) {
  if (const Value* mask = of_rank_at_least(e, kMask, 1)) {
    const Dim keys = scores[3], covered = mask->shape().back();
    broadcasting_to(e, kMask, with(scores, 3, minimum(keys, covered)));
    // A last axis of 1 would stand for every key, but a ranged dim never stretches.
    if (!covered.is_fixed() && !same(covered, keys)) {
      e.require(ne(covered, 1) | le(keys, 1), [&] {
        return fmt::format("the mask's last dim is {}, which doesn't stretch to {} keys", covered, keys);
      });
    }
  }
  of_shape(e, kLengths, {scores[0]});
}

// A query's position among the keys. The queries follow the past, or else are the last of the keys that aren't padding.
Term query_position(const Expansion& e, const Terms& i, Dim queries) {
  if (const Value* past = e.input(kPastKey)) return i[2] + past->shape()[2];
  if (const Value* lengths = e.input(kLengths)) return i[2] + clamp(read(lengths, {i[0]}), 0, kMaxElements) - queries;
  return i[2];
}

// How many keys a query sees on one side of itself, or -1 for all.
int64_t reach(const Expansion& e, std::string_view side) {
  return in_range(quote(side), std::min(integer(e, side), kMaxElements), -1);
}

Term masked(const Expansion& e, const Value* scores, const Terms& i) {
  Term score = read(scores, i), takes_part = always();
  if (const Value* mask = e.input(kMask)) {
    const Term entry = read_broadcast(mask, i), never = ~always();
    if (mask->shape().back() != 1) takes_part = lt(i[3], mask->shape().back());
    if (mask->dtype() == DType::Bool) {
      takes_part = select(takes_part, entry, never);
    } else {
      score = score + cast(entry, score.dtype());
    }
  }
  const Term position = query_position(e, i, scores->shape()[2]);
  const int64_t left = reach(e, "left_window_size"), right = reach(e, "right_window_size");
  if (left >= 0) takes_part = takes_part & ge(i[3], position - left);
  if (right >= 0) takes_part = takes_part & le(i[3], position + right);
  if (flag(e, "is_causal")) takes_part = takes_part & le(i[3], position);
  if (const Value* lengths = e.input(kLengths)) takes_part = takes_part & lt(i[3], read(lengths, {i[0]}));
  return select(takes_part, score, constant_like(score, -INFINITY));
}

// A softmax that gives zeros for a query which sees no key. No NaN arises on the way, so none reaches a gradient.
Value* probabilities(Builder& b, const Value* scores, DType dtype) {
  const Value* top = without_gradient(b, reduce_axes(b, ReduceOp::Max, scores->type, {3}, elements_of(scores)));
  const Value* weights = b.map(scores->type, [&](const Terms& i) {
    const Term shift = read_broadcast(top, i);
    return apply(ScalarOp::Exp, read(scores, i) - select(eq(shift, constant_like(shift, -INFINITY)), 0, shift));
  });
  const Value* total = reduce_axes(b, ReduceOp::Sum, scores->type, {3}, elements_of(weights));
  return b.map({dtype, scores->shape()}, [&](const Terms& i) {
    const Term divisor = read_broadcast(total, i);
    return read(weights, i) / select(eq(divisor, 0), 1, divisor);
  });
}

// The scores after each stage that `qk_matmul_output_mode` can name: scaled, capped, masked, and as probabilities.
Values score_stages(Expansion& e, const Value* products, Dim head_size) {
  const Term scale = e.has("scale") ? real(e.get<double>("scale"), DType::F64)
                                    : 1 / apply(ScalarOp::Sqrt, cast(head_size, DType::F64));
  Value* scaled =
      e.map(products->type, [&](const Terms& i) { return read(products, i) * cast(scale, products->dtype()); });
  Value* capped = scaled;
  if (e.get<double>("softcap") > 0) {
    capped = e.map(products->type, [&](const Terms& i) {
      const Term cap = number(e, "softcap", read(scaled, i));
      return apply(ScalarOp::Tanh, read(scaled, i) / cap) * cap;
    });
  }
  Value* biased = e.map(products->type, [&](const Terms& i) { return masked(e, capped, i); });
  return {scaled, capped, biased, probabilities(e, biased, e.input(kQuery)->dtype())};
}

void attention(Expansion& e) {
  in_range("the rank of 'Q'", e.input(kQuery)->rank(), 3, 4);
  Value* q = split_heads(e, e.input(kQuery), "q_num_heads");
  Value *k = with_past(e, kKey, kPastKey), *v = with_past(e, kValue, kPastValue);
  const Dims& in = q->shape();
  const auto mismatch = [&] {
    return fmt::format("as [batch,heads,sequence,size], the queries {}, keys {} and values {} don't agree",
                       to_string(in), to_string(k->shape()), to_string(v->shape()));
  };
  e.agree(in[0], k->shape()[0], mismatch);
  const Dim head_size = e.agree(in[3], k->shape()[3], mismatch);
  const Dims cached = agree(e, part(k->shape(), 0, 3), part(v->shape(), 0, 3), mismatch);
  const Dim sharing =
      divide_evenly(e, "the number of query heads", in[1], in_range(e, "the number of heads", cached[1], 1));
  const Dim keys = cached[2];
  const Dims scores = with(in, 3, keys);
  check_mask(e, scores);
  const Value* products =
      e.reduce({widened(q->dtype()), scores}, ReduceOp::Sum, {head_size}, [&](const Terms& i, const Terms& d) {
        return read(q, with(i, 3, d[0])) * read(k, {i[0], floor_div(i[1], sharing), i[3], d[0]});
      });
  const Values stages = score_stages(e, products, head_size);
  Value* y =
      e.reduce({q->dtype(), with(in, 3, v->shape()[3])}, ReduceOp::Sum, {keys}, [&](const Terms& i, const Terms& s) {
        const Term weight = read(stages.back(), with(i, 3, s[0]));
        return weight * cast(read(v, {i[0], floor_div(i[1], sharing), s[0], i[3]}), weight.dtype());
      });
  e.set_output(0, like_first_operand(e, y));
  e.set_output(1, k);
  e.set_output(2, v);
  const int64_t stage = in_range("'qk_matmul_output_mode'", integer(e, "qk_matmul_output_mode"), 0, 3);
  if (e.output_count(3) != 0) e.set_output(3, converted(e, stages[stage], q->dtype()));
}

void rotary_embedding(Expansion& e) {
  in_range("the rank of 'X'", e.input(0)->rank(), 3, 4);
  const Value* x = split_heads(e, e.input(0), "num_heads");
  const Dims& in = x->shape();
  const Dim asked = in_range(e, "'rotary_embedding_dim'", integer(e, "rotary_embedding_dim"), 0, in[3]);
  const Dim half = divide_evenly(e, "the rotated size", asked != 0 ? asked : in[3], 2);
  const Value* positions = of_rank(e, 3, 2) != nullptr ? broadcasting_to(e, 3, {in[0], in[2]}) : nullptr;
  const Value* cos = positions != nullptr ? of_shape(e, 1, {of_rank(e, 1, 2)->shape()[0], half})
                                          : broadcasting_to(e, 1, {in[0], in[2], half});
  const Value* sin = of_shape(e, 2, cos->shape());
  if (positions != nullptr) check_indexable(e, cos->shape()[0], in);
  const bool interleaved = flag(e, "interleaved");
  Value* y = e.map(x->type, [&](const Terms& i) {
    const Term pair = interleaved ? floor_div(i[3], 2) : floor_mod(i[3], half);
    const Term is_first = interleaved ? eq(floor_mod(i[3], 2), 0) : lt(i[3], half);
    const Dim gap = interleaved ? 1 : half;
    Terms angle = {i[0], i[2], pair};
    if (positions != nullptr) angle = {user_index(read_broadcast(positions, {i[0], i[2]}), cos->shape()[0]), pair};
    const Term partner = select(is_first, -read(x, with(i, 3, i[3] + gap)), read(x, with(i, 3, i[3] - gap)));
    const Term rotated = read(x, i) * read_broadcast(cos, angle) + partner * read_broadcast(sin, angle);
    return select(lt(i[3], 2 * half), rotated, read(x, i));
  });
  e.set_output(0, like_first_operand(e, y));
}

constexpr Definition kAttentionOps[] = {
    {"Attention",
     "Q:float K:=Q V:float attn_mask? past_key?:=Q past_value?:=V nonpad_kv_seqlen?:i64 -> Y present_key? "
     "present_value? qk_matmul_output?; is_causal=0 kv_num_heads:i64 left_window_size=-1 q_num_heads:i64 "
     "qk_matmul_output_mode=0 right_window_size=-1 scale:f32 softcap=0.0 softmax_precision:dtype",
     "Scaled dot-product attention, with grouped heads, masks, a sliding window and a cache. A query that sees no key "
     "gives zeros. The softmax is in f32 or wider.",
     attention},
    {"RotaryEmbedding",
     "X:float cos_cache:=X sin_cache:=X position_ids?:i64 -> Y; interleaved=0 num_heads:i64 rotary_embedding_dim=0",
     "Rotates pairs of each head's elements by their position's angles.", rotary_embedding},
};

}  // namespace

void add_attention(Registry& registry) { add_all(registry, kAttentionOps); }

}  // namespace heddle::builtin
