// Keeps a device in step with a program's sizes: the block from which kernels read them and, on the emulator, the views
// through which each kernel sees only the live bytes of its buffers.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "runtime/device/backend.h"
#include "runtime/emulator/machine/permission.h"
#include "runtime/program/size_values.h"

namespace heddle {

class DeviceSizes {
 public:
  // `check`, if it is set, is called before the device is told of new values.
  DeviceSizes(SizeValues& values, Backend& backend, std::function<void()> check = {});

  const SizeValues& values() const { return values_; }
  DeviceAddress block() const { return block_.address; }

  // Call this before queuing work, if the values may have changed. Work that is queued already sees the old ones.
  void sync() {
    if (version_ != values_.version()) tell_device();
  }
  // Sets a measured size, which must be in its range, and syncs.
  void define(int32_t size, int64_t value);

  // On the emulator: a view of a slice at this address, which follows its live size. While that is 0, it shows
  // `bytes_if_empty`, or the capacity if that is less.
  DeviceAddress view(DeviceAddress address, const Slice& slice, Permission permission, int64_t bytes_if_empty);

 private:
  struct View {
    Slice slice;
    int64_t bytes_if_empty;
  };

  void tell_device();
  void resize(DeviceAddress address, const View& view) const;

  SizeValues& values_;
  Backend& backend_;
  std::function<void()> check_;
  DeviceBuffer block_;
  std::vector<int64_t> contents_;  // Of the block.
  std::map<DeviceAddress, View> views_;
  uint64_t version_ = 0;
};

}  // namespace heddle
