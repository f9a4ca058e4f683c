// Steps on the caller's streams, and the CUDA graphs that replay them. These tests need the stand-in driver, which
// counts calls, and fails work that touches what another stream has in flight with no wait between the two.
#include <array>
#include <bit>

#include <doctest/doctest.h>

#include "tests/runtime/caller.h"
#include "tests/runtime/programs.h"

namespace heddle::testing {
namespace {

// An application that makes x on one stream, and takes y on a stream.
struct Pipeline {
  Pipeline() {
    REQUIRE(has_stand_in());
    REQUIRE(bind_dense(session, "x", {4}, x) == "ok");
    REQUIRE(said(heddle_bind_device_output(session.get(), "y", y, 16)) == "ok");
  }

  // "ok", or why the emulator refused it.
  std::string copy(void* to, const void* from, CUstream on) const {
    const CUresult result = caller.context().call(&Driver::memcpy_dtod_async, std::bit_cast<CUdeviceptr>(to),
                                                  std::bit_cast<CUdeviceptr>(from), 16, on);
    return result == CUDA_SUCCESS ? "ok" : result == CUDA_ERROR_LAUNCH_FAILED ? "race" : "other";
  }
  std::string step(CUstream on) const { return said(heddle_step_on_stream(session.get(), on)); }
  void wait(CUstream on) const { caller.context().require("waiting", &Driver::stream_synchronize, on); }
  // From now on the steps use x and y in place.
  void warm_up() const {
    for (int i = 0; i < 5; ++i) REQUIRE(said(heddle_step(session.get())) == "ok");
  }

