#include "tests/runtime/programs.h"

#include "runtime/support/error.h"
#include "tests/support/paths.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

constexpr const char* kAddInC = R"(
void add(void* const* arguments, long begin, long end, void* scratch) {
  const float *a = arguments[0], *b = arguments[1];
  float* sum = arguments[2];
  for (long i = begin; i < end; ++i) {
    if (a[i] < 0) *(int*)arguments[3] = 1;
    sum[i] = a[i] + b[i];
  }
})";

constexpr const char* kAddInPtx = R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry add(.param .u64 a, .param .u64 b, .param .u64 sum, .param .u64 status) {
  .reg .pred %p;
  .reg .b32 %r<2>;
  .reg .f32 %f<3>;
  .reg .b64 %rd<5>;
  ld.param.u64 %rd0, [a];
  ld.param.u64 %rd1, [b];
  ld.param.u64 %rd2, [sum];
  ld.param.u64 %rd3, [status];
  mov.u32 %r0, %ctaid.x;
  mul.wide.u32 %rd4, %r0, 4;
  add.s64 %rd0, %rd0, %rd4;
  add.s64 %rd1, %rd1, %rd4;
  add.s64 %rd2, %rd2, %rd4;
  ld.global.f32 %f0, [%rd0];
  ld.global.f32 %f1, [%rd1];
  setp.lt.f32 %p, %f0, 0f00000000;
  mov.u32 %r1, 1;
  @%p st.global.u32 [%rd3], %r1;
  add.rn.f32 %f2, %f0, %f1;
  st.global.f32 [%rd2], %f2;
  ret;
}
)";

}  // namespace

std::string compile_c(const std::string& source, const std::vector<std::string>& flags) {
  const TemporaryFolder folder;
  std::vector<std::string> command = {c_compiler_path(),           "-O2", "-fPIC",       "-fno-stack-protector", "-c",
                                      folder.write("k.c", source), "-o",  folder / "k.o"};
  command.insert(command.end(), flags.begin(), flags.end());
  if (const Outcome outcome = run_process(command); outcome.status != 0) fail_internal("{}", outcome.err);
  return read_text(folder / "k.o");
}

Instruction add_instruction(const std::string& node, Slice a, Slice b, Slice sum) {
  const int64_t count = sum.bytes / 4;
  return {.action =
              Launch{.size = {.grid = {count, 1, 1}},
                     .arguments = {Argument::pointer(a, false), Argument::pointer(b, false),
                                   Argument::pointer(sum, true), Argument::pointer({Storage::Status, 0, 0, 4}, true)}},
          .nodes = {node},
          .flops = count};
}

Program example_program(const std::string& target) {
  static const std::string object = compile_c(kAddInC);
  const TensorType type{DType::F32, {4}};
  const Slice x{Storage::Input, 0, 0, 16}, w{Storage::Constant, 0, 0, 16}, p{Storage::Prepared, 0, 0, 16};
  const Slice t{Storage::Arena, 0, 256, 16}, y{Storage::Output, 0, 0, 16}, copy{Storage::Output, 1, 0, 16};
  return {.target = target,
          .inputs = {{"x", type}},
          .outputs = {{"y", type}, {"copy", type}},
          .constants = {Tensor::of_floats({10, 20, 30, 40})},
          .kernels = {{"add", target == "cpu" ? object : kAddInPtx}},
          .prepared_bytes = 16,
          .arena_bytes = 272,
          .checks = {"a value is negative"},
          .prepare = {add_instruction("Add 'p'", w, w, p)},
          .step = {add_instruction("Add 't'", x, p, t), add_instruction("Add 'y'", t, x, y), {Copy{x, copy}}}};
}

}  // namespace heddle::testing
