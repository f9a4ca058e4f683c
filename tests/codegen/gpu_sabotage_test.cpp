// Takes the waits, barriers and fences out of our own matmul, one at a time. The emulator must refuse each result, or
// its passing the whole kernel would say little.
#include <doctest/doctest.h>

#include "runtime/support/error.h"
#include "runtime/tensor/random.h"
#include "tests/codegen/products.h"

namespace heddle::testing {
namespace {

// One block takes every tile, so it goes round its ring of stages and reuses its epilogue's buffers.
void use_one_block(Program& program) { std::get<Launch>(program.step.at(0).action).size.grid[0] = 1; }

// A wait for an mbarrier gives way to an instruction that says that it is over.
std::string without_instruction(std::string ptx, size_t start) {
  const std::string instruction = ptx.substr(start, ptx.find(';', start) - start);
  const size_t operands = instruction.find_first_of(" \t");
  const std::string result = instruction.find("try_wait") == std::string::npos
                                 ? ""
                                 : "mov.pred" + instruction.substr(operands, instruction.find(',') - operands) + ", 1";
  return ptx.replace(start, instruction.size(), result);
}

bool is_refused(Program program, std::string ptx) {
  program.kernels.at(0).code = std::move(ptx);
  Session session(std::move(program), find_device("emu", 1));
  for (const Port& input : session.program().inputs)
    session.set_input(input.name, random_tensor(input.type, 0, input.name));
  try {
    session.step();
  } catch (const RunError& error) {
    return error.message.find(", line ") != std::string::npos;
  }
  return false;
}

TEST_CASE("the emulator refuses the Hopper matmul without any one of its waits, barriers and fences") {
  const Problem problem{
      .dtype = DType::F16, .precision = Precision::F16, .m = 512, .n = 128, .k = 320, .keeps_dtype = true};
  const Trial trial{.device = "emu", .schedule = "wgmma-128x128-turns", .edit = use_one_block};
  const Program program = check_exactly(problem, trial).program;
  const std::string& ptx = program.kernels.at(0).code;
  REQUIRE(!is_refused(program, ptx));
  for (const std::string kind : {"mbarrier.init", "mbarrier.try_wait", "mbarrier.arrive", "wgmma.commit_group",
                                 "wgmma.wait_group", "cp.async.bulk.commit_group", "cp.async.bulk.wait_group",
                                 "bar.sync", "bar.arrive", "bar.warp.sync", "setmaxnreg.dec"}) {
    CAPTURE(kind);
    CHECK(ptx.find(kind) != std::string::npos);
    for (size_t at = ptx.find(kind); at != std::string::npos; at = ptx.find(kind, at + 1)) {
      CHECK_MESSAGE(is_refused(program, without_instruction(ptx, at)), "at byte ", at);
    }
  }
  // These go all together, since one of each is only a precaution: the fence between wgmmas that share their sums, and
  // the one after mbarrier.init, which Triton leaves out.
  for (const std::string kind : {"wgmma.fence", "fence.proxy.async"}) {
    std::string rest = ptx;
    for (size_t at = rest.find(kind); at != std::string::npos; at = rest.find(kind))
      rest = without_instruction(rest, at);
    CHECK_MESSAGE(is_refused(program, rest), kind);
  }
}

}  // namespace
}  // namespace heddle::testing
