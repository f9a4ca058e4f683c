#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/device/backend.h"
#include "runtime/execution/device_sizes.h"
#include "runtime/execution/host_runner.h"
#include "runtime/execution/launcher.h"
#include "runtime/execution/measures.h"
#include "runtime/execution/memory.h"
#include "runtime/execution/recordings.h"

namespace heddle {

// A list of instructions, ready to be queued on a device without allocating. Errors name the nodes that the
// instruction came from. A new kind of instruction is one more overload of `run`.
class Executor {
 public:
  Executor(const std::vector<Instruction>& instructions, Backend& backend, const ProgramMemory& memory,
           DeviceSizes& sizes);

  // Call this when an input or an output has moved. Recordings that were made before serve again if it moves back.
  void rebind_ports();
  // A stretch is a run of launches and copies in one block, in which the host has no part. From the second time that
  // one runs with the same buffers and similar sizes on, this replays a recording of it.
  void run();
  // For `prepare`. A weight that it has packed must not stay in memory twice, so it lets go of each that it reads.
  void run_releasing_constants();
  // Also sets mark i before instruction i, and one more after the last. A Branch or a Loop gets its block's time.
  // It gives each instruction's counts, which it takes from the back end.
  std::vector<std::optional<MemoryCounts>> run_with_marks();

  const Tally& tally() const { return tally_; }

 private:
  struct CopyLength {
    int64_t bytes;
    uint64_t version;  // Of the sizes that it is for.
  };
  // What an instruction keeps from one run to the next. A Transfer has its live bytes here.
  using State = std::variant<std::monostate, Launcher, HostRunner, CopyLength, Transfer>;

  struct Stretch {
    size_t first, end;
    Recordings recordings;
    StepNeeds needs;
    Recording* recording = nullptr;  // The one that meets those needs, which are for this version of the sizes.
    uint64_t version = 0;
    bool can_record = true;  // Until the back end fails to.
  };

  void set_up(size_t index);
  void find_stretches(size_t first, size_t end);
  void run(Stretch& stretch);
  void queue(const Stretch& stretch);
  void find_recording(Stretch& stretch);
  void record(Stretch& stretch);
  int64_t& live_bytes(const Copy& copy, size_t index);

  // These take the instruction's position. Those that read memory wait for the device.
  void run(const Launch& launch, size_t index);
  void run(const HostCall& call, size_t index);
  void run(const Copy& copy, size_t index);
  void run(const Transfer& transfer, size_t index);
  void run(const Await& await, size_t index);
  void run(const Branch& branch, size_t index);
  void run(const Loop& loop, size_t index);
  void run(const ReadSize& read_size, size_t index);
  void run(const SetSize& set, size_t index);
  void run(const SizeRequirement& requirement, size_t index);
  // Runs one instruction with its block, and returns the position after them.
  size_t run_at(size_t index);
  void run_range(size_t first, size_t count);
  void check_size(size_t index, int32_t size, int64_t value, const std::string& bound) const;
  template <class T>
  T read(const Slice& slice);
  template <class Work>
  void blaming(size_t index, Work work);

  const std::vector<Instruction>& instructions_;
  Backend& backend_;
  const ProgramMemory& memory_;
  DeviceSizes& sizes_;
  std::vector<State> states_;       // For each instruction.
  std::vector<size_t> port_users_;  // The launches that have the address of an input or an output.
  Tally tally_;

  std::map<size_t, Stretch> stretches_;  // By their first instructions.
  bool may_replay_ = false;
  int64_t replays_ = 0, queued_stretches_ = 0;  // In this run.
};

}  // namespace heddle
