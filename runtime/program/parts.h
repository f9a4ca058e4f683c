// Questions about a program for several devices.
#pragma once

#include <string>
#include <string_view>

#include "runtime/program/program.h"

namespace heddle {

inline constexpr size_t kTransferKinds = static_cast<size_t>(Transfer::Kind::AllToAll) + 1;

std::string device_name(int32_t device);          // "gpu:1" or "cpu".
std::string_view name_of(Transfer::Kind kind);    // "all_reduce"
std::string to_string(const Transfer& transfer);  // "all_reduce<f32, gpu:0 gpu:1>"

}  // namespace heddle
