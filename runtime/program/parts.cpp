#include "runtime/program/parts.h"

#include <array>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {

std::string device_name(int32_t device) { return device == kHostDevice ? "cpu" : fmt::format("gpu:{}", device); }

std::string_view name_of(Transfer::Kind kind) {
  constexpr std::array<std::string_view, kTransferKinds> kNames = {"send",       "receive",        "all_reduce",
                                                                   "all_gather", "reduce_scatter", "all_to_all"};
  return kNames[static_cast<size_t>(kind)];
}

std::string to_string(const Transfer& transfer) {
  return fmt::format("{}<{}, {}>", name_of(transfer.kind), name_of(transfer.dtype),
                     join(transfer.devices, " ", device_name));
}

}  // namespace heddle
