// NVIDIA's math library, as LLVM bitcode inside our binary.
#pragma once

#include <string_view>

namespace heddle {

std::string_view libdevice_bitcode();

}  // namespace heddle