  Caller caller{"cuda"};
  float *source = caller.allocate({1, 2, 3, 4}), *x = caller.allocate(Floats(4));
  float *y = caller.allocate(Floats(4)), *sink = caller.allocate(Floats(4));
  std::shared_ptr<CUstream_st> stream = caller.context().make_stream(), other = caller.context().make_stream();
  SessionOwner session = caller.load(example_program("sm_80"));
};

int64_t host_waits() {
  return Caller::calls("stream_synchronize") + Caller::calls("event_synchronize") + Caller::calls("ctx_synchronize");
}

TEST_CASE("caller's stream: a step follows it and holds it up, and the host doesn't wait" * doctest::skip()) {
  for (const int kind : {0, 1, 2}) {
    CAPTURE(kind);
    const Pipeline app;
    const std::array<void*, 3> streams = {app.stream.get(), nullptr, heddle_stream(app.session.get())};
    auto* const stream = static_cast<CUstream>(streams[kind]);
    const int64_t waits = host_waits();
    // The first steps copy, the next run in place, and the last are replayed.
    for (int i = 0; i < 8; ++i) {
      CHECK(app.copy(app.x, app.source, stream) == "ok");
      CHECK(app.step(stream) == "ok");
      CHECK(app.copy(app.sink, app.y, stream) == "ok");
    }
    CHECK(host_waits() == waits);
    app.wait(stream);
    CHECK(app.caller.read(app.sink, 4) == Floats{22, 44, 66, 88});
    CHECK(said(heddle_wait(app.session.get())) == "ok");
  }
}

TEST_CASE("caller's stream: the emulator catches a missing wait on either side" * doctest::skip()) {
  for (const bool is_in_place : {false, true}) {
    CAPTURE(is_in_place);
    for (const bool is_before : {true, false}) {
      CAPTURE(is_before);
      const Pipeline app;
      if (is_in_place) app.warm_up();
      if (is_before) {
        CHECK(app.copy(app.x, app.source, app.other.get()) == "ok");
        const std::string outcome = app.step(app.stream.get());
        CAPTURE(outcome);
        CHECK((outcome.starts_with("3: ") && outcome.find("CUDA_ERROR_LAUNCH_FAILED") != std::string::npos));
      } else {
        CHECK(app.step(app.stream.get()) == "ok");
        CHECK(app.copy(app.sink, app.y, app.other.get()) == "race");
        CHECK(app.copy(app.x, app.source, app.other.get()) == "race");
      }
    }
  }
}

TEST_CASE("caller's stream: a failed check is reported by the next wait" * doctest::skip()) {
  const Pipeline app;
  app.caller.write(app.x, {-1, 0, 0, 0});
  CHECK(app.step(app.stream.get()) == "ok");
  CHECK(app.copy(app.x, app.source, app.stream.get()) == "ok");
  CHECK(app.step(app.stream.get()) == "ok");
  CHECK(said(heddle_wait(app.session.get())) == "3: a value is negative");
  CHECK(app.step(app.stream.get()) == "ok");
  CHECK(output_of(app.session, "y") == Floats{22, 44, 66, 88});
}

TEST_CASE("caller's stream: one that is captured or destroyed is refused" * doctest::skip()) {
  const Pipeline app;
  const Context& context = app.caller.context();
  CUstream blocking = nullptr;
  context.require("making a stream", &Driver::stream_create, &blocking, CU_STREAM_DEFAULT);
  context.require("capturing", &Driver::stream_begin_capture, blocking, CU_STREAM_CAPTURE_MODE_GLOBAL);
  // The legacy stream would wait for the one that is being captured.
  for (CUstream stream : {blocking, CUstream()})
    CHECK(app.step(stream) == "2: the stream is being captured, and a step can't be part of another graph");
  CUgraph graph = nullptr;
  CHECK(context.call(&Driver::stream_end_capture, blocking, &graph) == CUDA_SUCCESS);
  context.call(&Driver::graph_destroy, graph);
  context.call(&Driver::stream_destroy, blocking);
  CHECK(app.step(blocking) == "2: the stream is not one of cuda:0");

  Floats collected(4);
  CHECK(said(heddle_collect_output(app.session.get(), "y", collected.data(), 16)) == "ok");
  CHECK(app.step(nullptr) == "2: an output is to be collected, which needs heddle_run");
  CHECK(said(heddle_step(app.session.get())) == "ok");
  CHECK(app.step(nullptr) == "ok");
}

TEST_CASE("caller's stream: replay survives a change of pointers" * doctest::skip()) {
  Pipeline app;
  std::vector<float*> xs, ys;
  // Each pair is used for so many steps in turn. It gives the graphs that were made and launched, and the copies.
  const auto rotate = [&](size_t pairs, int steps) {
    while (xs.size() < pairs) {
      xs.push_back(app.caller.allocate(Floats(4)));
      ys.push_back(app.caller.allocate(Floats(4)));
    }
    const auto counts = [] {
      return std::array{Caller::calls("graph_instantiate"), Caller::calls("graph_launch"),
                        Caller::calls("memcpy_dtod_async")};
    };
    const auto before = counts();
    for (int i = 0; i < steps; ++i) {
      const auto last = static_cast<float>(i + steps);
      app.caller.write(xs[i % pairs], {1, 2, 3, last});
      CHECK(bind_dense(app.session, "x", {4}, xs[i % pairs]) == "ok");
      CHECK(said(heddle_bind_device_output(app.session.get(), "y", ys[i % pairs], 16)) == "ok");
      CHECK(app.step(nullptr) == "ok");
      CHECK(app.caller.read(ys[i % pairs], 4) == Floats{22, 44, 66, 80 + 2 * last});
      CHECK(said(heddle_wait(app.session.get())) == "ok");
    }
    const auto after = counts();
    return Shape{after[0] - before[0], after[1] - before[1], after[2] - before[2]};
  };
  // Pointers that never come again share one graph, and each step copies x in and y out. The first two steps queue the
  // program's own copy too.
  CHECK(rotate(40, 40) == Shape{1, 39, 82});
  // Three pairs that recur get a graph each, and then nothing is copied.
  CHECK(rotate(3, 15)[0] == 3);
  CHECK(rotate(3, 30) == Shape{0, 30, 0});
}

}  // namespace
}  // namespace heddle::testing
