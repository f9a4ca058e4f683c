#include <functional>

#include <doctest/doctest.h>

#include "runtime/program/file.h"
#include "runtime/session.h"
#include "runtime/support/checksum.h"
#include "runtime/support/error.h"
#include "tests/runtime/programs.h"
#include "tests/support/paths.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

std::string bytes_of(const Program& program) {
  const TemporaryFolder folder;
  write_program(folder / "program", program);
  return read_text(folder / "program");
}

std::string refusal(const std::string& bytes) {
  try {
    parse_program(Bytes::from_string(bytes));
  } catch (const InputError& error) {
    return error.message;
  }
  return "accepted";
}

// Gives changed bytes the version, size and checksum that docs/internals/program-format.md asks for.
std::string sealed(std::string bytes, uint64_t version = kProgramVersion) {
  const std::array<uint64_t, 3> header = {version, bytes.size(), checksum(std::string_view(bytes).substr(32), version)};
  return bytes.replace(8, sizeof header, reinterpret_cast<const char*>(header.data()), sizeof header);
}

TEST_CASE("checksum: it is XXH3, however the bytes are divided") {
  CHECK(checksum("") == 0x2D06800538D394C2);
  const std::string text(5000, 'x');
  CHECK(checksum(std::array<std::string_view, 2>{text, "yz"}, 1) == checksum(text + "yz", 1));
}

TEST_CASE("program file: it reads back whole, and runs") {
  for (const std::string target : {"cpu", "sm_80"}) {
    Program original = example_program(target);
    original.cpu_features = {"sse2"};
    original.constants.push_back(Tensor::of_ints({1, 2, 3}, DType::U8));
    original.constants.emplace_back(TensorType{DType::BF16, {0, 2}});
    std::get<Launch>(original.step[0].action).size.shared_bytes = 64;
    const TemporaryFolder folder;
    write_program(folder / "program", original);

    const Program program = read_program(folder / "program");
    CHECK(bytes_of(program) == read_text(folder / "program"));
    CHECK(program.constants == original.constants);
    CHECK(program.cpu_features == original.cpu_features);
    CHECK(program.checks == original.checks);
    CHECK(program.step[1].nodes == original.step[1].nodes);
    CHECK(program.step[1].flops == 4);
    CHECK(std::get<Launch>(program.step[0].action).size.shared_bytes == 64);
    for (const Tensor& weight : program.constants) CHECK(reinterpret_cast<uintptr_t>(weight.data()) % 256 == 0);

    Session session(program, find_device(target == "cpu" ? "cpu" : "emu"));
    session.set_input("x", Tensor::of_floats({1, 2, 3, 4}));
    session.step();
    CHECK(session.outputs()[0].tensor.floats() == std::vector<double>{22, 44, 66, 88});
  }
}

TEST_CASE("program file: every truncation and every flipped bit is refused") {
  const std::string bytes = bytes_of(example_program("sm_80"));
  int accepted = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    accepted += refusal(bytes.substr(0, i)) == "accepted" ? 1 : 0;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = bytes;
      flipped[i] = static_cast<char>(flipped[i] ^ 1 << bit);
      accepted += refusal(flipped) == "accepted" ? 1 : 0;
    }
  }
  CHECK(accepted == 0);
}

TEST_CASE("program file: refusals say what is wrong") {
  std::string bytes = bytes_of(example_program("sm_80"));
  CHECK(is_program(Bytes::from_string(bytes)));
  CHECK(!is_program(Bytes::from_string("{}")));
  CHECK(!is_program({}));
  CHECK(refusal(sealed(bytes)) == "accepted");
  CHECK(refusal("{}") == "not a compiled program; 'heddle compile' makes one");
  CHECK(refusal(bytes.substr(0, 100)) ==
        fmt::format("the program is truncated: expected {} bytes, found 100", bytes.size()));
  CHECK(refusal(std::string(bytes).insert(7, "\r")) == "the program is damaged: it was copied as text");
  CHECK(refusal(sealed(bytes + "x")) == "the program is invalid: the file goes on after its end");
  CHECK(refusal(sealed(bytes, 7)) ==
        "the program has format version 7, and this Heddle reads 2 to 6; compile it again");
  bytes.back() ^= 1;
  CHECK(refusal(bytes) == "the program is damaged: its checksum doesn't match");
}

