// A warp's register file. Once the warp has read memory that nothing wrote, the file has twins, which run the same ops
// but found other bytes there. A value on which they disagree is undefined. So masking, selecting, packing and
// multiplying need no rules of their own, and an undefined value is never invented.
#pragma once

#include <vector>

#include "runtime/emulator/machine/kernel.h"

namespace heddle::emulator {

class Registers {
 public:
  void reset(const Kernel& kernel);

  template <class T>
  T* row(Row row) {
    return reinterpret_cast<T*>(current_ + row);
  }

  // The op that first read undefined bytes. Null while there are no twins.
  const Op* first_doubt() const { return first_doubt_; }
  void make_twins(const Op& cause);
  // Calls the action with `row` giving each twin's rows. It is told what that twin finds in an undefined byte.
  template <class Action>
  void in_each_twin(Action action) {
    for (size_t twin = 0; first_doubt_ != nullptr && twin < kTwinBytes.size(); ++twin) {
      current_ = file(twin + 1);
      action(kTwinBytes[twin]);
    }
    current_ = file(0);
  }
  // The lanes in which any of these bits of a row are undefined.
  Mask undefined(Row row, uint64_t bits = UINT64_MAX);
  // Gives the twins the row's values.
  void define(Row row, Mask lanes);

 private:
  // With kPoison, they are a NaN or -1, a zero, and a large number of each sign, in every type.
  static constexpr std::array kTwinBytes = {std::byte{0x00}, std::byte{0x7B}, std::byte{0xFB}};

  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  std::byte* file(size_t index) { return reinterpret_cast<std::byte*>(files_[index].data()); }
  size_t lane_bytes(Row row) const { return kernel_->wide_rows[slot_of(row)] ? sizeof(uint64_t) : sizeof(uint32_t); }

  const Kernel* kernel_ = nullptr;
  std::array<std::vector<CacheLine>, 1 + kTwinBytes.size()> files_;  // They never shrink.
  std::byte* current_ = nullptr;
  const Op* first_doubt_ = nullptr;
};

}  // namespace heddle::emulator
