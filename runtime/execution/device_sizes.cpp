#include "runtime/execution/device_sizes.h"

#include <algorithm>
#include <utility>

#include "runtime/emulator/emulator.h"
#include "runtime/support/error.h"

namespace heddle {

DeviceSizes::DeviceSizes(SizeValues& values, Backend& backend, std::function<void()> check)
    : values_(values), backend_(backend), check_(std::move(check)), contents_(values.program().size_block.size()) {
  if (contents_.empty()) return;
  std::optional<DeviceBuffer> block = backend.allocate(std::span(contents_).size_bytes());
  if (!block) fail_run("out of memory: the program leaves no room for its sizes");
  block_ = std::move(*block);
}

void DeviceSizes::define(int32_t size, int64_t value) {
  values_.set(size, value);
  values_.update();
  sync();
}

// The upload takes its turn in the queue, so it comes after the kernels of earlier steps.
void DeviceSizes::tell_device() {
  if (check_) check_();
  std::ranges::transform(values_.program().size_block, contents_.begin(), [&](Live live) { return values_[live]; });
  if (!contents_.empty()) backend_.upload(block_.address, std::as_bytes(std::span(contents_)));
  for (const auto& [address, view] : views_) resize(address, view);
  version_ = values_.version();
}

DeviceAddress DeviceSizes::view(DeviceAddress address, const Slice& slice, Permission permission,
                                int64_t bytes_if_empty) {
  Emulator& emulator = *backend_.emulator();
  if (!slice.live) return emulator.view(address, slice.bytes, permission);
  const View view{slice, std::min(bytes_if_empty, slice.bytes)};
  // Views that would always be resized alike are one.
  const int64_t tag = (int64_t{slice.live.formula} + 1) * 2 + (view.bytes_if_empty == slice.bytes ? 1 : 0);
  const DeviceAddress viewed = emulator.view(address, slice.bytes, permission, tag);
  resize(viewed, views_[viewed] = view);
  return viewed;
}

void DeviceSizes::resize(DeviceAddress address, const View& view) const {
  const int64_t bytes = values_.clamped_bytes_of(view.slice);
  backend_.emulator()->resize_view(address, bytes > 0 ? bytes : view.bytes_if_empty);
}

}  // namespace heddle
