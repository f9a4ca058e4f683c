// What sessions share, what outlives them, and how a step is cut short.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include <doctest/doctest.h>

#include "runtime/program/file.h"
#include "tests/runtime/caller.h"
#include "tests/runtime/programs.h"
#include "tests/runtime/ranged_programs.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

using BufferOwner = std::unique_ptr<heddle_buffer, decltype(&heddle_buffer_free)>;

BufferOwner keep(const SessionOwner& session, const char* name) {
  heddle_buffer* buffer = nullptr;
  REQUIRE(said(heddle_keep_output(session.get(), name, &buffer)) == "ok");
  return {buffer, heddle_buffer_free};
}

Floats y_for(const SessionOwner& session, const Floats& x) {
  REQUIRE(said(heddle_bind_input(session.get(), "x", x.data(), 16)) == "ok");
  REQUIRE(said(heddle_step(session.get())) == "ok");
  return output_of(session, "y");
}

// A real GPU's free memory moves in large steps, and with other processes. The sanitizers' heap is not counted at all.
bool can_measure(const Caller& caller) { return caller.is_gpu() ? has_stand_in() : caller.bytes_in_use() > 0; }

TEST_CASE("caller's sessions: they share their weights, and may go in either order") {
  constexpr int64_t kWeights = 4 << 20;
  for_each_caller([&](Caller& caller) {
    // y = x + p + w, where p = w + w was prepared, and both are large.
    Program program = example_program(caller.target());
    std::vector<double> weights = {10, 20, 30, 40};
    weights.resize(kWeights / 4 / 64);
    program.constants = {Tensor::of_floats(weights)};
    program.prepared_bytes = kWeights;
    program.step[1] =
        add_instruction("y", {Storage::Arena, 0, 256, 16}, {Storage::Constant, 0, 0, 16}, {Storage::Output, 0, 0, 16});
    Program changed = program;
    weights[0] = 100;
    changed.constants = {Tensor::of_floats(weights)};

    for (const bool first_goes_first : {true, false}) {
      const int64_t start = caller.bytes_in_use();
      SessionOwner first = caller.load(program);
      const int64_t with_one = caller.bytes_in_use();
      SessionOwner second = caller.load(program);
      if (can_measure(caller)) {
        CHECK(with_one - start >= kWeights);
        CHECK(caller.bytes_in_use() - with_one < kWeights / 64);
      }
      CHECK(y_for(caller.load(changed), {1, 2, 3, 4}) == Floats{301, 62, 93, 124});
      CHECK(y_for(first, {1, 2, 3, 4}) == Floats{31, 62, 93, 124});
      CHECK(y_for(second, {0, 0, 0, 0}) == Floats{30, 60, 90, 120});
      CHECK(output_of(first, "y") == Floats{31, 62, 93, 124});
      (first_goes_first ? first : second).reset();
      CHECK(y_for(first ? first : second, {5, 5, 5, 5}) == Floats{35, 65, 95, 125});
      CHECK(y_for(caller.load(program), {0, 0, 0, 0}) == Floats{30, 60, 90, 120});
      first.reset();
      second.reset();
      if (can_measure(caller)) CHECK(caller.bytes_in_use() - start < kWeights / 64);
    }
  });
}

TEST_CASE("caller's sessions: each has its own variables") {
  for_each_caller([](Caller& caller) {
    Program program = example_program(caller.target());
    const Slice x{Storage::Input, 0, 0, 16}, total{Storage::Variable, 0, 0, 16}, y{Storage::Output, 0, 0, 16};
    program.variables = {{"total", 0}};
    program.step = {add_instruction("sum", x, total, y), {Copy{y, total}}};
    const SessionOwner first = caller.load(program);
    CHECK(y_for(first, {1, 1, 1, 1}) == Floats{11, 21, 31, 41});
    CHECK(y_for(caller.load(program), {2, 2, 2, 2}) == Floats{12, 22, 32, 42});
    CHECK(y_for(first, {1, 1, 1, 1}) == Floats{12, 22, 32, 42});
  });
}

