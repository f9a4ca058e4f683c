// The built-in ops, one file a family.
#pragma once

#include <string_view>

#include "compiler/ops/registry.h"

namespace heddle::builtin {

void add_elementwise(Registry& registry);
void add_constants(Registry& registry);
void add_views(Registry& registry);
void add_slices(Registry& registry);
void add_gathers(Registry& registry);
void add_reductions(Registry& registry);
void add_orderings(Registry& registry);
void add_selections(Registry& registry);
void add_suppression(Registry& registry);
void add_products(Registry& registry);
void add_normalizations(Registry& registry);
void add_einsum(Registry& registry);
void add_convolutions(Registry& registry);
void add_pools(Registry& registry);
void add_resizes(Registry& registry);
void add_sampling(Registry& registry);
void add_regions(Registry& registry);
void add_attention(Registry& registry);
void add_recurrent(Registry& registry);
void add_streaming(Registry& registry);
void add_quantization(Registry& registry);
void add_integer_products(Registry& registry);
void add_packing(Registry& registry);
void add_losses(Registry& registry);
void add_signal(Registry& registry);
void add_draws(Registry& registry);
void add_effects(Registry& registry);
void add_control(Registry& registry);
void add_sequences(Registry& registry);
void add_gradients(Registry& registry);
void add_placement(Registry& registry);

struct Family {
  std::string_view title;
  void (*add)(Registry&);
};

inline constexpr Family kFamilies[] = {
    {"Elementwise", add_elementwise},
    {"Constants and generators", add_constants},
    {"Reshaping", add_views},
    {"Slicing, joining and padding", add_slices},
    {"Gathers and scatters", add_gathers},
    {"Reductions", add_reductions},
    {"Running totals and sorting", add_orderings},
    {"Selections, whose lengths depend on data", add_selections},
    {"Suppressing boxes", add_suppression},
    {"Matrix products", add_products},
    {"Normalisation", add_normalizations},
    {"Einsum", add_einsum},
    {"Convolution", add_convolutions},
    {"Pooling", add_pools},
    {"Resizing", add_resizes},
    {"Sampling", add_sampling},
    {"Pooling regions", add_regions},
    {"Attention", add_attention},
    {"Recurrent layers", add_recurrent},
    {"Layers that carry state between calls", add_streaming},
    {"Quantisation", add_quantization},
    {"Products of 8-bit integers", add_integer_products},
    {"Packed integers", add_packing},
    {"Losses", add_losses},
    {"Signal processing", add_signal},
    {"Random numbers", add_draws},
    {"Side effects", add_effects},
    {"Control flow", add_control},
    {"Sequences and optionals", add_sequences},
    {"Gradients", add_gradients},
    {"Placement", add_placement},
};

}  // namespace heddle::builtin
