// Graphs of attention, for the tests of its pass and of its schedules.
#pragma once

#include <string>
#include <string_view>

#include <fmt/core.h>

#include "tests/codegen/harness.h"

namespace heddle::testing {

inline constexpr std::string_view kCausal = R"("is_causal": 1)";

inline void set(Tensor& tensor, int64_t first, int64_t count, double value) {
  for (int64_t i = first; i < first + count; ++i) tensor.set(i, Scalar::from_float(value));
}

struct Heads {
  std::string dtype = "f32";
  int64_t batch = 1, heads = 2, kv_heads = 2, queries = 70, keys = 83, depth = 16, n = 16;
};

inline std::string operand_types(const Heads& h) {
  return fmt::format(R"("q": "{0}[{1},{2},{4},{6}]", "k": "{0}[{1},{3},{5},{6}]", "v": "{0}[{1},{3},{5},{7}]")",
                     h.dtype, h.batch, h.heads, h.kv_heads, h.queries, h.keys, h.depth, h.n);
}

// The Attention op. `mask` is the type of its mask, if it has one.
inline std::string attention_op(const Heads& heads, std::string_view attributes = "", std::string_view mask = "") {
  return fmt::format(R"({{"inputs": {{{}{}}}, "outputs": ["y"], "nodes": [
    {{"op": "Attention", "inputs": ["q", "k", "v"{}], "attrs": {{{}}}, "outputs": ["y"]}}]}})",
                     operand_types(heads), mask.empty() ? "" : fmt::format(R"(, "mask": "{}")", mask),
                     mask.empty() ? "" : R"(, "mask")", attributes);
}

// Its result is multiplied by a gate that has an input of its own, and comes first.
inline std::string gated_attention(const Heads& h) {
  return fmt::format(R"({{"inputs": {{{}, "z": "f64[{},{},{},{}]"}}, "outputs": ["y"], "nodes": [
    {{"op": "Relu", "inputs": ["z"], "outputs": ["open"]}},
    {{"op": "Cast", "inputs": ["open"], "attrs": {{"to": "{}"}}, "outputs": ["gate"]}},
    {{"op": "Attention", "inputs": ["q", "k", "v"], "outputs": ["a"]}},
    {{"op": "Mul", "inputs": ["gate", "a"], "outputs": ["y"]}}]}})",
                     operand_types(h), h.batch, h.heads, h.queries, h.n, h.dtype);
}

// What exporters write for a float mask: a root of the scale on each of Q and K, and a guard after the softmax.
inline std::string exported_attention(const Heads& heads) {
  return fmt::format(R"({{"inputs": {{{}, "mask": "{}[{},{}]"}}, "outputs": ["y"], "nodes": [
    {{"op": "Transpose", "inputs": ["k"], "attrs": {{"perm": [0, 1, 3, 2]}}, "outputs": ["kt"]}},
    {{"op": "Mul", "inputs": ["q", 0.5], "outputs": ["qs"]}},
    {{"op": "Mul", "inputs": ["kt", 0.5], "outputs": ["ks"]}},
    {{"op": "MatMul", "inputs": ["qs", "ks"], "outputs": ["s"]}},
    {{"op": "Add", "inputs": ["s", "mask"], "outputs": ["masked"]}},
    {{"op": "Softmax", "inputs": ["masked"], "outputs": ["p"]}},
    {{"op": "IsNaN", "inputs": ["p"], "outputs": ["bad"]}},
    {{"op": "Where", "inputs": ["bad", 0, "p"], "outputs": ["safe"]}},
    {{"op": "MatMul", "inputs": ["safe", "v"], "outputs": ["y"]}}]}})",
                     operand_types(heads), heads.dtype, heads.queries, heads.keys);
}

// A custom op with one head. The score is an expression in p[i, j], the product.
inline std::string computed_attention(const Heads& h, std::string_view score,
                                      const std::vector<std::string>& outputs = {"y"}) {
  return compute_graph(
      {fmt::format("q: {}[{},{}]", h.dtype, h.queries, h.depth), fmt::format("k: {}[{},{}]", h.dtype, h.keys, h.depth),
       fmt::format("v: {}[{},{}]", h.dtype, h.keys, h.n)},
      {"p[i, j] = sum(d: q[i, d] * k[j, d])", fmt::format("s[i, j] = {}", score), "top[i] = max(j: s[i, j])",
       "e[i, j] = exp(s[i, j] - top[i])", "total[i] = sum(j: e[i, j])",
       "y[i, n] = sum(j: e[i, j] * v[j, n]) / total[i]"},
      outputs);
}

}  // namespace heddle::testing