TEST_CASE("caller's sessions: threads may load one program at once") {
  const TemporaryFolder folder;
  const std::string path = folder / "program";
  write_program(path, example_program("cpu"));
  const Caller caller("cpu");
  const auto work = [&] {
    for (int i = 0; i < 50; ++i) CHECK(y_for(caller.load(path), {1, 2, 3, 4}) == Floats{22, 44, 66, 88});
  };
  const std::jthread first(work), second(work);
}

TEST_CASE("caller's buffers: later steps leave them alone, and they outlive their session") {
  for_each_caller([](Caller& caller) {
    const int64_t start = caller.bytes_in_use();
    SessionOwner session = caller.load(example_program(caller.target()));
    heddle_buffer* none = nullptr;
    CHECK(said(heddle_keep_output(session.get(), "y", &none)) == "2: there are no outputs until a step has succeeded");
    CHECK(heddle_buffer_data(none) == nullptr);
    y_for(session, {1, 2, 3, 4});
    BufferOwner first = keep(session, "y");
    CHECK(bind_dense(session, "x", {4}, heddle_buffer_data(first.get())) == "ok");
    CHECK(said(heddle_step_on_stream(session.get(), nullptr)) == "ok");
    BufferOwner second = keep(session, "y");
    for (int i = 0; i < 100; ++i) keep(session, "copy");
    session.reset();
    CHECK(caller.read(heddle_buffer_data(first.get()), 4) == Floats{22, 44, 66, 88});
    std::jthread([&] { first.reset(); }).join();
    CHECK(caller.read(heddle_buffer_data(second.get()), 4) == Floats{64, 128, 192, 256});
    // One buffer doesn't hold on to the memory of the others.
    if (caller.is_gpu() && has_stand_in()) CHECK(caller.bytes_in_use() - start == 512);
    second.reset();
    if (caller.is_gpu() && has_stand_in()) CHECK(caller.bytes_in_use() == start);
  });
}

TEST_CASE("caller's buffers: a value that grows in place is kept dense") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(decoder(caller.target(), 16, true).program);
    CHECK(bind_dense(session, "cache", {2, 2}, caller.allocate({1, 2, 4, 5})) == "ok");
    CHECK(bind_dense(session, "x", {2, 1}, caller.allocate({3, 6})) == "ok");
    CHECK(said(heddle_step(session.get())) == "ok");
    CHECK(caller.read(heddle_buffer_data(keep(session, "present").get()), 6) == Floats{1, 2, 3, 4, 5, 6});
  });
}

TEST_CASE("caller's buffers: an emulated session takes its own, and refuses another's") {
  const Caller caller("emu");
  const SessionOwner first = caller.load(example_program("sm_80")), second = caller.load(example_program("sm_80"));
  CHECK(heddle_gpu(first.get()) == -1);
  y_for(first, {1, 2, 3, 4});
  y_for(second, {0, 0, 0, 0});
  const BufferOwner own = keep(first, "y"), foreign = keep(second, "y");
  CHECK(bind_dense(first, "x", {4}, heddle_buffer_data(foreign.get())) ==
        "2: the input 'x': it is not in a GPU's memory");
  CHECK(bind_dense(first, "x", {4}, heddle_buffer_data(own.get())) == "ok");
  for (int i = 0; i < 6; ++i) {
    CHECK(said(heddle_step_on_stream(first.get(), nullptr)) == "ok");
    CHECK(output_of(first, "y") == Floats{64, 128, 192, 256});
  }
}

TEST_CASE("caller's buffers: one is not used again while the caller's stream may read it" * doctest::skip()) {
  Caller caller("cuda");
  const SessionOwner session = caller.load(example_program("sm_80"));
  y_for(session, {1, 2, 3, 4});
  const auto stream = caller.context().make_stream();
  const auto sink = reinterpret_cast<CUdeviceptr>(caller.allocate(Floats(4)));
  const int64_t allocations = Caller::calls("mem_alloc");
  for (int i = 0; i < 1000; ++i) {
    const BufferOwner buffer = keep(session, "y");
    caller.context().require("copying", &Driver::memcpy_dtod_async, sink,
                             reinterpret_cast<CUdeviceptr>(heddle_buffer_data(buffer.get())), 16, stream.get());
  }
  CHECK(Caller::calls("mem_alloc") - allocations == 64);
}

