#include "runtime/emulator/machine/registers.h"

#include <algorithm>
#include <cstring>

namespace heddle::emulator {

void Registers::reset(const Kernel& kernel) {
  kernel_ = &kernel;
  first_doubt_ = nullptr;
  files_[0].resize(std::max(files_[0].size(), kernel.register_bytes / sizeof(CacheLine)));
  current_ = file(0);
  std::fill_n(current_, kernel.register_bytes, kPoison);
  for (const ConstantRow& constant : kernel.constants) {
    if (constant.wide) {
      std::fill_n(row<uint64_t>(constant.row), kWarpSize, constant.value);
    } else {
      std::fill_n(row<uint32_t>(constant.row), kWarpSize, constant.value);
    }
  }
}

void Registers::make_twins(const Op& cause) {
  if (first_doubt_ != nullptr) return;
  first_doubt_ = &cause;
  for (size_t twin = 1; twin < files_.size(); ++twin) files_[twin] = files_[0];
}

Mask Registers::undefined(Row row, uint64_t bits) {
  const size_t size = lane_bytes(row);
  Mask lanes = 0;
  in_each_twin([&](std::byte) {
    if (std::memcmp(file(0) + row, current_ + row, kWarpSize * size) == 0) return;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      uint64_t own = 0, other = 0;
      std::memcpy(&own, file(0) + row + lane * size, size);
      std::memcpy(&other, current_ + row + lane * size, size);
      if (((own ^ other) & bits) != 0) lanes |= kLaneBit[lane];
    }
  });
  return lanes;
}

void Registers::define(Row row, Mask lanes) {
  const size_t size = lane_bytes(row);
  in_each_twin([&](std::byte) {
    for (const int lane : LanesOf{lanes}) std::memcpy(current_ + row + lane * size, file(0) + row + lane * size, size);
  });
}

}  // namespace heddle::emulator
