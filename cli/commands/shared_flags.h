// The flags that several commands take, singly and in groups. A flag of one command is declared in that command's file.
#pragma once

#include "cli/files/outputs.h"
#include "cli/flags/flags.h"
#include "cli/running/setup.h"
#include "cli/running/steps.h"

namespace heddle::cli {

inline constexpr int64_t kMaxThreads = 1024;
inline constexpr int64_t kMaxCount = 100'000'000;

// clang-format off
inline constexpr FlagSpec
    kHelp{"--help", "-h", "", "Show this help."},
    kVerbose{"--verbose", "-v", "", "Say what is done and how long it takes, on standard error."},
    kOutput{"--output", "-o", "PATH", "Where to write the result; - is standard output."},
    kJson{"--json", "", "", "Print the result as JSON."},
    kDepfile{"--depfile", "", "FILE", "List the files that were read, for Make or Ninja."},
    kInclude{"--include", "", "FILE", "Add the ops, rules and scopes of a file. Repeatable."},
    kPlugin{"--plugin", "", "FILE", "Load a shared library that defines ops. Repeatable."},
    kDevice{"--device", "", "DEVICE", "auto, cuda[:N], emu[:ARCH], cpu or ref. auto is cuda if there is a GPU, else cpu.",
            "auto cuda emu cpu ref", "HEDDLE_DEVICE"},
    kDeviceMemory{"--device-memory", "", "BYTES", "Give each emulated device only this much memory.", "", "", 1, kMaxElements},
    kMpi{"--mpi", "", "", "Be one rank of an MPI job: gpu:N is rank N's device, and rank 0 writes the outputs."},
    kTarget{"--target", "", "TARGET", "sm_90a (the default), sm_75 or later, cpu (this one), or a kind of CPU such as cpu:avx2.",
            "sm_75 sm_80 sm_86 sm_89 sm_90 sm_90a cpu cpu:sse2 cpu:avx2 cpu:avxvnni cpu:avx512 cpu:avx512vnni cpu:avx512bf16"},
    kCubins{"--cubins", "", "", "Assemble GPU kernels with ptxas, and keep the result beside their PTX, so that they load sooner."},
    kCheckSpills{"--check-spills", "", "", "Fail if ptxas rejects a GPU kernel, spills its registers or serialises its wgmmas."},
    kStream{"--stream", "", "NAME=FILE", "An input with one more axis in front, of which step s reads slice s % length. Repeatable."},
    kEach{"--each", "", "PATH...", "One step for each .npz or .safetensors file, which has the inputs that -i doesn't give. A folder stands for its files."},
    kCarry{"--carry", "", "OUT=IN", "After each step, output OUT becomes input IN, which starts as zeros unless given. A * on both sides pairs names. Repeatable."},
    kLoadState{"--load-state", "", "FILE", "Resume from the variables, carried values, step count and seed in this file."},
    kSeed{"--seed", "", "N", "The seed of random ops: by default the loaded state's, or 0."};
// clang-format on

// What the graph is: --include, --plugin, --dim, --bound and --const.
Flags graph_flags(Setup& setup);
// Those, and what changes it: --weights, --scope and --disable-rule.
Flags rewriting_flags(Setup& setup);
// Those, and how it is compiled.
Flags compiling_flags(Setup& setup);
Flags input_flags(InputOptions& options);
Flags step_flags(StepOptions& options, InputOptions& inputs);
Flags tolerance_flags(ToleranceOptions& options);

}  // namespace heddle::cli
