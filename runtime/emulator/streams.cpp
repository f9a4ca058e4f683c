#include "runtime/emulator/streams.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "runtime/emulator/machine/global_memory.h"

namespace heddle::emulator {
namespace {

struct Flight {
  uint64_t count;  // Its place in its stream, from 1.
  std::string name;
  Effects effects;
};

// By stream, for all devices, since a copy may reach from one to another.
struct Flights {
  std::mutex mutex;
  std::map<uint64_t, std::deque<Flight>> by_stream;
};

// It is never destroyed, so that it outlives even a static Emulator.
Flights& flights() {
  static auto* const all = new Flights;
  return *all;
}

void join(Moment& moment, const Moment& other) {
  for (const auto& [stream, count] : other) moment[stream] = std::max(moment[stream], count);
}

void check_pair(const Flight& earlier, const Flight& later) {
  for (const Extent& mine : later.effects.extents) {
    for (const Extent& theirs : earlier.effects.extents) {
      const uint64_t begin = std::max(mine.begin, theirs.begin), end = std::min(mine.end, theirs.end);
      if (mine.allocation != theirs.allocation || begin >= end || (!mine.is_written && !theirs.is_written)) continue;
      const auto verb = [](const Extent& extent) { return extent.is_written ? "writes" : "reads"; };
      fail(CUDA_ERROR_LAUNCH_FAILED,
           "{} {} bytes {} to {} of an allocation that {} on another stream {}, and no wait orders the two", later.name,
           verb(mine), begin, end, earlier.name, verb(theirs));
    }
  }
}

void take_off(const Stream& stream, Flight flight) {
  const std::scoped_lock lock(flights().mutex);
  const Flight& mine = flights().by_stream[stream.number].emplace_back(std::move(flight));
  for (const auto& [number, others] : flights().by_stream) {
    const auto known = stream.moment.find(number);
    const uint64_t ordered = known == stream.moment.end() ? 0 : known->second;
    for (auto other = others.rbegin(); other != others.rend() && other->count > ordered; ++other)
      check_pair(*other, mine);
  }
}

// The host has waited for all this work. Returns the first Fault that its arrival showed.
std::optional<Fault> land(const Moment& moment) {
  const std::scoped_lock lock(flights().mutex);
  std::optional<Fault> first;
  for (const auto& [number, count] : moment) {
    std::deque<Flight>& queue = flights().by_stream[number];
    for (; !queue.empty() && queue.front().count <= count; queue.pop_front()) {
      try {
        if (queue.front().effects.on_arrival) queue.front().effects.on_arrival();
      } catch (const Fault& fault) {
        if (!first) first = fault;
      }
    }
    if (queue.empty()) flights().by_stream.erase(number);
  }
  return first;
}

void wait_for(const Moment& moment) {
  if (const std::optional<Fault> fault = land(moment)) throw Fault(*fault);
}

[[noreturn]] void spoil(Stream& stream, CUresult result, std::string_view what) {
  stream.capture->is_valid = false;
  fail(result, "{} is not allowed while a stream is being captured", what);
}

[[noreturn]] void fail_spoilt() {
  fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has spoilt the capture");
}

uint64_t new_stream_number() {
  static std::atomic<uint64_t> count = 0;
  return count++;
}

}  // namespace

Extent extent_at(const GlobalMemory& memory, uint64_t address, uint64_t bytes, bool is_written) {
  const GlobalMemory::Allocation& allocation = *memory.find(address);
  const uint64_t begin = allocation.position_of(address);
  return {allocation.storage.get(), begin, begin + bytes, is_written};
}

std::vector<Extent> reach_of(const GlobalMemory& memory, std::span<const std::byte> parameters) {
  std::vector<Extent> extents;
  for (const GlobalMemory::Allocation* buffer : memory.pointed_to(parameters)) {
    extents.push_back(
        extent_at(memory, buffer->region.address, buffer->region.size, buffer->permission != Permission::Read));
  }
  return extents;
}

Stream::Stream(bool is_blocking) : number(new_stream_number()), is_blocking(is_blocking) {}

CUstream Streams::create(bool is_blocking) {
  return reinterpret_cast<CUstream>(streams_.add(std::make_unique<Stream>(is_blocking)));
}

void Streams::destroy(CUstream handle) {
  std::erase(capturing_, &streams_.at(handle));
  streams_.remove(handle);
}

void Streams::clear() {
  land(all_);
  capturing_.clear();
  streams_.clear();
}

// The smallest handles name the default streams.
Stream& Streams::at(CUstream handle) { return reinterpret_cast<uintptr_t>(handle) > 2 ? streams_.at(handle) : legacy_; }

Stream& Streams::ready(CUstream handle) {
  Stream& stream = at(handle);
  if (&stream == &legacy_) {
    for (Stream* other : capturing_) {
      if (other->is_blocking) spoil(*other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "using the legacy stream");
    }
  }
  if (stream.capture && !stream.capture->is_valid) fail_spoilt();
  if (stream.is_blocking) join(stream.moment, &stream == &legacy_ ? blocking_ : legacy_.moment);
  return stream;
}

void Streams::submit(CUstream handle, const Work& work) {
  Stream& stream = ready(handle);
  if (stream.capture) {
    WorkGraph& graph = stream.capture->graph;
    // A graph's programmatic edges may join only kernels.
    if (work.starts_early && !graph.empty() && !graph.back().is_kernel) {
      spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "starting a kernel early after " + graph.back().name);
    }
    return graph.push_back(work);
  }
  Effects effects = work.run();
  const uint64_t count = ++stream.moment[stream.number];
  all_[stream.number] = count;
  if (stream.is_blocking) join(blocking_, stream.moment);
  take_off(stream, {count, work.name, std::move(effects)});
}

