// The primitives that no index statement can express: a step depends on those before it, or on bits.
#pragma once

#include <optional>
#include <string>

#include "compiler/terms/dim.h"
#include "compiler/terms/scalar_op.h"

namespace heddle {

// The node must have the inputs that its kind lists, and one output. Whatever their shapes, the tensors are taken as
// [outer, some length, inner], so their sizes must be multiples of outer * inner, and none may be empty at every size.
// The lines along the middle axis are independent. The pass lower-sweeps removes every Sweep that moves bytes.
struct Sweep {
  enum class Kind : uint8_t {
    // (x) -> the running `op` of each line, its own element included.
    Scan,
    // (data, positions, updates) -> the data, with update n of a line stored at position n, or combined by `op` with
    // what is there, in order. Positions are i64s in range. They may have one `inner` for all.
    Scatter,
    // (keys) -> the i64 positions of a line's first few in order: the largest first if `op` is Max, else the smallest.
    // Ties keep their order, and NaN is above every number.
    Sort,
    // (x) -> the same bytes as another dtype of that size, or a packed dtype as bytes or the reverse. Neither is bool.
    Reinterpret,
  };

  Kind kind;
  Dim outer, length, inner;  // Of the last input.
  std::optional<ReduceOp> op;

  Dim lines() const { return outer * inner; }
  bool operator==(const Sweep&) const = default;
};

std::string to_string(const Sweep& sweep);  // "scan sum over [2,8,1]"

}  // namespace heddle
