#include "compiler/builder/random.h"

#include <algorithm>
#include <bit>

#include "runtime/program/program.h"
#include "runtime/support/checksum.h"

namespace heddle {
namespace {

const ValueType kSourceType{DType::U64, {2}};

Term u32(uint32_t value) { return Scalar::from_int(value, DType::U32); }
Term u64(uint64_t value) { return Scalar::from_int(std::bit_cast<int64_t>(value)).to(DType::U64); }
Term operator^(Term a, Term b) { return apply(ScalarOp::Xor, a, b); }
Term operator>>(Term a, int bits) { return apply(ScalarOp::Shr, a, bits); }
Term low_half(Term wide) { return cast(wide, DType::U32); }
Term high_half(Term wide) { return cast(wide >> 32, DType::U32); }

// SplitMix64's output function: a bijection that scatters neighbours.
Term scattered(Term x) {
  x = x + u64(0x9E3779B97F4A7C15);
  x = (x ^ (x >> 30)) * u64(0xBF58476D1CE4E5B9);
  x = (x ^ (x >> 27)) * u64(0x94D049BB133111EB);
  return x ^ (x >> 31);
}

}  // namespace

Value* clock_of(Graph& graph) {
  const std::span<Value* const> variables = graph.variables();
  if (const auto found = std::ranges::find(variables, kClockName, &Value::name); found != variables.end())
    return *found;
  Value* clock = graph.add_variable(std::string(kClockName), Tensor(kSourceType.fixed()));
  Builder builder(graph, {.label = "the count of steps"});
  graph.set_update(clock,
                   builder.map(kSourceType, [&](const Terms& i) { return read(clock, i) + cast(i[0], DType::U64); }));
  return clock;
}

RandomKey key_of(Expansion& node) {
  Graph& graph = node.graph();
  size_t operands = 0;
  for (size_t i = 0; i < node.op().inputs.size(); ++i) operands += node.list(i).size();
  if (graph.inputs().size() == operands) {
    graph.add_input("", kSourceType);
    graph.add_input("", ValueType::of(hash_of_name("").type()));
  }
  const auto half = [&](int i) { return cast(read(graph.inputs()[operands + 1], {i}), DType::U64); };
  return forked(graph.inputs()[operands], half(0) | apply(ScalarOp::Shl, half(1), 32));
}

RandomKey forked(const Value* source, Term number) {
  return {read(source, {0}), scattered(read(source, {1})) ^ cast(number, DType::U64)};
}

Value* source_of(Builder& builder, const RandomKey& key) {
  return builder.map(kSourceType, [&](const Terms& i) { return select(eq(i[0], 0), key.seed, key.stream); });
}

std::function<Value*()> made_once(std::function<Value*()> make) {
  return [make = std::move(make), made = std::make_shared<Value*>()] { return *made ? *made : *made = make(); };
}

// In halves: a single number would be inlined, and kernels that differ only by it would each be compiled.
Tensor hash_of_name(std::string_view name) {
  const uint64_t hash = checksum(name);
  return Tensor::of_ints({static_cast<uint32_t>(hash), static_cast<uint32_t>(hash >> 32)}, DType::U32);
}

void rehash_name(const Node& call) {
  std::get<Constant>(call.inputs.back()->producer->operation).tensor = hash_of_name(call.outputs[0]->name);
}

std::array<Term, 4> philox(std::array<Term, 4> counter, std::array<Term, 2> key) {
  constexpr int kRounds = 10;
  for (uint32_t round = 0; round < kRounds; ++round) {
    const Term a = cast(counter[0], DType::U64) * u64(0xD2511F53), b = cast(counter[2], DType::U64) * u64(0xCD9E8D57);
    counter = {high_half(b) ^ counter[1] ^ (key[0] + u32(round * 0x9E3779B9U)), low_half(b),
               high_half(a) ^ counter[3] ^ (key[1] + u32(round * 0xBB67AE85U)), low_half(a)};
  }
  return counter;
}

Term random_word(const RandomKey& key, Term n) {
  const Term block = floor_div(n, 4), place = floor_mod(n, 4);
  const std::array<Term, 4> words =
      philox({cast(block, DType::U32), cast(floor_div(block, int64_t{1} << 32), DType::U32), low_half(key.stream),
              high_half(key.stream)},
             {low_half(key.seed), high_half(key.seed)});
  return select(lt(place, 2), select(eq(place, 0), words[0], words[1]), select(eq(place, 2), words[2], words[3]));
}

}  // namespace heddle
