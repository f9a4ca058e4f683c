// The files that are mapped into memory. Another program can write into one at any time. Its bytes then change under
// their readers, and reading a part that was cut off raises SIGBUS. This list lets both accidents name the file.
#pragma once

#include <optional>
#include <string>

#include "runtime/support/error.h"
#include "runtime/support/files.h"

namespace heddle {

// All of an open regular file. Nothing if it can't be mapped, as an empty one or one under /proc can't.
std::optional<Bytes> map_file(int descriptor, const std::string& path);
// If the bytes are part of a mapped file, takes their pages out of the process's memory, with those that reading them
// may have brought in. All can still be read.
void release_pages(const Bytes& bytes);

// Throws a RunError if a file has been written into since it was mapped. One that was replaced or removed is no harm.
void check_mapped_files();
// The error for a fault at this address, if a mapped file lies there.
std::optional<RunError> explain_fault(const void* address);

}  // namespace heddle
