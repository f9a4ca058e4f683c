// What every GPU schedule builds in: a function, its lowering, and its place in the grid.
#pragma once

#include <functional>

#include "codegen/loop/lowering.h"
#include "codegen/schedule/family.h"

namespace heddle::gpu {

// A point of a kernel's domain that a thread visits, if the guard holds.
struct Visit {
  loop::Point point;
  Term guard;
};

// The size of a block whose threads don't work together.
inline constexpr int64_t kItemThreads = 128;

struct Frame {
  Frame(const Kernel& kernel, const Target& target);

  // Sets the launch size, and builds what each thread of each block does. There is at least one block at every size.
  // Where their number is ranged the runtime may start more, and those leave before the body.
  void launch(Dim blocks, int64_t threads, const std::function<void(Term block, Term thread)>& body);
  // The same, but the kernel before may still be running. The body can set itself up meanwhile, and every thread must
  // then `await_previous` before it touches global memory.
  void launch_early(Dim blocks, int64_t threads, const std::function<void(Term block, Term thread)>& body);
  void await_previous();
  // Launches a thread for each of `count` items.
  void launch_items(Dim count, const std::function<void(Term item)>& body);
  // Runs the body where the term is in [0, extent), on an Index that stands for it.
  void when_below(Term term, Dim extent, const std::function<void(Term)>& body);
  // An Index with the term's value, which is not negative. It keeps later terms from repeating the arithmetic.
  Term opaque(Term term);
  // Makes the stores at each visit. Their loads go first, as far as registers allow, and so are in flight together:
  // ptxas won't move one up past a branch, and masked stores and divisions have those.
  void store(const std::vector<Store>& stores, std::span<const Visit> visits);

  const Kernel& kernel;
  const Target& target;
  loop::Builder builder;
  loop::Lowering lowering;
};

// The base of each class that emits into a frame. It only gives short names to what nearly every line of one uses.
struct InFrame {
  Frame& frame_;
  loop::Builder& builder_ = frame_.builder;
  loop::Lowering& lowering_ = frame_.lowering;
};

// An answer's build, which runs `emit` in a new frame.
Build in_frame(const Job& job, std::function<void(Frame&)> emit);

}  // namespace heddle::gpu
