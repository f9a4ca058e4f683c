// Runs of memory that are too long for the caches: fetching them ahead, and writing them around the caches.
#pragma once

#include <functional>
#include <vector>

#include "codegen/cpu/nest.h"

namespace heddle::cpu {

// The reads under `values`, and the stores, that are contiguous along an axis of a buffer of at least `least_bytes`, at
// offsets that are known without reading anything.
std::vector<Stream> find_streams(const Nest& nest, const Terms& values, const std::vector<Store>& stores, int axis,
                                 int64_t least_bytes = 64 << 10);

enum class Streaming : uint8_t { Never, IfLarge, Always };

// Always if the config `streaming` is forced, and otherwise IfLarge.
Streaming streaming_for(const Job& job);

// Whether these stores should go around the caches, if their layout allows it. It is a constant or a bool of sizes.
Term wants_streaming(const Nest& nest, const std::vector<Store>& stores, Streaming streaming);

// For a kernel's config: whether it streams always, in some steps, or never.
const char* streaming_note(Term streams);

// Makes a list of stores along one axis.
//
// A plain store first reads the line that it changes. Where the outputs wouldn't stay in cache anyway, streaming stores
// spare that, but they must be aligned. So a run that isn't has a masked vector of plain stores at each end. Where
// the outputs are large only in some steps, the kernel holds both kinds of store.
class Writer {
 public:
  Writer(Nest& nest, const std::vector<Store>& stores, int axis, Dim extent, int lanes, Streaming streaming);

  // What is worth fetching ahead: the streams under `values`, and those of the stores while they go through the caches.
  std::vector<Stream> streams_to_fetch(const Terms& values) const;
  const char* note() const { return streaming_note(streams_); }

  // Covers one run. `at` gives the point of some positions on the axis. `before` is called ahead of each vector's
  // stores. A run that isn't aligned is moved along the axis until it is.
  void write(const Block& run, const std::function<loop::Point(Term positions)>& at,
             const std::function<void(const Vector&)>& before) const;
  // After the tasks.
  void finish() const;

 private:
  void write_moved(const Block& run, Term start, const std::function<void(const Vector&, Term streams)>& write) const;
  void store(const loop::Point& point, const Vector& vector, Term streams) const;

  Nest& nest_;
  const std::vector<Store>& stores_;
  int axis_, lanes_;
  Term streams_;  // As wants_streaming gives.
};

}  // namespace heddle::cpu
