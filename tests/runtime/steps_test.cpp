// When the host waits for steps, and what it replays.
#include "runtime/steps.h"

#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "runtime/device/backend.h"

namespace heddle::testing {
namespace {

// Its one output is always false.
class CountingStepper final : public Stepper {
 public:
  explicit CountingStepper(std::vector<Port> inputs) { program_.inputs = std::move(inputs); }
  const Program& program() const override { return program_; }

  int64_t waits = 0;

 private:
  SizeValues& step_sizes() override { return sizes_; }
  void store_input(size_t /*index*/, const Tensor& /*tensor*/) override {}
  void carry_outputs(std::span<const Carry> /*carries*/) override {}
  void start_step() override {}
  void finish_steps() override { ++waits; }
  void copy_output(size_t /*index*/, std::span<std::byte> buffer) const override { buffer[0] = {}; }
  void copy_variable(size_t /*index*/, std::span<std::byte> /*buffer*/) const override {}
  void store_variable(size_t /*index*/, const Tensor& /*tensor*/) override {}

  Program program_{.outputs = {{"done", {DType::Bool}}}};
  SizeValues sizes_{program_};
};

TEST_CASE("a run waits for each step only if it has to look at each") {
  constexpr int64_t kSteps = 10'000;
  const auto waits = [&](StepPlan plan) {
    CountingStepper stepper(std::vector<Port>(plan.streams.size(), {"x", {DType::I64}}));
    plan.steps = kSteps;
    CHECK(run_steps(stepper, plan) == kSteps);
    return stepper.waits;
  };
  CHECK(waits({}) < kSteps / 10);
  CHECK(waits({.streams = {{"x", Tensor::of_ints({1, 2})}}, .now_and_then = [](int64_t) {}}) < kSteps / 10);
  CHECK(waits({.until = "done"}) == kSteps);
  CHECK(waits({.after_each = [](int64_t) {}}) == kSteps);
}

TEST_CASE("a GPU replays a recording without its host code, and after a failed capture too") {
  const std::unique_ptr<Backend> backend = make_cuda_backend(find_device("emu"));
  const DeviceBuffer from = *backend->allocate(1), to = *backend->allocate(1);
  // Waiting can't be captured, so the function itself comes back.
  int waits = 0;
  backend->record([&] {
    backend->synchronize();
    ++waits;
  })();
  CHECK(waits == 1);
  int calls = 0;
  const std::function<void()> replay = backend->record([&] {
    ++calls;
    backend->copy(to.address, from.address, 1);
  });
  for (const std::byte sent : {std::byte{5}, std::byte{6}}) {
    std::byte received{};
    backend->upload(from.address, {&sent, 1});
    replay();
    backend->download({&received, 1}, to.address);
    CHECK(received == sent);
  }
  CHECK(calls == 1);
}

}  // namespace
}  // namespace heddle::testing
