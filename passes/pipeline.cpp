#include "passes/pipeline.h"

#include <algorithm>
#include <span>

#include "compiler/ir/device_graph.h"
#include "compiler/ir/verifier.h"
#include "passes/attention/fuse_attention.h"
#include "passes/autodiff/gradients.h"
#include "passes/convolution/channels_last.h"
#include "passes/convolution/stage_sampled_images.h"
#include "passes/convolution/stage_windows.h"
#include "passes/convolution/winograd.h"
#include "passes/fusion/defer_guarded_checks.h"
#include "passes/fusion/form_kernels.h"
#include "passes/fusion/lower_sweeps.h"
#include "passes/fusion/share_kernel_families.h"
#include "passes/fusion/update_in_place.h"
#include "passes/growth/fuse_appends.h"
#include "passes/growth/grow_in_place.h"
#include "passes/growth/pad_in_place.h"
#include "passes/inlining/inline_maps.h"
#include "passes/inlining/inline_views.h"
#include "passes/lowering/inline_scalars.h"
#include "passes/lowering/lower.h"
#include "passes/lowering/lower_packed_types.h"
#include "passes/lowering/scatter_masked_updates.h"
#include "passes/placement/place.h"
#include "passes/products/find_contractions.h"
#include "passes/products/group_products.h"
#include "passes/products/merge_products.h"
#include "passes/products/narrow_operands.h"
#include "passes/products/pack_codes.h"
#include "passes/products/pack_weights.h"
#include "passes/products/pair_columns.h"
#include "passes/products/transpose_operands.h"
#include "passes/quantisation/combine_scales.h"
#include "passes/quantisation/integer_products.h"
#include "passes/quantisation/keep_bytes.h"
#include "passes/quantisation/narrow_sums.h"
#include "passes/quantisation/parameters.h"
#include "passes/quantisation/scale_sums.h"
#include "passes/quantisation/zero_points.h"
#include "passes/recurrence/lower_recurrences.h"
#include "passes/rewrite/builtin_rules.h"
#include "passes/rewrite/fold.h"
#include "passes/rewrite/merge_duplicates.h"
#include "passes/splitting/chunk_rows.h"
#include "passes/splitting/split_extremes.h"
#include "passes/splitting/split_products.h"
#include "passes/splitting/split_reductions.h"
#include "passes/splitting/split_scans.h"
#include "runtime/support/stopwatch.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

// What a row of the table may hand to its pass.
struct Context : PassOptions {
  Graph* root = nullptr;  // The whole graph, or one device's part of it. `target` is what runs it.
  Advice advice;          // What that target's schedules want.
  PrecisionOf precision_of;
  Sites sites;
  const Graph* whole = nullptr;  // The one whose inputs and outputs are the caller's.
  GrowingValues growing;
};

struct Pass {
  std::string_view name;
  bool (*applies)(const Context&);
  void (*run)(Graph&, Context&);  // It is called for the root, and then for each region of control flow.
};

bool always(const Context&) { return true; }
bool when_fusing(const Context& c) { return c.fuse; }
bool if_rounding(const Context& c) { return c.advice.rounds_operands; }
bool if_transposing(const Context& c) { return c.advice.tf32_copy_reuse || c.advice.wants_bytes_along_k; }
bool if_splitting(const Context& c) { return c.advice.occupancy_of != nullptr; }
bool if_sampling(const Context& c) { return c.fuse && c.advice.samples_along_channels; }
bool if_pairing(const Context& c) { return c.fuse && c.advice.pairs_columns; }
bool if_packing(const Context& c) { return c.advice.panel_bytes > 0; }
bool if_coding(const Context& c) { return c.advice.code_layout_of != nullptr; }
bool with_gradients(const Context& c) { return c.root->awaits_gradients(); }
bool with_bytes(const Context& c) { return c.fuse && reads_bytes(*c.root); }
bool with_tensor_bytes(const Context& c) { return c.fuse && c.advice.wants_bytes_along_k; }
bool with_byte_products(const Context& c) { return c.advice.multiplies_bytes && with_bytes(c); }
bool with_padded_bytes(const Context& c) { return c.advice.wants_padded_images && with_bytes(c); }
bool with_winograd(const Context& c) {
  return c.fuse && c.advice.products_per_cycle && std::ranges::count(c.disabled_rules, kWinogradRule) == 0;
}

