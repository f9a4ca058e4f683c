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
void add_products(Registry& registry);
void add_normalizations(Registry& registry);

struct Family {
  std::string_view title;
  void (*add)(Registry&);
};

inline constexpr Family kFamilies[] = {
    {"Elementwise", add_elementwise},  {"Constants and generators", add_constants},
    {"Reshaping", add_views},          {"Slicing, joining and padding", add_slices},
    {"Gathers", add_gathers},          {"Reductions", add_reductions},
    {"Matrix products", add_products}, {"Normalisation", add_normalizations},
};

}  // namespace heddle::builtin