void Streams::record(CUstream handle, Event& event) {
  const Stream& stream = ready(handle);
  event = {event.timed, std::chrono::steady_clock::now(), stream.moment, stream.capture.has_value()};
}

void Streams::wait(CUstream handle, const Event& event) {
  Stream& stream = ready(handle);
  if (event.is_captured) fail(CUDA_ERROR_NOT_SUPPORTED, "the emulator lacks captures that fork to other streams");
  if (stream.capture) spoil(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "waiting for work outside the capture");
  join(stream.moment, event.moment);
}

void Streams::synchronize(CUstream handle) {
  Stream& stream = ready(handle);
  if (stream.capture) spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting for the stream");
  wait_for(stream.moment);
}

void Streams::synchronize(const Event& event) {
  if (event.is_captured) fail(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture, so it never happens");
  refuse_in_capture("waiting for an event");
  wait_for(event.moment);
}

void Streams::synchronize_all() {
  refuse_in_capture("waiting for the device");
  wait_for(all_);
}

bool Streams::is_capturing(CUstream handle) {
  const Stream& stream = at(handle);
  if (&stream == &legacy_ && std::ranges::any_of(capturing_, &Stream::is_blocking))
    fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream can't be used while a blocking stream is captured");
  return stream.capture.has_value();
}

void Streams::begin_capture(CUstream handle) {
  Stream& stream = at(handle);
  if (&stream == &legacy_) fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream can't be captured");
  if (stream.capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
  stream.capture = Stream::Capture{};
  capturing_.push_back(&stream);
}

WorkGraph Streams::end_capture(CUstream handle) {
  Stream& stream = at(handle);
  if (!stream.capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  if (stream.capture->thread != std::this_thread::get_id()) {
    fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
  }
  Stream::Capture capture = *std::exchange(stream.capture, std::nullopt);
  std::erase(capturing_, &stream);
  if (!capture.is_valid) fail_spoilt();
  return std::move(capture.graph);
}

void Streams::refuse_in_capture(std::string_view what) {
  if (!capturing_.empty()) spoil(*capturing_.front(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, what);
}

}  // namespace heddle::emulator