// The function of a pass that needs only the graph.
template <void (*pass)(Graph&)>
void plain(Graph& graph, Context&) {
  pass(graph);
}

void merging(Graph& graph, Context& c) { merge_duplicates(graph, c.scopes); }

// These passes see the whole graph.
constexpr Pass kGraphPasses[] = {
    {"builtin-rules", always, [](Graph& g, Context& c) { apply_builtin_rules(g, c.scopes, c.disabled_rules); }},
    // After all rules, since a value that a gradient reads is used outside any match.
    {"gradients", with_gradients, [](Graph& g, Context& c) { build_gradients(g, c.scopes); }},
    {"lower", always,
     [](Graph& g, Context& c) {
       lower_calls(g, [&](const Origin& at) { return target_of(at, c.target, c.scopes); }, c.sites);
     }},
    // After gradients, so that they are sharded too, and before any pass that suits a statement to its sizes.
    {"place", always, [](Graph& g, Context& c) { &g == c.root ? place(g, c.target, c.scopes, c.has_ranks) : void(); }},
};

// These then run once for each device, on a graph that has only primitives.
constexpr Pass kDevicePasses[] = {
    // It may make loops, whose regions then go through all the other passes.
    {"lower-recurrences", always, [](Graph& g, Context& c) { lower_recurrences(g, c.advice, c.sites); }},
    {"fold", always, plain<fold_constants>},
    {"inline-scalars", always, plain<inline_scalars>},
    // No statement has a dtype of less than a byte from here on.
    {"lower-packed-types", always, plain<lower_packed_types>},
    {"scatter-masked-updates", always, plain<scatter_masked_updates>},
    {"split-scans", always, [](Graph& g, Context& c) { split_scans(g, c.advice); }},
    {"narrow-sums", with_byte_products, plain<narrow_sums>},
    // First of the passes that change products, since Winograd's transforms would hide the dequantised operands.
    {"integer-products", with_byte_products, plain<make_integer_products>},
    {"scale-sums", with_tensor_bytes, plain<scale_sums>},
    {"keep-bytes", with_bytes, plain<keep_bytes>},
    // These five need plain subscripts. Once views are inlined, a product's axes are lost among divisions.
    {"channels-last", when_fusing, plain<move_channels_last>},
    {"winograd", with_winograd, [](Graph& g, Context& c) { apply_winograd(g, c.advice, c.precision_of, c.scopes); }},
    {"stage-windows", when_fusing, [](Graph& g, Context& c) { stage_windows(g, c.advice, c.precision_of); }},
    {"stage-sampled-images", if_sampling, plain<stage_sampled_images>},
    {"find-contractions", always, plain<find_contractions>},
    {"inline-views", when_fusing, plain<inline_views>},
    // Equal values that were read through different views are spelled alike by here, and inline-maps counts consumers.
    {"merge-duplicates", when_fusing, merging},
    // Once it is settled which operand of a product is `a`, and how each is laid out and padded.
    {"zero-points", with_byte_products, [](Graph& g, Context& c) { remove_zero_points(g, c.advice, c.scopes); }},
    {"combine-scales", with_bytes, plain<combine_scales>},
    // Once views can't hide that two products have the same keys, and before their weights' unpacking is inlined.
    {"group-products", always, [](Graph& g, Context& c) { group_products(g, c.sites); }},
    // Once views can't hide a concatenation, and before any kernel has worked out the strides at which it reads one.
    {"grow-in-place", when_fusing,
     [](Graph& g, Context& c) {
       if (&g == c.whole) c.growing = grow_in_place(g);
     }},
    {"inline-maps", when_fusing, plain<inline_maps>},
    {"merge-products", when_fusing, [](Graph& g, Context& c) { merge_products(g, c.advice, c.precision_of); }},
    {"pair-columns", if_pairing, [](Graph& g, Context& c) { pair_columns(g, c.advice, c.precision_of); }},
    // Before its products are narrowed, packed or split, which would hide it.
    {"fuse-attention", when_fusing,
     [](Graph& g, Context& c) { fuse_attention(g, c.advice, c.precision_of, c.sites, c.on_refusal); }},
    // These make copies of operands, which inlining would undo.
    {"narrow-operands", if_rounding, [](Graph& g, Context& c) { narrow_operands(g, c.precision_of); }},
    {"transpose-operands", if_transposing,
     [](Graph& g, Context& c) { transpose_operands(g, c.advice, c.precision_of); }},
    // Before a product is cut into pieces, which then share one copy of its codes.
    {"pack-codes", if_coding, [](Graph& g, Context& c) { pack_codes(g, c.advice); }},
    // Once the copies of the weights are made, so that they stay outside its loops.
    {"chunk-rows", when_fusing, [](Graph& g, Context& c) { &g == c.root ? chunk_rows(g) : void(); }},
    {"split-products", if_splitting, [](Graph& g, Context& c) { split_products(g, c.advice); }},
    {"pack-weights", if_packing, [](Graph& g, Context& c) { pack_weights(g, c.advice, c.precision_of); }},
    {"split-extremes", with_bytes, plain<split_extremes>},
    {"split-reductions", always, [](Graph& g, Context& c) { split_reductions(g, c.advice); }},
    // Products that share an operand have each made their own copy of it.
    {"merge-duplicates-2", always, merging},
    {"form-kernels", always,
     [](Graph& g, Context& c) {
       form_kernels(g, c.advice, c.precision_of, c.sites, {c.fuse, c.scopes, c.on_refusal, c.advice.pairs_columns});
     }},
    // No statement is left from here on.
    {"pad-in-place", with_padded_bytes, plain<pad_in_place>},
    {"fuse-appends", when_fusing, plain<fuse_appends>},
    {"lower-sweeps", always, [](Graph& g, Context& c) { lower_sweeps(g, c.advice); }},
    {"defer-guarded-checks", always, plain<defer_guarded_checks>},
    {"share-kernel-families", always, plain<share_kernel_families>},
    // Last, since it depends on the order of a kernel's stores and on the offsets of its reads.
    {"update-in-place", always, plain<allow_updates_in_place>},
};

