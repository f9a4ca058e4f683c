// What every GPU schedule builds in: a function, its lowering, and its place in the grid.
#pragma once

#include <functional>

#include "codegen/loop/lowering.h"

namespace heddle::gpu {

struct Frame {
  Frame(const Kernel& kernel, const Target& target) : kernel(kernel), lowering(builder, kernel, target) {}

  // Sets the launch size, and builds what each thread of each block does.
  void launch(int64_t blocks, int64_t threads, const std::function<void(Term block, Term thread)>& body);
  // An Index with the term's value, which is not negative. It keeps later terms from repeating the arithmetic.
  Term opaque(Term term);

  const Kernel& kernel;
  loop::Builder builder;
  loop::Lowering lowering;
};

}  // namespace heddle::gpu
