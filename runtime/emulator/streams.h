// Streams, events and captured graphs.
//
// Work is done as soon as it is submitted, which is one of the orders that hardware may choose. It then counts as in
// flight until the host has waited for it. Work that touches what another stream has in flight, with no wait to order
// the two, is a race whichever order this was, and a Fault.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "runtime/emulator/handles.h"

namespace heddle::emulator {

class GlobalMemory;

// Bytes of one allocation.
struct Extent {
  const void* allocation;
  uint64_t begin, end;
  bool is_written;
};

// The address must be valid.
Extent extent_at(const GlobalMemory& memory, uint64_t address, uint64_t bytes, bool is_written);
// What a kernel is taken to touch: the whole of each allocation or view that its parameters point into.
std::vector<Extent> reach_of(const GlobalMemory& memory, std::span<const std::byte> parameters);

struct Effects {
  std::vector<Extent> extents;
  std::function<void()> on_arrival;  // Called when the host has waited for the work.
};

// A graph runs it again on each launch.
struct Work {
  std::string name;  // "the kernel 'k'"
  std::function<Effects()> run;
  bool is_kernel = false, starts_early = false;
};

using WorkGraph = std::vector<Work>;

// For each stream of any device, by number: how many pieces of its work come before some point.
using Moment = std::map<uint64_t, uint64_t>;

struct Stream {
  explicit Stream(bool is_blocking);

  struct Capture {
    WorkGraph graph;
    std::thread::id thread = std::this_thread::get_id();
    bool is_valid = true;
  };

  const uint64_t number;
  const bool is_blocking;  // It and the legacy stream wait for each other.
  Moment moment;
  std::optional<Capture> capture;
};

struct Event {
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> recorded;
  Moment moment;
  bool is_captured = false;
};

// One context's streams. Their methods are the driver's functions, and take its handles.
class Streams {
 public:
  ~Streams() { clear(); }

  CUstream create(bool is_blocking);
  void destroy(CUstream handle);
  // Waits for all work, and destroys every stream.
  void clear();

  void submit(CUstream handle, const Work& work);
  void record(CUstream handle, Event& event);
  void wait(CUstream handle, const Event& event);

  // The host's waits.
  void synchronize(CUstream handle);
  void synchronize(const Event& event);
  void synchronize_all();

  bool is_capturing(CUstream handle);
  void begin_capture(CUstream handle);
  WorkGraph end_capture(CUstream handle);
  // For a call that a capture can't record: if there is one, the call fails and spoils it.
  void refuse_in_capture(std::string_view what);

 private:
  Stream& at(CUstream handle);
  // The stream, with the waits that its kind implies.
  Stream& ready(CUstream handle);

  Handles<Stream> streams_;
  std::vector<Stream*> capturing_;
  Stream legacy_{true};
  Moment blocking_, all_;  // The work of the blocking streams, and of every one, destroyed or not.
};

}  // namespace heddle::emulator