TEST_CASE("program file: a tensor map is kept, and checked against its slice") {
  const TensorMap map{
      .dtype = DType::F32, .axes = {{4, 1, 4}, {1, 4, 8, 2}}, .swizzle_bytes = 32, .rounds_to_tf32 = true};
  Program program = example_program("sm_90a");
  auto& launch = std::get<Launch>(program.step[0].action);
  Argument& argument = launch.arguments[0];
  argument = Argument::tensor_map(argument.addresses[0].slice, false, map);
  launch.is_persistent = true;
  const auto loaded = std::get<Launch>(parse_program(Bytes::from_string(bytes_of(program))).step[0].action);
  CHECK((loaded.arguments[0].addresses[0].map == map));
  CHECK(loaded.is_persistent);

  const std::string first = "the program is invalid: instruction 0 of step: ";
  argument.addresses[0].map->axes[1].extent = 2;
  CHECK(refusal(bytes_of(program)) == first + "a tensor map reaches outside its buffer");
  argument.addresses[0].map->axes.clear();
  CHECK(refusal(bytes_of(program)) == first + "expected a tensor map's rank to be from 1 to 5, found 0");
  argument.bytes.pop_back();
  CHECK(refusal(bytes_of(program)) == first + "it puts a tensor map at byte 0 of an argument of 127");
}

TEST_CASE("program file: cubins, early starts and clusters are kept, and older versions have none") {
  Program program = example_program("sm_90a");
  program.kernels[0].cubin = std::string("\177ELF\0\1", 6);
  auto& launch = std::get<Launch>(program.step[0].action);
  launch.starts_early = true;
  launch.cluster[0] = 2;
  launch.is_cooperative = true;
  const Program loaded = parse_program(Bytes::from_string(bytes_of(program)));
  CHECK(loaded.kernels[0].cubin == program.kernels[0].cubin);
  CHECK(std::get<Launch>(loaded.step[0].action).starts_early);
  CHECK(std::get<Launch>(loaded.step[0].action).cluster[0] == 2);
  CHECK(std::get<Launch>(loaded.step[0].action).is_cooperative);
  for (const int32_t cluster : {0, 3}) {
    launch.cluster[0] = cluster;
    CHECK(
        refusal(bytes_of(program)) ==
        fmt::format("the program is invalid: instruction 0 of step: its 4 blocks can't form clusters of {}", cluster));
  }

  for (const char* name : {"program-2-cpu.heddle", "program-2-sm_90a.heddle"}) {
    const Program old = read_program(source_path("testdata/formats/") + name);
    CHECK(old.kernels[0].cubin.empty());
    CHECK(!std::get<Launch>(old.step[0].action).starts_early);
    CHECK(std::get<Launch>(old.step[0].action).cluster[0] == 1);
    const Program rewritten = parse_program(Bytes::from_string(bytes_of(old)));
    CHECK(rewritten.constants == old.constants);
    CHECK(rewritten.kernels[0].code == old.kernels[0].code);
  }
}

TEST_CASE("program file: a right checksum doesn't excuse a wrong program") {
  using Change = std::function<void(Program&, Launch&, Argument::Address&)>;
  const auto flaw = [](const Change& change) {
    Program program = example_program("cpu");
    auto& launch = std::get<Launch>(program.step[0].action);
    change(program, launch, launch.arguments[0].addresses[0]);
    return refusal(bytes_of(program));
  };
  const std::string first = "the program is invalid: instruction 0 of step: ";
  CHECK(flaw([](auto&, auto& launch, auto&) { launch.kernel = 1; }) == first + "there is no kernel 1");
  CHECK(flaw([](auto&, auto& launch, auto&) { launch.size.grid[0] = -1; }) ==
        first + "its launch size is out of range");
  CHECK(flaw([](auto&, auto& launch, auto&) { launch.arguments[1].bytes += "x"; }) ==
        first + "it has an argument of 9 bytes");
  CHECK(flaw([](auto&, auto&, auto& x) { x.position = 1; }) ==
        first + "it puts an address at byte 1 of an argument of 8");
  CHECK(flaw([](auto&, auto&, auto& x) { x.slice.index = 1; }) == first + "there is no input 1");
  CHECK(flaw([](auto&, auto&, auto& x) { x.slice.offset = 4; }) ==
        first + "it uses 16 bytes at offset 4 of input 0, which has 16");
  CHECK(flaw([](auto&, auto&, auto& x) { x.slice.offset = INT64_MAX; }) ==
        first + "it uses 16 bytes at offset 9223372036854775807 of input 0, which has 16");
  CHECK(flaw([](auto&, auto&, auto& x) { x.written = true; }) == first + "it writes input 0");
  CHECK(flaw([](auto&, auto&, auto& x) { x.slice.storage = Storage{9}; }) ==
        "the program is invalid: there is no kind of buffer 9");
  CHECK(flaw([](auto& program, auto&, auto&) { std::get<Copy>(program.step[2].action).to.bytes = 8; }) ==
        "the program is invalid: instruction 2 of step: it copies 16 bytes into 8");
  CHECK(flaw([](auto& program, auto&, auto&) { program.prepare = program.step; }) ==
        "the program is invalid: instruction 0 of prepare: it reads input 0");
  CHECK(flaw([](auto& program, auto&, auto&) { program.arena_bytes = -1; }) ==
        "the program is invalid: a block's size is out of range");
  CHECK(flaw([](auto& program, auto&, auto&) { program.inputs.push_back({"x", {}}); }) ==
        "the program is invalid: two inputs are named 'x'");
}

}  // namespace
}  // namespace heddle::testing
