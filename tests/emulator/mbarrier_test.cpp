// mbarriers, clusters and setmaxnreg, with a planted fault for each check.
#include <doctest/doctest.h>

#include "tests/emulator/harness.h"

namespace heddle::testing {
namespace {

using Words = std::vector<uint32_t>;

// %p7 holds in thread 0, and %p6 in warp 0.
const std::string kRoles =
    ".shared .align 8 .b64 m, n; .shared .u32 s; setp.eq.u32 %p7, %t, 0; setp.lt.u32 %p6, %t, 32;"
    "mov.u32 %r0, 0;";

std::string init(int count) {
  const std::string text = std::to_string(count);
  return kRoles + "@%p7 mbarrier.init.shared.b64 [m], " + text + "; @%p7 mbarrier.init.shared.b64 [n], " + text +
         "; bar.sync 0;";
}

std::string try_wait(const std::string& barrier, int parity) {
  return "mbarrier.try_wait.parity.shared.b64 %p5, [" + barrier + "], " + std::to_string(parity);
}
std::string wait(const std::string& barrier, int parity) {
  return "{ again: " + try_wait(barrier, parity) + "; @!%p5 bra again; }";
}
std::string arrive(const std::string& barrier) { return "mbarrier.arrive.shared.b64 _, [" + barrier + "]"; }

// Warp 0 runs the first, and the other warps the second.
std::string split(const std::string& first, const std::string& second) {
  return "@!%p6 bra second;" + first + "bra end; second:" + second + "end:";
}

TEST_CASE("an mbarrier's phase ends when its arrivals and its bytes are in") {
  const auto has_ended = [](const std::string& steps, int parity = 0) {
    return run_body(init(3) + steps + "mbarrier.test_wait.parity.shared.b64 %p0, [m], " + std::to_string(parity) +
                        "; selp.u32 %r0, 1, 0, %p0;",
                    threads(1))[0] == 1;
  };
  const std::string two = "mbarrier.arrive.shared.b64 _, [m], 2;";
  const std::string expecting = "mbarrier.arrive.expect_tx.shared.b64 _, [m], 32;";
  CHECK(has_ended("", 1));
  CHECK(!has_ended(two));
  CHECK(has_ended(two + arrive("m") + ";"));
  CHECK(!has_ended(two + arrive("m") + ";", 1));
  CHECK(!has_ended(two + expecting + "mbarrier.complete_tx.shared.b64 [m], 16;"));
  CHECK(has_ended(two + expecting + "mbarrier.complete_tx.shared.b64 [m], 32;"));
  CHECK(has_ended("mbarrier.complete_tx.shared.b64 [m], 48; mbarrier.expect_tx.shared.b64 [m], 16;" + two + expecting));
  CHECK(has_ended(two + "mbarrier.arrive_drop.shared.b64 _, [m];" + wait("m", 0) + two, 1));
}

TEST_CASE("an mbarrier orders what comes before an arrival and after a wait") {
  const std::string produce = "st.shared.u32 [s], 7;" + arrive("m") + ";", consume = "ld.shared.u32 %r0, [s]";
  const Words second_warp = tabulate(64, [](uint32_t t) { return t < 32 ? 0 : 7; });
  CHECK(run_body(init(32) + split(produce, wait("m", 0) + consume + ";"), threads(64)) == second_warp);
  CHECK(run_body(init(32) + split(wait("m", 0) + consume + ";", produce), threads(64)) ==
        tabulate(64, [](uint32_t t) { return t < 32 ? 7 : 0; }));
  CHECK(run_body(init(64) +
                     "cvta.shared.u64 %d1, m; @%p6 st.shared.u32 [s], 7; mbarrier.arrive.b64 %d0, [%d1];"
                     "again: mbarrier.test_wait.b64 %p0, [%d1], %d0; @!%p0 bra again; @!%p6 " +
                     consume + ";",
                 threads(64)) == second_warp);
  CHECK(run_body(init(32) + split("st.global.u32 [%out], 7; @%p7 cp.async.ca.shared.global [s], [%out], 4;"
                                  "cp.async.mbarrier.arrive.noinc.shared.b64 [m];",
                                  wait("m", 0) + consume + ";"),
                 threads(64)) == second_warp);

  const std::string race = fault("LAUNCH_FAILED", consume, 0,
                                 "read of 4 bytes at offset 0 of shared 's' (4 bytes) races with a write by warp 1 at "
                                 "line 2: there is no barrier between them");
  CHECK(fault_of(init(32) + split(consume + ";", produce), threads(64)) == race);
  CHECK(fault_of(init(32) + split(wait("m", 0) + consume + ";", arrive("m") + "; st.shared.u32 [s], 7;"),
                 threads(64)) == race);
  // A named barrier orders only the warps that come to it.
  CHECK(fault_of(init(32) + split("bar.sync 2, 32;" + consume + ";", "st.shared.u32 [s], 7; bar.sync 1, 32;"),
                 threads(64)) == race);
}

TEST_CASE("the warps at a named barrier must agree on its count") {
  CHECK(fault_of(kRoles + split("bar.sync 1, 64;", "bar.arrive 1, 96;"), threads(64)) ==
        fault("ILLEGAL_INSTRUCTION", "bar.arrive 1, 96", 32,
              "it counts 96 threads at barrier 1, where other warps count 64"));
}

TEST_CASE("a race is found after any number of accesses") {
  const std::string busy =
      ".shared .u32 t; again: st.shared.u32 [t], %r0; add.u32 %r0, %r0, 1;"
      "setp.lt.u32 %p0, %r0, 40000; @%p0 bra again;";
  CHECK(fault_of(kRoles + split("st.shared.u32 [s], 7;", busy + "ld.shared.u32 %r0, [s];"), threads(64)) ==
        fault("LAUNCH_FAILED", "ld.shared.u32 %r0, [s]", 32,
              "read of 4 bytes at offset 0 of shared 's' (4 bytes) races with a write by warp 0 at line 2: there is no "
              "barrier between them"));
}

TEST_CASE("a lane may wait for another lane of its own warp") {
  const std::string waits = wait("m", 0), arrives = "setp.eq.u32 %p0, %t, 5; @%p0 " + arrive("m") + ";";
  CHECK(run_body(init(1) + "@!%p7 bra rest;" + waits + "rest:" + arrives) == Words(32, 0));
}

TEST_CASE("faults of mbarriers") {
  const auto failed = [](const std::string& instruction, int thread, const std::string& reason) {
    return fault("LAUNCH_FAILED", instruction, thread, reason);
  };
  const std::string unmade = "the mbarrier has not been initialised, or has been overwritten";
  CHECK(fault_of(kRoles + arrive("m") + ";") == failed(arrive("m"), 0, unmade));
  CHECK(fault_of(init(32) + "@%p7 mbarrier.inval.shared.b64 [m];" + arrive("m") + ";") ==
        failed(arrive("m"), 0, unmade));
  CHECK(
      fault_of(kRoles + "@%p7 mbarrier.init.shared.b64 [m], 64;" + arrive("m") + ";", threads(64)) ==
      failed(arrive("m"), 32,
             "read of 8 bytes at offset 0 of shared 'm' (8 bytes) races with a write by warp 0 at line 2: there is no "
             "barrier between them"));
  CHECK(fault_of(kRoles + "mbarrier.init.shared.b64 [m], 0;") ==
        fault("ILLEGAL_INSTRUCTION", "mbarrier.init.shared.b64 [m], 0", 0,
              "an mbarrier's count must be from 1 to 1048575, found 0"));
  CHECK(fault_of(init(1) + arrive("m") + ";") ==
        failed(arrive("m"), 1, "it arrives in phase 1 of the mbarrier, but no wait has seen phase 0 end"));
  CHECK(fault_of(init(1) + "@%p7 mbarrier.expect_tx.shared.b64 [m], 16;" + arrive("m") + ";") ==
        failed(arrive("m"), 1, "the mbarrier has too many arrivals: its phase 0 still needs 0 arrivals and 16 bytes"));
  CHECK(fault_of(init(1) + wait("m", 2)) ==
        fault("ILLEGAL_INSTRUCTION", try_wait("m", 2), 0, "a parity must be 0 or 1, found 2"));
  CHECK(fault_of(init(33) + split(arrive("m") + ";" + wait("m", 0), "bar.sync 1, 64;"), threads(64)) ==
        failed(
            try_wait("m", 0), 0,
            "deadlock: it waits for an mbarrier, and its phase 0 still needs 1 arrival and 0 bytes; also waiting: warp "
            "1 at line 2"));
  CHECK(fault_of(init(32) + split(wait("m", 1), arrive("m") + ";" + wait("m", 0) + arrive("m") + ";"), threads(64)) ==
        failed(try_wait("m", 1), 0,
               "the wait for phase 1 of the mbarrier may pass early: the warp has not seen phase 0 end"));
}

// Runs two blocks of one warp as a cluster. %p4 holds in the first, and %r9 is the other's rank. Returns their %r0.
Words run_cluster(const std::string& body, const std::string& directives = ".reqnctapercluster 2",
                  unsigned blocks = 2) {
  TestGpu gpu;
  const CUdeviceptr out = gpu.allocate(blocks * sizeof(uint32_t));
  std::string ptx = kernel_with("setp.eq.u32 %p4, %cluster_ctarank, 0; xor.b32 %r9, %cluster_ctarank, 1;" + body +
                                "mad.wide.u32 %d0, %ctaid.x, 4, %out; st.global.u32 [%d0], %r0;");
  gpu.launch(gpu.load(ptx.insert(ptx.find(") {") + 1, " " + directives)), threads(32, blocks), {out});
  return gpu.download<uint32_t>(out, blocks);
}

const std::string kMeet = "barrier.cluster.arrive; barrier.cluster.wait;";

TEST_CASE("the blocks of a cluster share their memory") {
  CHECK(run_cluster("mad.lo.u32 %r0, %clusterid.x, 10, %cluster_ctaid.x; mad.lo.u32 %r0, %nclusterid.x, 100, %r0;"
                    "mad.lo.u32 %r0, %cluster_nctarank, 1000, %r0;",
                    ".reqnctapercluster 3", 6) == Words{3200, 3201, 3202, 3210, 3211, 3212});
  const std::string publish = kRoles + "add.u32 %r1, %ctaid.x, 5; st.shared.u32 [s], %r1;" + kMeet;
  CHECK(run_cluster(publish + "mapa.shared::cluster.u32 %r2, s, %r9; ld.shared::cluster.u32 %r0, [%r2];" + kMeet) ==
        Words{6, 5});
  CHECK(run_cluster(publish + "cvta.shared.u64 %d1, s; mapa.u64 %d1, %d1, %r9; ld.u32 %r0, [%d1];" + kMeet) ==
        Words{6, 5});
  CHECK(run_cluster(kRoles + "mapa.shared::cluster.u32 %r2, s, %r9; getctarank.shared::cluster.u32 %r0, %r2;") ==
        Words{1, 0});
  // Each waits for the other's arrival, so neither exits too soon.
  CHECK(run_cluster(
            init(32) + kMeet +
            "mapa.shared::cluster.u32 %r2, s, %r9; st.shared::cluster.u32 [%r2], %r9;"
            "mapa.shared::cluster.u32 %r2, m, %r9; mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2];" +
            wait("m", 0) + "ld.shared.u32 %r0, [s];") == Words{0, 1});
}

TEST_CASE("faults of clusters") {
  const auto fault_in = [](const std::string& body) { return error_of([&] { run_cluster(body); }); };
  const std::string signal = "mbarrier.arrive.shared::cluster.b64 _, [%r2]";
  const std::string ready = init(32) + kMeet + "mapa.shared::cluster.u32 %r2, m, %r9;";
  CHECK(
      fault_in(ready + "@%p4 " + signal + ";") ==
      fault("LAUNCH_FAILED", "@%p4 " + signal, 0, "it reaches the shared memory of block (1, 0, 0), which has exited"));
  CHECK(fault_in(ready + "@!%p4 " + signal + ";") ==
        fault("LAUNCH_FAILED", "@!%p4 " + signal, 0,
              "block (0, 0, 0) exits without waiting for this access to its shared memory", 1));
  CHECK(fault_in(ready + "mbarrier.arrive.shared.b64 _, [%r2];") ==
        fault("ILLEGAL_ADDRESS", "mbarrier.arrive.shared.b64 _, [%r2]", 0,
              "atomic update of 8 bytes at shared address 0x1000400, where nothing is allocated", 1));
  CHECK(fault_in(init(32) + "mapa.shared::cluster.u32 %r2, m, %r9; @!%p4 " + signal + ";" + kMeet) ==
        fault("LAUNCH_FAILED", "@!%p4 " + signal, 0,
              "read of 8 bytes at offset 0 of shared 'm' (8 bytes) races with a write by warp 0 of block (0, 0, 0) at "
              "line 2: there is no barrier between them",
              1));
  CHECK(fault_in("barrier.cluster.wait;") ==
        fault("LAUNCH_FAILED", "barrier.cluster.wait", 0,
              "deadlock: the cluster's barrier needs 2 warps but only 0 can arrive"));
  CHECK(fault_in("barrier.cluster.arrive; barrier.cluster.arrive;") ==
        fault("ILLEGAL_INSTRUCTION", "barrier.cluster.arrive", 0,
              "it arrives at the cluster's barrier again, with no wait since it last did"));
  CHECK(error_of([] { run_cluster("", ".reqnctapercluster 2", 3); }) ==
        "launch failed: CUDA_ERROR_INVALID_VALUE: kernel 'k': the grid (3, 1, 1) is not a multiple of the cluster (2, "
        "1, 1)");
  CHECK(error_of([] { run_cluster("", ".reqnctapercluster 9", 9); }) ==
        "launch failed: CUDA_ERROR_INVALID_VALUE: kernel 'k': a cluster may have from 1 to 8 blocks, found 9");
}

TEST_CASE("setmaxnreg hands over no more registers than the block has") {
  // 384 threads start with 168 each.
  const auto share = [](int producer, int consumers) {
    return error_of([&] {
      TestGpu gpu;
      std::string ptx = kernel_with("setp.lt.u32 %p6, %t, 128;" +
                                    split("setmaxnreg.dec.sync.aligned.u32 " + std::to_string(producer) + ";",
                                          "setmaxnreg.inc.sync.aligned.u32 " + std::to_string(consumers) + ";"));
      gpu.launch(gpu.load(ptx.insert(ptx.find(") {") + 1, " .maxntid 384 .minnctapersm 1")), threads(384), {0});
    });
  };
  CHECK(share(40, 232) == "no error");
  CHECK(share(24, 240) == "no error");
  CHECK(share(40, 240) ==
        fault("LAUNCH_FAILED", "setmaxnreg.inc.sync.aligned.u32 240", 352,
              "deadlock: it waits for 72 more registers a thread, and other warps have given up only 8"));
  CHECK(share(176, 232) == fault("ILLEGAL_INSTRUCTION", "setmaxnreg.dec.sync.aligned.u32 176", 0,
                                 "it can't lower the thread's 168 registers to 176"));
}

}  // namespace
}  // namespace heddle::testing
