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
