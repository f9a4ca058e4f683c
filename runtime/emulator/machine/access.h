// Every access that a kernel makes to memory goes through here, to be checked and counted.
#pragma once

#include "runtime/emulator/machine/shared_memory.h"

namespace heddle::emulator {

enum class Action : uint8_t { Read, Write, Update };

struct Access {
  const Address& address;
  Action action;
  int bytes;                           // For each lane.
  int alignment = bytes;               // Of the address.
  const Payloads* payloads = nullptr;  // What a Write will store.
};

// Finds the bytes of each of the lanes. An access that is out of bounds, misaligned or in a race is a Fault of the
// lowest lane that makes one.
Pointers locate(Warp& warp, const Access& access, Mask lanes);

// Locates, then stores the first `bytes` of each lane's payload.
void write(Warp& warp, const Address& address, int bytes, const Payloads& payloads, Mask lanes);
// Only stores. The size is a power of two.
void deposit(const Pointers& to, int bytes, const Payloads& payloads, Mask lanes);

}  // namespace heddle::emulator
