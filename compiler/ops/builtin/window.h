// The geometry of a window that slides over the spatial axes, which follow the batch and the channels.
#pragma once

#include "compiler/ops/builtin/statements.h"

namespace heddle::builtin {

struct WindowAxis {
  Dim image = 0;   // The length that the window slides over.
  Dim kernel = 1;  // It is ranged only where it covers the whole image.
  int64_t stride = 1, dilation = 1;
  Dim before = 0, after = 0;  // Padding. With `auto_pad` and a stride, it varies with the image.
  Dim places = 0;             // How many times the window fits.

  Dim span() const { return multiply(kernel - 1, dilation) + 1; }
  Term position(Term place, Term tap) const { return place * stride + tap * dilation - before; }
};

enum class AutoPad : uint8_t { None, Valid, SameUpper, SameLower };

struct Window {
  std::vector<WindowAxis> axes;
  AutoPad auto_pad = AutoPad::None;

  // Reads whichever of `strides`, `dilations`, `pads` and `auto_pad` the op has. The places are not counted yet.
  Window(Expansion& e, const Dims& image, const Dims& kernel);
  // One place, which covers the whole image.
  explicit Window(const Dims& image);
  // Settles automatic padding, and counts the places. With `ceil`, the last may hang over the padding's end.
  Window& slide(Builder& b, bool ceil = false);
  // Splits an axis's total padding between its ends.
  void pad(WindowAxis& axis, Dim total) const;

  Dims each(Dim WindowAxis::* field) const;
  Terms positions(const Terms& place, const Terms& tap) const;
  Term in_image(const Terms& positions) const;
};

}  // namespace heddle::builtin