// Times a pass, verifies what it leaves, and names it if that is broken.
void run_pass(const Pass& pass, Context& context) {
  const Stopwatch watch;
  try {
    for_each_graph(*context.root, [&](Graph& graph) { pass.run(graph, context); });
    verify(*context.root);
  } catch (InternalError& error) {
    error.message += fmt::format(" (in the pass {})", pass.name);
    throw;
  }
  if (context.after_pass) context.after_pass(pass.name, watch.milliseconds(), *context.root);
}

// Returns false if it was told to stop at one of these.
bool run_passes(std::span<const Pass> passes, Graph& graph, Context& context) {
  context.root = &graph;
  context.advice = context.advise(context.target);
  if (!context.fuse) context.advice.enough_recurrent_elements.reset();
  for (const Pass& pass : passes) {
    if (pass.applies(context)) run_pass(pass, context);
    if (pass.name == context.stop_after) return false;
  }
  return true;
}

}  // namespace

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const Pass& pass : kGraphPasses) names.emplace_back(pass.name);
  for (const Pass& pass : kDevicePasses) names.emplace_back(pass.name);
  return names;
}

GrowingValues lower_to_kernels(Graph& graph, const PassOptions& options) {
  if (const std::string& last = options.stop_after; !last.empty() && std::ranges::count(pass_names(), last) == 0) {
    InputError error(fmt::format("unknown pass {}{}", quote(last), suggestion(last, pass_names())));
    error.notes.push_back({.message = "the passes are " + join(pass_names(), ", ")});
    throw std::move(error);
  }
  HEDDLE_ASSERT(options.advise);
  Context context{options};
  context.whole = &graph;
  context.precision_of = [&](const Origin& origin) {
    return options.scopes.resolve(origin.scope).precision.value_or(options.precision);
  };
  if (!run_passes(kGraphPasses, graph, context)) return {};
  if (graph.parts.empty()) run_passes(kDevicePasses, graph, context);
  for (const auto& part : graph.parts) {
    context.target = part->target;
    run_passes(kDevicePasses, part->graph, context);
  }
  return context.growing;
}

}  // namespace heddle
