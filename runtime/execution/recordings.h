// The CUDA graphs of one list of instructions, at the sizes that it has run with.
//
// A graph holds each launch's kernel, grid and arguments, and each copy's length. Kernels read their sizes from memory,
// and tolerate more blocks than they need. So a graph that is recorded with some room in its grids and copies serves
// all the steps that fit it, and a length that grows by one with each step needs a few graphs for each doubling.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace heddle {

// What a step at some sizes asks of a recording.
struct StepNeeds {
  // A number that a recording may hold more of.
  struct Amount {
    int64_t* live;  // Where the instruction keeps it.
    int64_t capacity;
    int64_t multiple = 1;  // It divides the capacity.
  };
  std::vector<int64_t>
      exact;  // The ports' addresses, and all else that sizes change. Equal lists have corresponding amounts.
  std::vector<Amount> amounts;
};

struct Recording {
  std::vector<int64_t> exact, amounts;
  // The first step that it fits runs without it, so that sizes which never come again are never recorded.
  bool has_run = false;
  std::function<void()> replay;  // Empty until it has been recorded.
  int64_t launches = 0;
};

class Recordings {
 public:
  // One that fits without much waste, or else a new one, for which the one that was used longest ago may go. It lasts
  // until the next call.
  Recording& find(const StepNeeds& needs);

 private:
  std::vector<Recording> recordings_;  // The one that was used last comes last.
};

}  // namespace heddle
