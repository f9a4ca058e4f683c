#include "compiler/ops/builtin/window.h"

#include <algorithm>

#include "runtime/support/arithmetic.h"

namespace heddle::builtin {

Window::Window(const Expansion& e, const Shape& image, const Shape& kernel) {
  const auto takes = [&](std::string_view name) {
    return std::ranges::count(e.op().attributes, name, &AttributeParameter::name) != 0;
  };
  const size_t rank = image.size();
  check_length("the kernel's shape", kernel.size(), rank);
  const Integers strides = counts(e, "strides", rank, 1, 1), pads = counts(e, "pads", 2 * rank, 0, 0);
  const Integers dilations = takes("dilations") ? counts(e, "dilations", rank, 1, 1) : Integers(rank, 1);
  if (takes("auto_pad")) auto_pad = option<AutoPad>(e, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (auto_pad != AutoPad::None && std::ranges::count(pads, 0) != std::ssize(pads)) {
    fail_input("expected 'pads' or 'auto_pad', found both");
  }
  for (size_t n = 0; n < rank; ++n) {
    axes.push_back({in_range("the image's size", image[n], 0), in_range("the kernel's size", kernel[n], 1), strides[n],
                    dilations[n], pads[n], pads[n + rank]});
  }
}

Window::Window(const Shape& image) {
  for (const int64_t length : image) axes.push_back({.image = length, .kernel = length, .places = 1});
}

void Window::pad(WindowAxis& axis, int64_t total) const {
  total = std::max<int64_t>(total, 0);
  axis.before = auto_pad == AutoPad::SameUpper ? total / 2 : total - total / 2;
  axis.after = total - axis.before;
}

Window& Window::slide(bool ceil) {
  for (WindowAxis& axis : axes) {
    if (auto_pad >= AutoPad::SameUpper) {
      axis.places = ceil_div(axis.image, axis.stride);
      pad(axis, (axis.places - 1) * axis.stride + axis.span() - axis.image);
      continue;
    }
    const int64_t padded = axis.image + axis.before + axis.after, slack = padded - axis.span();
    axis.places = (ceil ? ceil_div(slack, axis.stride) : floor_div(slack, axis.stride)) + 1;
    if (axis.places < 1) fail_input("a window of {} doesn't fit a padded axis of {}", axis.span(), padded);
    if (ceil && (axis.places - 1) * axis.stride >= axis.image + axis.before) --axis.places;
  }
  return *this;
}

Shape Window::each(int64_t WindowAxis::* field) const {
  Shape values;
  for (const WindowAxis& axis : axes) values.push_back(axis.*field);
  return values;
}

Terms Window::positions(const Terms& place, const Terms& tap) const {
  Terms result;
  for (size_t n = 0; n < axes.size(); ++n) result.push_back(axes[n].position(place[n], tap[n]));
  return result;
}

Term Window::in_image(const Terms& positions) const {
  Term all = always();
  for (size_t n = 0; n < axes.size(); ++n) all = all & inside(positions[n], axes[n].image);
  return all;
}

}  // namespace heddle::builtin
