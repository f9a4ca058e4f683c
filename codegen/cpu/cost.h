// What CPU schedules know of a kernel's terms when they choose vectors and tasks. Work is counted in additions.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/kernel.h"

namespace heddle::cpu {

// Whether anything in the kernel depends on a size.
bool is_ranged(const Kernel& kernel);
// The length for which a constant of the code is chosen: a ranged dim's usual one, rounded up to a power of two. The
// selector asks about parts of a range that end at such powers, so a variant chooses as each of its parts did.
int64_t typical(Dim dim);
int64_t typical_count(const Dims& dims);

// What a schedule computes at each point of its innermost loops.
struct Body {
  Terms values;
  Terms store_offsets;
};

// The body that computes some values, and then makes these stores.
Body body_of(const std::vector<Store>& stores, Terms values = {});

int64_t work_of(const Body& body);
bool has_polynomial(const Body& body);
// How many points make a task. A kernel that is too small to repay waking other threads is one task.
Dim points_per_task(Dim points, Dim work_per_point);

// How many of the body's reads and stores are neither contiguous nor uniform in aligned vectors along the axis.
int count_gathers(const Body& body, int axis, Dim extent, int lanes);

struct Vectors {
  int axis;
  int lanes;    // A power of two: several registers, whose chains of instructions overlap.
  double cost;  // For each point.
};

// The cheapest vectors along one of the axes from `first_axis` on. A tie goes to the later axis.
Vectors choose_vectors(const Body& body, const Dims& domain, int first_axis, const Target& target);

// For Answer::choices. It is empty for the last axis, which is the one that most kernels take at every size.
std::string axis_choice(int axis, size_t rank);

// The subterms that are evaluated whatever the Selects choose, users first. It doesn't look inside those that `take`
// accepts, and returns them.
Terms find_unconditional(const Terms& roots, const std::function<bool(Term)>& take);

// Lanes that are this far apart are read as whole vectors and shuffled, which costs much less than a gather.
inline bool is_small_stride(int64_t stride) { return stride >= 2 && stride <= 4; }

}  // namespace heddle::cpu
