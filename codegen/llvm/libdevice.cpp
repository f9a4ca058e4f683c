#include "codegen/llvm/libdevice.h"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "heddle_libdevice_begin:\n"
    ".incbin \"" LIBDEVICE_PATH
    "\"\n"
    "heddle_libdevice_end:\n"
    ".popsection");

extern "C" const char heddle_libdevice_begin[], heddle_libdevice_end[];

namespace heddle {

std::string_view libdevice_bitcode() { return {heddle_libdevice_begin, heddle_libdevice_end}; }

}  // namespace heddle
