// A compiled program as a file, laid out as docs/internals/program-format.md says. Equal programs give equal bytes.
#pragma once

#include <string>

#include "runtime/program/program.h"

namespace heddle {

// The version that is written, and the oldest that is read, which is the first that a release wrote.
inline constexpr uint32_t kProgramVersion = 6, kOldestProgramVersion = 2;

// Whether bytes start as a program does. They may still be damaged.
bool is_program(const Bytes& bytes);

// Checks the size, the checksum and the version, and then every index and slice. The constants are views of the bytes.
Program parse_program(const Bytes& bytes);
// The same, but takes the header on trust, since a fuzzer would never get past a checksum.
Program parse_program_body(const Bytes& bytes);
// For a program that has been parsed: a few bytes that no other has.
std::string identity_of_program(const Bytes& bytes);

Program read_program(const std::string& path);

void write_program(const std::string& path, const Program& program);

}  // namespace heddle
