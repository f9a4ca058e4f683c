#include "runtime/session.h"

#include <functional>

#include <doctest/doctest.h>

#include "runtime/cuda/driver.h"
#include "runtime/support/error.h"
#include "tests/runtime/programs.h"

namespace heddle::testing {
namespace {

using Floats = std::vector<double>;

// With a GPU too, if the machine has one.
void on_every_device(const std::function<void(Program, const Device&)>& test) {
  std::vector<std::string> names = {"cpu", "emu:sm_80", "emu"};
  if (find_device("auto").kind == DeviceKind::Cuda) names.emplace_back("auto");
  for (const std::string& name : names) {
    CAPTURE(name);
    test(example_program(name == "cpu" ? "cpu" : "sm_80"), find_device(name, 3));
  }
}

Floats step_with(Session& session, const Tensor& x) {
  session.set_input("x", x);
  session.step();
  return session.outputs().at(0).tensor.floats();
}

std::string run_error(Program program, const Device& device) {
  try {
    Session session(std::move(program), device);
    step_with(session, Tensor::of_floats({1, 2, 3, 4}));
  } catch (const RunError& error) {
    return error.message;
  }
  return "no error";
}

Launch& first_launch(Program& program) { return std::get<Launch>(program.step[0].action); }

TEST_CASE("session: steps use what was prepared, and the latest inputs") {
  on_every_device([](Program program, const Device& device) {
    Session session(std::move(program), device);
    CHECK(step_with(session, Tensor::of_floats({1, 2, 3, 4})) == Floats{22, 44, 66, 88});
    const std::vector<NamedTensor> first = session.outputs();
    CHECK(step_with(session, Tensor::of_floats({0, 0, 0, 1})) == Floats{20, 40, 60, 82});
    CHECK(first[1].name == "copy");
    CHECK(first[1].tensor.floats() == Floats{1, 2, 3, 4});
  });
}

TEST_CASE("session: tensors at odd addresses") {
  const auto misaligned = [](const Tensor& tensor) {
    return Tensor(tensor.type(), Bytes::from_string("." + std::string(tensor.bytes().text())).slice(1, 16));
  };
  on_every_device([&](Program program, const Device& device) {
    program.constants[0] = misaligned(program.constants[0]);
    Session session(std::move(program), device);
    CHECK(step_with(session, misaligned(Tensor::of_floats({1, 2, 3, 4}))) == Floats{22, 44, 66, 88});
    CHECK(step_with(session, Tensor::of_floats({0, 0, 0, 0})) == Floats{20, 40, 60, 80});
    CHECK(step_with(session, misaligned(Tensor::of_floats({1, 1, 1, 1}))) == Floats{22, 42, 62, 82});
  });
}

TEST_CASE("session: a failed check fails its step alone") {
  on_every_device([](Program program, const Device& device) {
    Session session(program, device);
    CHECK_THROWS_WITH_AS(step_with(session, Tensor::of_floats({1, -2, 3, 4})), "a value is negative", RunError);
    CHECK_THROWS_WITH_AS(session.outputs(), "there are no outputs until a step has succeeded", InputError);
    CHECK(step_with(session, Tensor::of_floats({1, 2, 3, 4})) == Floats{22, 44, 66, 88});

    program.constants[0] = Tensor::of_floats({0, 0, 0, -1});
    CHECK_THROWS_WITH_AS(Session(program, device), "a value is negative", RunError);
  });
}

TEST_CASE("session: empty buffers, grids and copies") {
  on_every_device([](Program program, const Device& device) {
    const TensorType empty{DType::F32, {3, 0}};
    const Slice x{Storage::Input}, w{Storage::Constant}, y{Storage::Output};
    program.inputs[0].type = program.outputs[0].type = program.outputs[1].type = empty;
    program.constants[0] = Tensor(empty);
    program.prepared_bytes = program.arena_bytes = 0;
    program.prepare.clear();
    program.step = {add_instruction("Add 'y'", x, w, y), {Copy{x, y}}};
    Session session(std::move(program), device);
    CHECK(step_with(session, Tensor(empty)).empty());
    CHECK(session.outputs()[1].tensor.type() == empty);
  });
}

TEST_CASE("session: a profile has a span for each instruction, in order") {
  on_every_device([](Program program, const Device& device) {
    Session session(std::move(program), device);
    session.set_input("x", Tensor::of_floats({1, 2, 3, 4}));
    const std::vector<Span> spans = session.profile_step();
    REQUIRE(spans.size() == 3);
    CHECK(spans[0].start_ms == 0);
    CHECK(spans[2].start_ms == doctest::Approx(spans[1].start_ms + spans[1].duration_ms));
    CHECK(session.outputs()[0].tensor.floats() == Floats{22, 44, 66, 88});
  });
}

TEST_CASE("session: the emulator counts one step's traffic") {
  Session session(example_program("sm_80"), find_device("emu"));
  for (int step = 0; step < 2; ++step) {
    step_with(session, Tensor::of_floats({1, 2, 3, 4}));
    CHECK(session.memory_counts().value().global_bytes_read == 2 * 2 * 16);
    CHECK(session.memory_counts().value().global_bytes_written == 2 * 16);
  }
}

TEST_CASE("session: two at once") {
  Session a(example_program("sm_80"), find_device("emu")), b(example_program("sm_80"), find_device("emu:sm_80"));
  a.set_input("x", Tensor::of_floats({1, 1, 1, 1}));
  CHECK(step_with(b, Tensor::of_floats({0, 0, 0, 0})) == Floats{20, 40, 60, 80});
  a.step();
  CHECK(a.outputs()[0].tensor.floats() == Floats{22, 42, 62, 82});
}

TEST_CASE("session: bad inputs") {
  Program program = example_program("cpu");
  program.inputs[0].name = "tokens";
  Session session(std::move(program), find_device("cpu"));
  CHECK_THROWS_WITH_AS(session.step(), "the input 'tokens' has no value", InputError);
  CHECK_THROWS_WITH_AS(session.set_input("token", {}), "the program has no input 'token'; did you mean 'tokens'?",
                       InputError);
  CHECK_THROWS_WITH_AS(session.set_input("tokens", Tensor::of_ints({1})),
                       "the input 'tokens': expected f32[4], found i64[1]", InputError);
}

TEST_CASE("session: a program that can't fit says how much it needs") {
  on_every_device([](Program program, const Device& device) {
    program.arena_bytes = int64_t{3} << 49;
    const std::string message = run_error(std::move(program), device);
    const bool borrows = device.kind == DeviceKind::Cpu;
    CHECK(message.substr(0, message.find(" has ")) ==
          fmt::format("out of memory: the program needs 1.5 PiB ({} B of weights, {} B of inputs and outputs, 1.5 PiB "
                      "of temporaries), and the device",
                      borrows ? 16 : 32, borrows ? 32 : 48));
  });
}

TEST_CASE("session: a program for another device") {
  CHECK_THROWS_WITH_AS(Session(example_program("cpu"), find_device("emu")),
                       "the program was compiled for 'cpu', so it runs on the device 'cpu' alone", InputError);
  CHECK_THROWS_WITH_AS(Session(example_program("sm_80"), find_device("cpu")),
                       "the program was compiled for 'sm_80', so it runs on the devices 'cuda' and 'emu' alone",
                       InputError);
  CHECK(run_error(example_program("sm_90a"), find_device("emu:sm_86")) ==
        "the program was compiled for 'sm_90a', which doesn't run on sm_86; compile it with --target sm_86");
  Program program = example_program("cpu");
  program.cpu_features = {"sse2", "avx1024"};
  CHECK(run_error(program, find_device("cpu")) ==
        "the program needs CPU features that this CPU lacks: 'avx1024'; compile it again here");
}

TEST_CASE("session: GPU launches") {
  Program program = example_program("sm_80");
  const Device device = find_device("emu:sm_80");
  SUBCASE("may use more shared memory than the default") {
    first_launch(program).size.shared_bytes = 100000;
    CHECK(run_error(program, device) == "no error");
  }
  SUBCASE("but not more than there is") {
    first_launch(program).size.shared_bytes = 200000;
    CHECK(run_error(program, device) ==
          "Add 't': the kernel 'add' needs 200000 bytes of shared memory, and sm_80 has 166912");
  }
  SUBCASE("have a limited grid") {
    first_launch(program).size.grid = {1, 70000, 1};
    program.step[0].nodes = {"a", "b", "c", "d", "e", "f", "g", "h"};
    CHECK(run_error(program, device) ==
          "a, b, c, d, e, f and 2 more: the grid is [1,70000,1], and a GPU allows at most [2147483647,65535,65535]");
  }
  SUBCASE("fault one element past an input") {
    first_launch(program).size.grid = {5, 1, 1};
    CHECK(run_error(program, device).starts_with("Add 't': the launch failed: CUDA_ERROR_ILLEGAL_ADDRESS: "));
  }
  SUBCASE("fault one element past a temporary, where the arena goes on") {
    first_launch(program).arguments[2] = Argument::pointer({Storage::Arena, 0, 0, 12}, true);
    CHECK(run_error(program, device) ==
          "Add 't': the launch failed: CUDA_ERROR_ILLEGAL_ADDRESS: kernel 'add', line 24 (st.global.f32 [%rd2], %f2), "
          "block (3, 0, 0), thread (0, 0, 0): write of 4 bytes at offset 12 of a buffer (12 bytes) is out of bounds");
  }
  SUBCASE("don't find in a temporary what an earlier one left") {
    program.step.insert(program.step.begin(), program.step[0]);
    std::get<Launch>(program.step[1].action).size.grid = {3, 1, 1};
    CHECK(run_error(program, device) == "no error");
    program.step[1].fresh = {{Storage::Arena, 0, 256, 16}};
    CHECK(
        run_error(program, device) ==
        "Add 'y': the launch failed: CUDA_ERROR_LAUNCH_FAILED: kernel 'add', line 22 (@%p st.global.u32 [%rd3], %r1), "
        "block (3, 0, 0), thread (0, 0, 0): the guard depends on memory that nothing wrote, which the warp first read "
        "at line 18");
  }
  SUBCASE("must fill the outputs") {
    std::get<Launch>(program.step[1].action).size.grid = {3, 1, 1};
    CHECK(run_error(program, device) == "nothing wrote element 3 of the output 'y'");
  }
  SUBCASE("report the assembler's complaint") {
    std::string& code = program.kernels[0].code;
    code.replace(code.find("add.rn"), 3, "blend");
    const std::string message = run_error(program, device);
    CHECK(message.starts_with("loading the kernel 'add' failed: CUDA_ERROR_INVALID_PTX: "));
    CHECK(message.find("blend") != std::string::npos);
  }
}

TEST_CASE("devices: names") {
  CHECK(find_device("emu").architecture == "sm_90a");
  CHECK(find_device("emu:sm_86", 5).threads == 5);
  CHECK(find_device("ref").kind == DeviceKind::Reference);
  CHECK(find_device("cpu").threads >= 1);
  CHECK_THROWS_WITH_AS(find_device("gpu"), "unknown device 'gpu'; expected auto, cuda[:N], emu[:ARCH], cpu or ref",
                       InputError);
  CHECK_THROWS_WITH_AS(find_device("cuda:-1"), "expected a GPU's number after 'cuda:', found '-1'", InputError);
  CHECK_THROWS_AS(find_device("cuda:99"), RunError);
  for (const DeviceListing& listing : list_devices()) {
    if (listing.usable) CHECK_NOTHROW(find_device(listing.name));
    if (!listing.usable) CHECK_THROWS_AS(find_device(listing.name), RunError);
  }
}

// CTest runs this with tests/stand_in_driver.cpp as the machine's driver.
TEST_CASE("devices: a GPU is found, described and preferred" * doctest::skip()) {
  CHECK(find_device("auto").kind == DeviceKind::Cuda);
  CHECK(find_device("cuda").architecture == "sm_86");
  CHECK(list_devices()[0].name == "cuda:0");
  CHECK(list_devices()[0].description.find(", sm_86, 84 multiprocessors, ") != std::string::npos);
  CHECK_THROWS_WITH_AS(find_device("cuda:1"), "there is no cuda:1; the driver finds 1 GPU", RunError);

  Program program = example_program("sm_80");
  first_launch(program).size.grid = {5, 1, 1};
  Session session(program, find_device("cuda"));
  std::string notes;
  try {
    step_with(session, Tensor::of_floats({1, 2, 3, 4}));
  } catch (const RunError& error) {
    for (const Note& note : error.notes) notes += note.message;
  }
  CHECK(notes ==
        "a GPU reports faults late, so the cause may be an earlier kernel; CUDA_LAUNCH_BLOCKING=1 or --device emu "
        "finds it");
}

TEST_CASE("devices: a compiled program chooses") {
  CHECK(find_device_for({.target = "cpu"}, "auto").kind == DeviceKind::Cpu);
  CHECK(find_device_for({.target = "sm_100a"}, "emu").architecture == "sm_100a");
  CHECK_THROWS_WITH_AS(find_device_for({.target = "cpu"}, "ref"),
                       "the device 'ref' evaluates graphs, and can't run a compiled program", InputError);
  if (!find_cuda_driver()) CHECK_THROWS_AS(find_device_for({.target = "sm_80"}, "auto"), RunError);
}

}  // namespace
}  // namespace heddle::testing
