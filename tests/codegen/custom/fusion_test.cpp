// A user's op goes through the same fusion and schedules as a built-in one.
#include <algorithm>

#include <doctest/doctest.h>

#include "tests/codegen/harness.h"

namespace heddle::testing {
namespace {

TEST_CASE("compute: a user's softmax and RMS norm are each one launch") {
  const std::string softmax =
      compute_graph({"x: f32[3,5,100]"}, {"top[...] = max(k: x[..., k])", "e[..., j] = exp(x[..., j] - top[...])",
                                          "y[..., j] = e[..., j] / sum(k: e[..., k])"});
  const std::string norm = compute_graph({"x: f16[7,96]", "gain: f16[96]"},
                                         {"y[..., j] = x[..., j] * rsqrt(mean(k: x[..., k] ** 2) + 1e-6) * gain[j]"});
  for (const char* device : {"cpu", "emu"}) {
    CHECK(launches(check_against_ref(softmax, {.device = device}).program) == "row_0");
    CHECK(launches(check_against_ref(norm, {.device = device}).program) == "row_0");
  }
}

TEST_CASE("compute: a user's f16 product gets the tensor cores") {
  const Program program = check_against_ref(compute_graph({"a: f16[48,64]", "b: f16[64,40]"},
                                                          {"y[i, j] = max(sum(k: a[i, k] * b[k, j]), 0)"}),
                                            {.device = "emu"})
                              .program;
  REQUIRE(launches(program) == "contraction_0");
  CHECK(program.kernels[0].code.find("wgmma.mma_async") != std::string::npos);
}

TEST_CASE("compute: a product never writes the int4 weights that it unpacks") {
  const std::string unpacked = "(((packed[k // 2, j] >> (k % 2 * 4)) & 15) - 8) * scale[j]";
  const std::vector<std::string> forms[] = {
      {"y[i, j] = sum(k: x[i, k] * " + unpacked + ")"},
      {"w[k < 2 * dim(packed, 0), j] = f16(" + unpacked + ")", "y[i, j] = sum(k: x[i, k] * w[k, j])"}};
  for (const auto& statements : forms) {
    for (const std::string rows : {"1", "40"}) {
      for (const char* device : {"cpu", "emu"}) {
        const std::string graph =
            compute_graph({"x: f16[" + rows + ",128]", "const packed: u8[64,96]", "const scale: f16[96]"}, statements);
        const Program program = check_against_ref(graph, {.device = device}).program;
        const std::string instructions = launches(program, program.prepare) + " / " + launches(program);
        INFO(std::string(device), " ", rows, " rows, ", statements.size(), " statements: ", instructions);
        CHECK(program.prepared_bytes + program.arena_bytes < 128 * 96);
        const auto has_mma = [](const KernelImage& kernel) {
          return kernel.code.find("mma.sync") != std::string::npos;
        };
        if (program.target != "cpu" && rows == "40") CHECK(std::ranges::any_of(program.kernels, has_mma));
      }
    }
  }
}

}  // namespace
}  // namespace heddle::testing
