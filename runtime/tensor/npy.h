// NumPy's .npy files, and .npz archives of them.
#pragma once

#include <string>
#include <vector>

#include "runtime/support/staged_files.h"
#include "runtime/tensor/tensor.h"

namespace heddle {

// Takes versions 1 to 3. The result is a view of the bytes, unless they are big-endian or in Fortran order.
Tensor parse_npy(const Bytes& bytes);
Tensor read_npy(const std::string& path);
// NumPy has no bf16 and no small types, so those are widened.
void write_npy(const std::string& path, const Tensor& tensor);
void stage_npy(StagedFiles& files, const std::string& path, const Tensor& tensor);

// Takes what numpy.savez and numpy.savez_compressed write. The tensors are in the archive's order.
std::vector<NamedTensor> parse_npz(const Bytes& bytes);
// Only those of these names that it has. The other entries may hold anything.
std::vector<NamedTensor> pick_from_npz(const Bytes& bytes, std::span<const std::string> names);

}  // namespace heddle
