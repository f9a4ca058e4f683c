// The types of the arrays in NumPy's files, for a caller that doesn't want their elements yet.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/support/files.h"
#include "runtime/tensor/type.h"

namespace heddle {

// `start` has at least the header of an .npy file that is `size` bytes long.
TensorType parse_npy_type(const Bytes& start, uint64_t size);
// In the archive's order. Only the start of each entry is read, so damage to its elements goes unnoticed.
std::vector<std::pair<std::string, TensorType>> parse_npz_types(const Bytes& bytes);

}  // namespace heddle
