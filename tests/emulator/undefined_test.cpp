// Memory that nothing wrote, races between blocks, and views, with a planted fault for each check.
#include <doctest/doctest.h>

#include "tests/emulator/harness.h"

namespace heddle::testing {
namespace {

using Words = std::vector<uint32_t>;

const std::string kStore = "st.global.u32 [%mine], %r0";

// Each thread reads its word of `s` into %r1. Only those of threads 0 to 19 have been written, and %p7 says so.
const std::string kPartlyRead =
    ".shared .align 16 .u32 s[32], other[32]; mov.u32 %r8, s; mad.lo.u32 %r8, %t, 4, %r8;"
    "setp.lt.u32 %p7, %t, 20; @%p7 st.shared.u32 [%r8], %t; ld.shared.u32 %r1, [%r8];";

std::string undefined(const std::string& instruction, int thread, const std::string& what) {
  return fault("LAUNCH_FAILED", instruction, thread,
               what + " depends on memory that nothing wrote, which the warp first read at line 2");
}

TEST_CASE("memory that nothing wrote is refused at an address, a branch or an output") {
  CHECK(fault_of(kPartlyRead + "add.f32 %r0, %r1, 1.0;" + kStore + ";") == undefined(kStore, 20, "the value stored"));
  CHECK(fault_of("ld.global.u32 %r0, [%mine];" + kStore + ";") == undefined(kStore, 0, "the value stored"));
  // A maximum would hide a NaN.
  CHECK(fault_of(kPartlyRead + "max.f32 %r0, %r1, 1.0;" + kStore + ";") == undefined(kStore, 20, "the value stored"));
  CHECK(fault_of(kPartlyRead + "shfl.sync.idx.b32 %r0, %r1, 25, 31, -1;" + kStore + ";") ==
        undefined(kStore, 0, "the value stored"));
  CHECK(fault_of(kPartlyRead + "setp.gt.s32 %p0, %r1, 0; @%p0 bra end; end:") ==
        undefined("@%p0 bra end", 20, "the branch"));
  CHECK(fault_of(kPartlyRead + "setp.eq.u32 %p0, %r1, 0; @%p0 " + kStore + ";") ==
        undefined("@%p0 " + kStore, 20, "the guard"));
  CHECK(fault_of(kPartlyRead + "and.b32 %r1, %r1, 31; mad.wide.u32 %mine, %r1, 4, %out;" + kStore + ";") ==
        undefined(kStore, 20, "the address"));
  CHECK(fault_of(kPartlyRead + "red.shared.add.u32 [s], %r1;") ==
        undefined("red.shared.add.u32 [s], %r1", 20, "an operand"));
  CHECK(fault_of("red.global.add.u32 [%mine], 1;") ==
        fault("LAUNCH_FAILED", "red.global.add.u32 [%mine], 1", 0,
              "atomic update of 4 bytes at offset 0 of an allocation (128 bytes) finds memory that nothing wrote"));
}

TEST_CASE("what nothing wrote stays undefined through shared memory and copies") {
  const std::string at_other = "mov.u32 %r9, other; mad.lo.u32 %r9, %t, 4, %r9;", reload = "ld.shared.u32 %r0, [%r9];";
  CHECK(fault_of(kPartlyRead + at_other + "st.shared.u32 [%r9], %r1;" + reload + kStore + ";") ==
        undefined(kStore, 20, "the value stored"));
  CHECK(fault_of(kPartlyRead + at_other +
                 "@%p7 st.global.u32 [%mine], 0; cp.async.ca.shared.global [%r9], [%mine], 4;"
                 "cp.async.wait_all;" +
                 reload + kStore + ";") == undefined(kStore, 20, "the value stored"));
  const std::string bulk_store = "cp.async.bulk.global.shared::cta.bulk_group [%out], [s], 128";
  CHECK(fault_of(kPartlyRead + "fence.proxy.async;" + bulk_store + ";") ==
        fault("LAUNCH_FAILED", bulk_store, 0,
              "write of 128 bytes at offset 0 of an allocation (128 bytes) depends on memory that nothing wrote"));

  TestGpu gpu;
  const CUdeviceptr from = gpu.allocate(128), to = gpu.upload(Words(32));
  check(gpu.driver, gpu.driver.memset_d8(from, 0, 100), "fill");
  check(gpu.driver, gpu.driver.memcpy_dtod(to, from, 128), "copy");
  CHECK(gpu.emulator.find_unwritten(to, 128) == 100);
}

TEST_CASE("memory that nothing wrote may be read, if nothing comes of it") {
  const Words kept = tabulate(32, [](uint32_t t) { return t < 20 ? t : 0; });
  CHECK(run_body(kPartlyRead + "selp.b32 %r0, %r1, 0, %p7;") == kept);
  CHECK(run_body(kPartlyRead + "mov.u32 %r0, %r1; @!%p7 mov.u32 %r0, 0;") == kept);
  CHECK(run_body(kPartlyRead +
                 "setp.ne.and.u32 %p0, %r1, 0, %p7; mov.u32 %r0, 0; @!%p0 bra end; mov.u32 %r0, %t; end:") == kept);
  // Half of a word.
  CHECK(run_body(".shared .u32 s; st.shared.u16 [s], 9; ld.shared.u32 %r1, [s]; and.b32 %r0, %r1, 0xFFFF;") ==
        Words(32, 9));
  // Only the rows of A that are undefined spoil a product. Lanes 0 to 19 hold rows 0 to 4.
  const std::string product =
      kPartlyRead +
      "mov.b32 %r2, 0; mov.b32 %r3, 0x3C003C00;"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r0, %r4, %r5, %r6}, {%r1, %r2}, {%r3}, {%r2, %r2, %r2, %r2};";
  CHECK(fault_of(product + "@!%p7 mov.b32 %r0, %r5;") == "no error");
  CHECK(fault_of(product + kStore + ";") == undefined(kStore, 20, "the value stored"));
}

// Runs three blocks of one thread twice, on three words of zeros. %mine is the block's own word.
std::string fault_between_blocks(const std::string& body) {
  return error_of([&] {
    TestGpu gpu;
    CUfunction kernel =
        gpu.load(kernel_with("mad.wide.u32 %mine, %ctaid.x, 4, %out; setp.eq.u32 %p7, %ctaid.x, 2;" + body));
    const CUdeviceptr out = gpu.upload(Words(3));
    for (int launch = 0; launch < 2; ++launch) gpu.launch(kernel, threads(1, 3), {out});
  });
}

TEST_CASE("races between blocks in global memory") {
  const auto race = [](const std::string& access, int block, const std::string& kind, const std::string& other) {
    return fault("LAUNCH_FAILED", access, 0,
                 kind + " of 4 bytes at offset 0 of an allocation (12 bytes) races with a " + other +
                     ": nothing orders the blocks of a launch",
                 block);
  };
  const std::string read = "ld.global.u32 %r0, [%out]", write = "st.global.u32 [%out], %ctaid.x";
  CHECK(fault_between_blocks(write + ";") == race(write, 1, "write", "write by block (0, 0, 0)"));
  CHECK(fault_between_blocks("st.global.u32 [%mine], 1;" + read + ";") ==
        race(read, 1, "read", "write by block (0, 0, 0)"));
  CHECK(fault_between_blocks(read + "; @%p7 " + write + ";") ==
        race("@%p7 " + write, 2, "write", "read by block (0, 0, 0)"));

  CHECK(fault_between_blocks("ld.global.u32 %r0, [%mine]; add.u32 %r0, %r0, 1; st.global.u32 [%mine], %r0;") ==
        "no error");
  CHECK(fault_between_blocks("st.global.u32 [%out], 7;") == "no error");
  CHECK(fault_between_blocks("cvt.u64.u32 %d0, %ctaid.x; add.u64 %d0, %d0, %out; st.global.u8 [%d0], %ctaid.x;") ==
        "no error");
  // The last block to finish reads what the first wrote.
  CHECK(fault_between_blocks("@!%p7 st.global.u32 [%mine], 1; fence.acq_rel.gpu; atom.global.inc.u32 %r1, [%out+8], 2;"
                             "setp.eq.u32 %p0, %r1, 2; fence.acq_rel.gpu; @%p0 " +
                             read + ";") == "no error");
}

TEST_CASE("a view keeps a kernel to its part of an allocation") {
  const auto fault_with = [](Permission permission, const std::string& access) {
    TestGpu gpu;
    const CUdeviceptr view = gpu.emulator.view(gpu.upload(Words(192)) + 256, 128, permission);
    return error_of(
        [&] { gpu.launch(gpu.load(kernel_with("ld.global.u32 %r0, [%mine];" + access + ";")), {}, {view}); });
  };
  CHECK(fault_with(Permission::Update, kStore) == "no error");
  CHECK(fault_with(Permission::Update, "st.global.u32 [%mine+4], 0") ==
        fault("ILLEGAL_ADDRESS", "st.global.u32 [%mine+4], 0", 31,
              "write of 4 bytes at offset 128 of a buffer (128 bytes) is out of bounds"));
  CHECK(
      fault_with(Permission::Read, kStore) ==
      fault(
          "ILLEGAL_ADDRESS", kStore, 0,
          "write of 4 bytes at offset 0 of a buffer (128 bytes) is not allowed: the kernel may only read that buffer"));
  CHECK(fault_with(Permission::Fill, kStore) == undefined(kStore, 0, "the value stored"));
}

}  // namespace
}  // namespace heddle::testing