TEST_CASE("caller's sessions: 100,000 steps take no more memory") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(example_program(caller.target()));
    // Each address comes up often enough to get a graph, and there are more of them than a session keeps.
    constexpr int kAddresses = 200, kStepsEach = 50;
    const float* xs = caller.allocate(Floats(size_t{kAddresses} * 64, 1));
    float* y = caller.allocate(Floats(4));
    CHECK(said(heddle_bind_device_output(session.get(), "y", y, 16)) == "ok");
    const auto take_10000_steps = [&] {
      int failures = 0;
      for (int64_t address = 0; address < kAddresses; ++address) {
        failures += bind_dense(session, "x", {4}, xs + address * 64) != "ok" ? 1 : 0;
        for (int i = 0; i < kStepsEach; ++i) failures += heddle_step_on_stream(session.get(), nullptr);
        keep(session, "copy");
      }
      CHECK(failures == 0);
    };
    const auto graphs = [] {
      return has_stand_in() ? Caller::calls("graph_instantiate") - Caller::calls("graph_exec_destroy") : 0;
    };
    const Caller host("cpu");
    take_10000_steps();
    const int64_t on_device = caller.bytes_in_use(), on_host = host.bytes_in_use(), live_graphs = graphs();
    for (int i = 0; i < 9; ++i) take_10000_steps();
    CHECK(heddle_step_count(session.get()) == 100'000);
    CHECK(caller.read(y, 4) == Floats{22, 42, 62, 82});
    CHECK(graphs() == live_graphs);
    CHECK(live_graphs <= 64);
    if (caller.is_gpu() && has_stand_in()) CHECK(caller.bytes_in_use() == on_device);
    // The heap's caches vary by a little, but not by a byte for each step.
    CHECK(host.bytes_in_use() - on_host < 90'000);
  });
}

