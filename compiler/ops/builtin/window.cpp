#include "compiler/ops/builtin/window.h"

#include <algorithm>

namespace heddle::builtin {

Window::Window(Expansion& e, const Dims& image, const Dims& kernel) {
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
    constexpr std::string_view kKernel = "the kernel's size";
    axes.push_back({in_range(e, "the image's size", image[n], 0),
                    in_range(kKernel, require_fixed(kernel[n], kKernel), 1), strides[n], dilations[n], pads[n],
                    pads[n + rank]});
  }
}

Window::Window(const Dims& image) {
  for (const Dim length : image) axes.push_back({.image = length, .kernel = length, .places = 1});
}

void Window::pad(WindowAxis& axis, Dim total) const {
  total = maximum(total, 0);
  axis.before = auto_pad == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
  axis.after = total - axis.before;
}

Window& Window::slide(Builder& b, bool ceil) {
  for (WindowAxis& axis : axes) {
    if (auto_pad >= AutoPad::SameUpper) {
      axis.places = ceil_div(axis.image, axis.stride);
      pad(axis, axis.span() - 1 - floor_mod(axis.image - 1, axis.stride));
      continue;
    }
    const Dim padded = axis.image + axis.before + axis.after, slack = padded - axis.span();
    const auto misfit = [&] {
      return fmt::format("a window of {} doesn't fit a padded axis of {}", axis.span(), padded);
    };
    axis.places = not_below(b, (ceil ? ceil_div(slack, axis.stride) : floor_div(slack, axis.stride)) + 1, 1, misfit);
    // The last place is dropped if it starts past the image, which takes a window that is short beside its stride.
    if (ceil && !is_certain(le(axis.stride + axis.after, axis.span()))) {
      const Dim starts = ceil_div(axis.image + axis.before, axis.stride);
      axis.places = not_below(b, maximum(axis.places - 1, minimum(axis.places, starts)), 0, misfit);
    }
  }
  return *this;
}

Dims Window::each(Dim WindowAxis::* field) const {
  Dims values;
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
