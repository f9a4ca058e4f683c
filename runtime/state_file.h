// A state file is safetensors: each variable by name, with the count of steps and the seed in the metadata. From
// version 2 on it may also hold carried values, each under its input's name after "heddle.carried.".
#pragma once

#include <string>

#include "runtime/stepper.h"

namespace heddle {

// The old file stays whole on any failure, a power cut included.
void save_state(const Snapshot& snapshot, const std::string& path);
// An InputError if there is a file at the path with anything in it but a state.
void refuse_to_replace_other_than_state(const std::string& path);
// Its tensors are views of the file.
Snapshot read_state(const std::string& path);
// A file that doesn't fit is an InputError, and changes nothing. One without the metadata is at step 0, with seed 0.
void load_state(Stepper& stepper, const std::string& path);

}  // namespace heddle
