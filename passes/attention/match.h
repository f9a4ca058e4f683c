// Recognises the statements of attention, whichever ops made them:
//
//   products = sum(depth: q * k)
//   top      = max(key: score)              the score is any maps of one product
//   total    = sum(key: exp(score - top))
//   output   = sum(key: exp(score - top) / total * v)
//
// All of them are written out at the output's indices. Terms are interned, so the three scores are then one Term.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

// Its terms are in the output's indices, then `key`, then `depth`. Its Reads name values.
struct AttentionMatch {
  Node *products, *top, *total, *output;
  std::vector<Node*> maps;  // Between those.
  Term key, depth;
  Term q, k, v;
  Term score;                     // Of the Local AttentionKernel::kProduct.
  Term product_offset;            // In the products.
  Term top_offset, total_offset;  // The latter is null if the output doesn't divide by the total.
  Term total_read;                // Likewise.
  // If the division comes only in the output's one reader: that map, and its body once the output has divided instead.
  Node* division = nullptr;
  Term after_division;
  DType weight_dtype = DType::F32;  // What the graph rounds the probabilities to.
  bool drops_nan = false;           // The graph turns NaN probabilities into zeros.
  bool zeroes_masked_rows = false;  // Where every score is -inf, it takes the top as 0 and the total as 1.
};

// A factor of a product, and a constant that multiplies it.
struct Scaled {
  Term term;
  double scale = 1;
};

// Moves the constant factors and divisors at the top of a term into its scale.
Scaled without_scale(Scaled given);
// Looks through the maps that only scale, widen or gather an operand. Exporters put a root of the scale on each of Q
// and K. It stops at a map that narrows, such as the store of a product's f32 sums: what comes before is no half float.
Scaled bare_operand(const Graph& graph, Term operand);

// `top` is any node.
std::optional<AttentionMatch> match_attention(const Graph& graph, Node* top);

}  // namespace heddle
