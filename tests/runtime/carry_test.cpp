// Outputs that become the next step's inputs, by a copy or in place.
#include <array>
#include <functional>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <heddle/heddle.h>

#include "runtime/emulator/emulator.h"
#include "runtime/execution/loaded_program.h"
#include "runtime/program/file.h"
#include "runtime/session.h"
#include "runtime/state_file.h"
#include "runtime/steps.h"
#include "tests/runtime/programs.h"
#include "tests/runtime/ranged_programs.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

using Floats = std::vector<double>;

void for_each_decoder(int64_t most, const std::function<void(const Program&, const Device&)>& test) {
  for_each_device([&](const std::string& target, const Device& device) {
    for (const bool grows_in_place : {false, true}) {
      CAPTURE(grows_in_place);
      test(decoder(target, most, grows_in_place).program, device);
    }
  });
}

Floats step_with(Session& session, const Tensor& x) {
  session.set_input("x", x);
  session.step();
  return session.output(0).floats();
}

TEST_CASE("carry: a cache starts empty, grows, and fails when it passes its range") {
  for_each_decoder(3, [](const Program& program, const Device& device) {
    Session session(program, device);
    session.carry("present", "cache");
    CHECK(step_with(session, counting({2, 2})) == Floats{1, 2, 3, 4});
    CHECK(step_with(session, counting({2, 1}, 5)) == Floats{1, 2, 5, 3, 4, 6});
    CHECK_THROWS_WITH_AS(step_with(session, counting({1, 1})),
                         "the dim 'batch' is 2 in axis 0 of the input 'cache', and 1 in axis 0 of the input 'x'",
                         InputError);
    const Floats last = {1, 2, 5, 7, 3, 4, 6, 8};
    CHECK(step_with(session, counting({2, 1}, 7)) == last);
    CHECK_THROWS_WITH_AS(
        session.step(),
        "the output 'present' can't be carried to the input 'cache': its dim 'past' is 4, outside its range 0..3",
        RunError);

    session.set_input("cache", counting({3, 1}, 10));
    CHECK(session.output(0).floats() == last);
    CHECK(step_with(session, counting({3, 1})) == Floats{10, 1, 11, 2, 12, 3});
  });
}

TEST_CASE("carry: without one, a cache keeps the value that it was given") {
  for_each_decoder(3, [](const Program& program, const Device& device) {
    Session session(program, device);
    session.set_input("cache", counting({2, 1}));
    CHECK(step_with(session, counting({2, 2}, 5)) == Floats{1, 5, 6, 2, 7, 8});
    CHECK(step_with(session, counting({2, 1}, 8)) == Floats{1, 8, 2, 9});
  });
}

TEST_CASE("carry: two outputs trade places") {
  for_each_decoder(9, [](const Program& program, const Device& device) {
    Session session(program, device);
    session.carry("echo", "cache");
    session.carry("present", "x");
    session.set_input("cache", counting({2, 1}));
    CHECK(step_with(session, counting({2, 1}, 3)) == Floats{1, 3, 2, 4});
    session.step();
    CHECK(session.output(0).floats() == Floats{3, 1, 3, 4, 2, 4});
  });
}

TEST_CASE("carry: two caches that grow in place trade places") {
  for_each_device([](const std::string& target, const Device& device) {
    Draft draft = decoder(target, 4, true);
    const Live batch{0}, past{1}, tokens{2}, total{3};
    draft.input("other", {batch, past});
    draft.output("other present", {batch, total});
    draft.program.growths.push_back({.input = 2, .output = 2, .axis = 1, .capacity = 8});
    const Slice x = std::get<Copy>(draft.program.step[1].action).from;
    draft.place(x, {Storage::Output, 2, 0, 96}, batch, tokens, past, draft.number(8));
    Session session(draft.program, device);
    session.carry("present", "other");
    session.carry("other present", "cache");
    session.set_input("cache", counting({2, 1}, 10));
    session.set_input("other", counting({2, 1}, 20));
    step_with(session, counting({2, 1}));
    CHECK(step_with(session, counting({2, 1}, 3)) == Floats{20, 1, 3, 21, 2, 4});
    CHECK(session.output(2).floats() == Floats{10, 1, 3, 11, 2, 4});
  });
}

TEST_CASE("carry: growing in place moves no bytes") {
  static int copies = 0;
  const Emulator emulator({});
  Driver driver = Emulator::driver();
  driver.memcpy_dtod_async = [](auto... arguments) {
    ++copies;
    return Emulator::driver().memcpy_dtod_async(arguments...);
  };
  for (const bool grows_in_place : {true, false}) {
    const auto state =
        load_on_device(decoder("sm_80", 9, grows_in_place).program,
                       make_cuda_backend(driver, {.kind = DeviceKind::Cuda, .ordinal = emulator.ordinal()}));
    state->carry(std::array{Carry{0, 0}});
    CHECK(copies == (grows_in_place ? 0 : 1));
  }
}

TEST_CASE("carry: queued steps each see their own sizes, and a GPU replays nearly all of them") {
  constexpr int64_t kSteps = 200;
  for_each_decoder(kSteps, [&](const Program& program, const Device& device) {
    Session session(program, device);
    session.carry("present", "cache");
    run_steps(session, {.steps = kSteps, .streams = {{"x", counting({kSteps, 1, 1})}}});
    CHECK((session.output(0) == counting({1, kSteps})));
    if (device.kind != DeviceKind::Cpu) CHECK(session.tally().replayed_steps >= kSteps * 85 / 100);
  });
}