TEST_CASE("caller's sessions: 1,000 loads take no more memory") {
  for_each_caller([](Caller& caller) {
    if (caller.is_gpu() && !has_stand_in()) return;
    const TemporaryFolder folder;
    const std::string path = folder / "program";
    write_program(path, example_program(caller.target()));
    const auto load = [&](int times) {
      for (int i = 0; i < times; ++i) {
        const SessionOwner session = caller.load(path);
        y_for(session, {1, 2, 3, 4});
        keep(session, "y");
      }
    };
    const auto mappings = [] { return std::ranges::count(read_text("/proc/self/maps"), '\n'); };
    load(50);
    const int64_t mapped = mappings(), bytes = caller.bytes_in_use();
    load(1000);
    // The heap's smallest block has 32 bytes.
    CHECK(caller.bytes_in_use() - bytes < (caller.is_gpu() ? 1 : 32'000));
    CHECK(mappings() - mapped < 10);
  });
}

struct Interrupter {
  static int ask(void* data) {
    auto& self = *static_cast<Interrupter*>(data);
    CHECK(std::this_thread::get_id() == self.thread);
    return ++self.calls >= self.patience ? 1 : 0;
  }

  int calls = 0, patience = 2;
  std::thread::id thread = std::this_thread::get_id();
};

// The example's step, `turns` times over.
Program looping(const std::string& target) {
  Program program = example_program(target);
  program.inputs.push_back({"turns", {DType::I64, {}}});
  program.constants.push_back(Tensor::of(Scalar::from_bool(true)));
  const Loop loop{.limit = {Storage::Input, 1, 0, 8},
                  .condition = {Storage::Constant, 1, 0, 1},
                  .may_end_early = false,
                  .length = 3};
  program.step.insert(program.step.begin(), {loop});
  return program;
}

TEST_CASE("caller's interrupt: it ends an endless step, and leaves nothing behind") {
  for_each_caller([](Caller& caller) {
    const SessionOwner session = caller.load(looping(caller.target()));
    // Each turn fails a check too, which must not be left for the next step to report.
    float* x = caller.allocate({-1, 2, 3, 4});
    const int64_t endless = INT64_MAX, once = 1;
    CHECK(bind_dense(session, "x", {4}, x) == "ok");
    CHECK(said(heddle_bind_input(session.get(), "turns", &once, 8)) == "ok");
    for (int i = 0; i < 3; ++i) CHECK(said(heddle_step(session.get())) == "3: a value is negative");

    Interrupter interrupter;
    const auto start = std::chrono::steady_clock::now();
    CHECK(said(heddle_set_interrupt(session.get(), Interrupter::ask, &interrupter)) == "ok");
    CHECK(said(heddle_bind_input(session.get(), "turns", &endless, 8)) == "ok");
    const std::string outcome = said(heddle_step(session.get()));
    CHECK((outcome.starts_with("3: ") && outcome.ends_with("the step was interrupted")));
    CHECK(interrupter.calls == 2);
    CHECK(std::chrono::steady_clock::now() - start > std::chrono::milliseconds(80));

    // The emulator would call this a race if kernels were still in flight.
    caller.write(x, {1, 2, 3, 4});
    CHECK(said(heddle_set_interrupt(session.get(), nullptr, nullptr)) == "ok");
    std::this_thread::sleep_for(std::chrono::milliseconds(60));
    CHECK(said(heddle_bind_input(session.get(), "turns", &once, 8)) == "ok");
    CHECK(said(heddle_step(session.get())) == "ok");
    CHECK(output_of(session, "y") == Floats{22, 44, 66, 88});
    CHECK(interrupter.calls == 2);
  });
}

template <class To, class From>
std::vector<To> converted(heddle_dtype from, heddle_dtype to, const std::vector<From>& values, size_t results = 0) {
  std::vector<To> result(results > 0 ? results : values.size());
  REQUIRE(said(heddle_convert(from, values.data(), to, result.data(), values.size())) == "ok");
  return result;
}

// The codes are worked out from the formats' definitions.
TEST_CASE("C API: conversions round once, to the nearest even") {
  using Halves = std::vector<uint16_t>;
  using Codes = std::vector<uint8_t>;
  CHECK(converted<uint16_t, float>(HEDDLE_F32, HEDDLE_F16, {1, 2049, 2051, 65519, 65520, 0x1p-24F, 0x1p-25F, -0.0F}) ==
        Halves{0x3C00, 0x6800, 0x6802, 0x7BFF, 0x7C00, 1, 0, 0x8000});
  CHECK(converted<uint16_t, double>(HEDDLE_F64, HEDDLE_BF16, {257, 259, 257 + 0x1p-30}) ==
        Halves{0x4380, 0x4382, 0x4381});
  CHECK(converted<float, uint16_t>(HEDDLE_BF16, HEDDLE_F32, {0x3F80, 0xC049}) == Floats{1, -3.140625F});
  CHECK(converted<int8_t, float>(HEDDLE_F32, HEDDLE_I8, {1.9F, -1.9F, 300, -INFINITY, NAN}) ==
        std::vector<int8_t>{1, -1, 127, -128, 0});
  CHECK(converted<uint8_t, int64_t>(HEDDLE_I64, HEDDLE_U8, {257, -1}) == Codes{1, 255});
  CHECK(converted<uint8_t, float>(HEDDLE_F32, HEDDLE_BOOL, {0, 0.5F, NAN}) == Codes{0, 1, 1});
  // Here a Cast would give 448 for 1000, and 0 for 99.
  CHECK(converted<uint8_t, float>(HEDDLE_F32, HEDDLE_F8E4M3, {1, 448, 1000}) == Codes{0x38, 0x7E, 0x7F});
  CHECK(converted<uint8_t, float>(HEDDLE_F32, HEDDLE_U4, {1, 99, 3}, 2) == Codes{0xF1, 0x03});

  float one = 1;
  CHECK(said(heddle_convert(HEDDLE_F32, nullptr, HEDDLE_F16, nullptr, 0)) == "ok");
  CHECK(said(heddle_convert(HEDDLE_F32, &one, HEDDLE_F16, nullptr, 1)) == "2: 'result' is null");
  CHECK(said(heddle_convert(HEDDLE_F32, &one, static_cast<heddle_dtype>(31), &one, 1)) == "2: there is no dtype 31");
}

}  // namespace
}  // namespace heddle::testing
