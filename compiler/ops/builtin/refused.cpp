// Ops that are known by name, so that the refusal can give its reason.

#include "compiler/ops/builtin/definition.h"
#include "compiler/ops/builtin/families.h"

namespace heddle::builtin {
namespace {

void refuse(Expansion&) {
  fail_input("the shape of its result depends on run-time data, and every shape must be known when compiling");
}

constexpr std::string_view kDoc = "Refused: the shape of its result depends on run-time data.";

constexpr Definition kOps[] = {
    {"NonZero", "X -> Y", kDoc, refuse},
    {"Compress", "input condition:bool -> output; axis:i64", kDoc, refuse},
    {"Unique", "X -> Y indices? inverse_indices? counts?; axis:i64 sorted=1", kDoc, refuse},
    {"NonMaxSuppression",
     "boxes scores max_output_boxes_per_class? iou_threshold? score_threshold? -> selected_indices; center_point_box=0",
     kDoc, refuse},
};

}  // namespace

void add_refused(Registry& registry) { add_all(registry, kOps); }

}  // namespace heddle::builtin
