// The geometry of a window that slides over the spatial axes, which follow the batch and the channels.
#pragma once

#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {

struct WindowAxis {
  int64_t image = 0;  // The length that the window slides over.
  int64_t kernel = 1, stride = 1, dilation = 1;
  int64_t before = 0, after = 0;  // Padding.
  int64_t places = 0;             // How many times the window fits.

  int64_t span() const { return multiply(kernel - 1, dilation) + 1; }
  Term position(Term place, Term tap) const { return place * stride + tap * dilation - before; }
};

enum class AutoPad : uint8_t { None, Valid, SameUpper, SameLower };

struct Window {
  std::vector<WindowAxis> axes;
  AutoPad auto_pad = AutoPad::None;

  // Reads whichever of `strides`, `dilations`, `pads` and `auto_pad` the op has. The places are not counted yet.
  Window(const Expansion& e, const Shape& image, const Shape& kernel);
  // One place, which covers the whole image.
  explicit Window(const Shape& image);
  // Settles automatic padding, and counts the places. With `ceil`, the last may hang over the padding's end.
  Window& slide(bool ceil = false);
  // Splits an axis's total padding between its ends.
  void pad(WindowAxis& axis, int64_t total) const;

  Shape each(int64_t WindowAxis::* field) const;
  Terms positions(const Terms& place, const Terms& tap) const;
  Term in_image(const Terms& positions) const;
};

}  // namespace heddle::builtin
