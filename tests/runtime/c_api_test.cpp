#include <array>
#include <memory>

#include <doctest/doctest.h>
#include <heddle/heddle.h>

#include "runtime/program/file.h"
#include "tests/runtime/programs.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

using Four = std::array<float, 4>;
using Owned = std::unique_ptr<heddle_session, decltype(&heddle_free)>;

Owned load(const std::string& target, const char* device) {
  const TemporaryFolder folder;
  write_program(folder / "program", example_program(target));
  heddle_session* session = nullptr;
  REQUIRE(heddle_load((folder / "program").c_str(), device, 0, &session) == HEDDLE_OK);
  return {session, heddle_free};
}

std::string outcome(heddle_status status) { return std::to_string(status) + ": " + heddle_last_error(); }

TEST_CASE("C API: bind, step and read") {
  for (const Owned& owned : {load("cpu", nullptr), load("sm_80", "emu")}) {
    heddle_session* session = owned.get();
    Four x = {1, 2, 3, 4}, y{};
    for (const float last : {4.0F, 5.0F}) {
      x[3] = last;
      CHECK(heddle_bind_input(session, "x", x.data(), sizeof x) == HEDDLE_OK);
      CHECK(heddle_step(session) == HEDDLE_OK);
      CHECK(heddle_read_output(session, "y", y.data(), sizeof y) == HEDDLE_OK);
      CHECK(y == Four{22, 44, 66, 80 + 2 * last});
    }
  }
}

// total = x + total, which is also the output y.
Owned load_summing(const std::string& target, const char* device) {
  const TemporaryFolder folder;
  Program program = example_program(target);
  const Slice x{Storage::Input, 0, 0, 16}, total{Storage::Variable, 0, 0, 16}, y{Storage::Output, 0, 0, 16};
  program.variables = {{"total", 0}};
  program.step = {add_instruction("sum", x, total, y), {.action = Copy{y, total}}};
  write_program(folder / "program", program);
  heddle_session* session = nullptr;
  REQUIRE(heddle_load((folder / "program").c_str(), device, 0, &session) == HEDDLE_OK);
  return {session, heddle_free};
}

TEST_CASE("C API: each streamed or collected value of a packed type starts a byte") {
  const TemporaryFolder folder;
  Program program;
  program.target = "cpu";
  program.inputs = {{"x", {DType::U4, {3}}}};
  program.outputs = {{"y", {DType::U4, {3}}}};
  program.step = {{.action = Copy{{Storage::Input, 0, 0, 2}, {Storage::Output, 0, 0, 2}}}};
  write_program(folder / "program", program);
  heddle_session* session = nullptr;
  REQUIRE(heddle_load((folder / "program").c_str(), nullptr, 0, &session) == HEDDLE_OK);
  const Owned owned(session, heddle_free);
  CHECK(heddle_input(session, 0)->dtype == HEDDLE_U4);
  CHECK(heddle_input(session, 0)->bytes == 2);
  const std::array<uint8_t, 4> rows = {0x21, 0x03, 0x54, 0x06};
  std::array<uint8_t, 6> found{};
  CHECK(heddle_stream_input(session, "x", rows.data(), sizeof rows) == HEDDLE_OK);
  CHECK(heddle_collect_output(session, "y", found.data(), sizeof found) == HEDDLE_OK);
  CHECK(heddle_run(session, 3, nullptr) == HEDDLE_OK);
  CHECK(found == std::array<uint8_t, 6>{0x21, 0x03, 0x54, 0x06, 0x21, 0x03});
}