TEST_CASE("carry: a fixed input starts as zeros") {
  for_each_device([](const std::string& target, const Device& device) {
    Session session(example_program(target), device);
    session.carry("y", "x");
    run_steps(session, {.steps = 3});
    // Each step gives 2x + 2w.
    CHECK(session.output(0).floats() == Floats{140, 280, 420, 560});

    CHECK_THROWS_WITH_AS(step_with(session, counting({4}, -1)), "a value is negative", RunError);
    CHECK_THROWS_WITH_AS(session.step(),
                         "a step failed part of the way through, so the carried values are spoilt; load a state",
                         RunError);
    session.restore({});
    session.step();
    CHECK(session.output(0).floats() == Floats{20, 40, 60, 80});
  });
}

TEST_CASE("carry: ports that can never fit are refused at once") {
  Draft draft = decoder("cpu", 3, false);
  draft.input("whole", {{0}, {1}}, DType::I32);
  draft.input("row", {{1}});
  draft.input("wide", {draft.number(4), {1}});
  Session session(draft.program, find_device("cpu", 1));
  const std::string start = "the output 'echo' can't be carried to the input ";
  CHECK_THROWS_WITH_AS(session.carry("echo", "whole"),
                       (start + "'whole': expected i32[batch,past], found f32[batch,tokens]").c_str(), InputError);
  CHECK_THROWS_WITH_AS(session.carry("echo", "row"),
                       (start + "'row': expected f32[past], found f32[batch,tokens]").c_str(), InputError);
  CHECK_THROWS_WITH_AS(session.carry("echo", "wide"),
                       (start + "'wide': expected f32[4,past], found f32[batch,tokens]").c_str(), InputError);
  session.carry("echo", "cache");
  CHECK_THROWS_WITH_AS(session.carry("present", "cache"), "the input 'cache' is carried from both 'echo' and 'present'",
                       InputError);
}

TEST_CASE("carry: a state holds the carried values") {
  const TemporaryFolder folder;
  for_each_decoder(9, [&](const Program& program, const Device& device) {
    Session first(program, device), second(program, device);
    first.carry("present", "cache");
    CHECK(first.snapshot().carried.empty());
    step_with(first, counting({2, 2}));
    save_state(first.snapshot(), folder / "state");
    CHECK_THROWS_WITH_AS(load_state(second, folder / "state"),
                         "the state has a carried value for the input 'cache', to which nothing is carried",
                         InputError);
    second.carry("present", "cache");
    step_with(first, counting({2, 3}, 20));
    for (Session* session : {&first, &second}) {
      load_state(*session, folder / "state");
      CHECK((session->snapshot().carried.at(0).tensor == counting({2, 2})));
      CHECK(step_with(*session, counting({2, 1}, 5)) == Floats{1, 2, 5, 3, 4, 6});
      CHECK(session->steps_taken() == 2);
    }
  });
}

TEST_CASE("C API: shapes, ranges and carries") {
  const TemporaryFolder folder;
  write_program(folder / "program", decoder("cpu", 9, true).program);
  heddle_session* session = nullptr;
  REQUIRE(heddle_load((folder / "program").c_str(), nullptr, 1, &session) == HEDDLE_OK);
  const auto outcome = [](heddle_status status) { return std::to_string(status) + ": " + heddle_last_error(); };
  const heddle_dim& total = heddle_output(session, 0)->dims[1];
  CHECK(fmt::format("{} {}..{}", total.name, total.low, total.high) == "past+tokens 1..13");

  const std::array<float, 4> x = {1, 2, 3, 4};
  std::array<int64_t, 2> shape = {1, 5};
  CHECK(outcome(heddle_bind_shaped_input(session, "x", 2, shape.data(), x.data(), 20)) ==
        "2: the input 'x': its dim 'tokens' is 5, outside its range 1..4");
  shape = {1, 2};
  CHECK(outcome(heddle_bind_shaped_input(session, "x", 1, shape.data(), x.data(), 8)) ==
        "2: the input 'x': expected rank 2, found 1");
  CHECK(outcome(heddle_bind_shaped_input(session, "x", 2, shape.data(), x.data(), 16)) ==
        "2: the input 'x': expected 8 bytes for f32[1,2], found 16");
  CHECK(heddle_bind_shaped_input(session, "x", 2, shape.data(), x.data(), 8) == HEDDLE_OK);
  CHECK(heddle_carry(session, "present", "cache") == HEDDLE_OK);
  CHECK(heddle_step(session) == HEDDLE_OK);

  std::array<float, 10> collected{};
  CHECK(heddle_stream_shaped_input(session, "x", 2, shape.data(), x.data(), sizeof x) == HEDDLE_OK);
  CHECK(heddle_collect_output(session, "present", collected.data(), sizeof collected) == HEDDLE_OK);
  CHECK(heddle_run(session, 2, nullptr) == HEDDLE_OK);
  CHECK(collected == std::array<float, 10>{1, 2, 3, 4, 1, 2, 3, 4, 1, 2});
  size_t bytes = 0;
  CHECK(heddle_output_shape(session, "present", shape.data(), &bytes) == HEDDLE_OK);
  CHECK((shape == std::array<int64_t, 2>{1, 6} && bytes == 24));
  CHECK(outcome(heddle_read_output(session, "present", collected.data(), 40)) ==
        "2: the output 'present': expected 24 bytes for f32[1,6], found 40");
  CHECK(heddle_read_output(session, "present", collected.data(), bytes) == HEDDLE_OK);
  CHECK(heddle_collect_output(session, "present", collected.data(), 8) == HEDDLE_OK);
  CHECK(outcome(heddle_step(session)) ==
        "3: the output 'present' of step 4 has 32 bytes, and there is room left to collect 8");
  heddle_free(session);
}

}  // namespace
}  // namespace heddle::testing
