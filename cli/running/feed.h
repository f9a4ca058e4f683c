// Where the inputs of each step come from: the flags, a file of --each, the step before, or --random.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/files/inputs.h"

namespace heddle::cli {

// As read_feed, with what --each and --carry add. A saved state's carried values replace those that -i gives.
Feed read_step_feed(const InputOptions& options, const Document& document);
Feed read_step_feed(const InputOptions& options, const Program& program);

// The types of the inputs that the step of this file is given. Without --each, the file is 0.
std::vector<NamedType> given_types(const Feed& feed, size_t file);

[[noreturn]] void fail_missing_input(const std::string& name, const Feed& feed, size_t file);

// Refuses an input that some step lacks or can't take. An outline will do for the program.
void check_feed(const Feed& feed, const Program& program, bool has_random);

// The inputs that --random fills in that step. A dim that no given input binds has its usual value.
std::vector<NamedType> types_to_fill(const Feed& feed, const Program& program, size_t file);

}  // namespace heddle::cli