TEST_CASE("C API: streams, collected outputs and state") {
  const TemporaryFolder folder;
  const std::string path = folder / "state";
  for (const Owned& owned : {load_summing("cpu", nullptr), load_summing("sm_80", "emu")}) {
    heddle_session* session = owned.get();
    CHECK(std::string(heddle_variable(session, 0)->name) == "total");
    CHECK(heddle_variable(session, 1) == nullptr);
    const std::array<Four, 2> rows = {{{1, 1, 1, 1}, {2, 2, 2, 2}}};
    std::array<Four, 3> sums{};
    CHECK(outcome(heddle_stream_input(session, "x", rows.data(), 20)) ==
          "2: the input 'x': expected one or more values of 16 bytes for f32[4], found 20 bytes");
    CHECK(heddle_stream_input(session, "x", rows.data(), sizeof rows) == HEDDLE_OK);
    CHECK(heddle_collect_output(session, "y", sums.data(), sizeof sums) == HEDDLE_OK);
    CHECK(outcome(heddle_run(session, 4, nullptr)) ==
          "2: the output 'y': expected room for 4 values of 16 bytes, found 48 bytes");
    CHECK(heddle_collect_output(session, "y", sums.data(), sizeof sums) == HEDDLE_OK);
    CHECK(heddle_run(session, 3, nullptr) == HEDDLE_OK);
    CHECK(sums == std::array<Four, 3>{{{11, 21, 31, 41}, {13, 23, 33, 43}, {14, 24, 34, 44}}});
    CHECK(heddle_save_state(session, path.c_str()) == HEDDLE_OK);

    Four total{};
    const Four negative = {-1, 0, 0, 0};
    CHECK(heddle_write_variable(session, "total", total.data(), sizeof total) == HEDDLE_OK);
    CHECK(heddle_run(session, 100, nullptr) == HEDDLE_OK);
    CHECK(heddle_read_variable(session, "total", total.data(), sizeof total) == HEDDLE_OK);
    CHECK(total == Four{150, 150, 150, 150});

    CHECK(heddle_bind_input(session, "x", negative.data(), sizeof negative) == HEDDLE_OK);
    CHECK(outcome(heddle_step(session)) == "3: a value is negative");
    const std::string spoilt = "3: a step failed part of the way through, so the variables are spoilt; load a state";
    CHECK(outcome(heddle_save_state(session, path.c_str())) == spoilt);
    CHECK(outcome(heddle_step(session)) == spoilt);
    CHECK(heddle_load_state(session, path.c_str()) == HEDDLE_OK);
    CHECK(heddle_step_count(session) == 3);
    CHECK(heddle_read_variable(session, "total", total.data(), sizeof total) == HEDDLE_OK);
    CHECK(total == sums[2]);
  }
}

TEST_CASE("C API: ports") {
  const Owned session = load("cpu", "cpu");
  const heddle_port* port = heddle_output(session.get(), 1);
  REQUIRE(port != nullptr);
  CHECK(std::string(port->name) == "copy");
  CHECK((port->dtype == HEDDLE_F32 && port->rank == 1 && port->shape[0] == 4 && port->bytes == 16));
  CHECK(std::string(heddle_input(session.get(), 0)->name) == "x");
  CHECK(heddle_input(session.get(), 1) == nullptr);
  CHECK(heddle_output(nullptr, 0) == nullptr);
}

TEST_CASE("C API: failures have a status and a message") {
  const Owned owned = load("cpu", "auto");
  heddle_session* session = owned.get();
  Four x = {-1, 0, 0, 0};
  CHECK(outcome(heddle_step(nullptr)) == "2: 'session' is null");
  CHECK(outcome(heddle_step(session)) == "2: the input 'x' has no value");
  CHECK(outcome(heddle_bind_input(session, nullptr, x.data(), 16)) == "2: 'name' is null");
  CHECK(outcome(heddle_bind_input(session, "x", nullptr, 16)) == "2: 'data' is null");
  CHECK(outcome(heddle_bind_input(session, "x", x.data(), 4)) ==
        "2: the input 'x': expected 16 bytes for f32[4], found 4");
  CHECK(outcome(heddle_read_output(session, "z", x.data(), 16)) == "2: the program has no output 'z'");
  CHECK(outcome(heddle_read_output(session, "y", x.data(), 16)) ==
        "2: there are no outputs until a step has succeeded");
  CHECK(heddle_bind_input(session, "x", x.data(), 16) == HEDDLE_OK);
  CHECK(outcome(heddle_step(session)) == "3: a value is negative");

  const TemporaryFolder folder;
  const std::string graph = folder.write("graph.json", "{}");
  CHECK(outcome(heddle_load(graph.c_str(), nullptr, 0, &session)) ==
        "2: " + graph + ": not a compiled program; 'heddle compile' makes one");
  CHECK(session == nullptr);
}

}  // namespace
}  // namespace heddle::testing
