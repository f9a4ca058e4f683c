#pragma once

#include <string_view>

namespace heddle {

// The only functions outside its own object that a CPU kernel may call: parts of the C library, and the helpers that
// LLVM calls where the CPU has no instruction. Null for any other name. Saved programs depend on these, so none is ever
// removed.
const void* find_import(std::string_view name);

}  // namespace heddle
