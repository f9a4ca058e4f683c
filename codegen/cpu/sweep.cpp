#include "codegen/loop/sweep.h"

#include "codegen/cpu/forms.h"

namespace heddle::cpu {

Choice build(Nest& nest, const SweepKernel& kernel, std::optional<Config>) {
  constexpr int64_t kGrain = 1024, kStepsPerTask = 16384;
  Block items{1};
  loop::build_sweep(nest.builder, nest.lowering, kernel, kGrain, [&](int64_t count, int64_t steps, const auto& body) {
    items = cut(count, ceil_div(kStepsPerTask, steps));
    nest.tasks({items.count()}, [&](const Terms& task) { nest.elements(items.at(task[0]), body); });
  });
  return {Config::Lines, std::to_string(items.size) + " a task"};
}

}  // namespace heddle::cpu
