// Transfers between devices whose bytes are in host memory.
#pragma once

#include <cstddef>
#include <memory>

#include "runtime/program/program.h"
#include "runtime/support/error.h"

namespace heddle {

// What a device gets when it has waited for another that has failed. That one's error says why.
class Abandoned : public RunError {
 public:
  Abandoned() : RunError("another device has failed") {}
};

class Fabric {
 public:
  virtual ~Fabric() = default;

  // Does one device's side, and returns when its bytes are free. Only the sizes of the transfer's slices matter.
  virtual void run(const Transfer& transfer, int32_t device, const std::byte* from, std::byte* to) = 0;
  // From any thread: every `run` that waits, now or later, throws Abandoned.
  virtual void abandon() = 0;
};

// For devices that are threads of this process. Sums are taken in the devices' order.
std::unique_ptr<Fabric> make_thread_fabric();

}  // namespace heddle
