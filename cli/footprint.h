// The memory that the process itself takes.
#pragma once

namespace heddle::cli {

// Gives back the compiler's freed heap and the binary's own pages, about 35 MB that are mostly LLVM's. The pages stay
// in the file cache, and any that is used again is mapped again. A debugger's breakpoints in them are lost.
void release_compiler();

}  // namespace heddle::cli
