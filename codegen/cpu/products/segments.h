// Products whose batches are groups, each with its own run of the rows or of k.
//
// To a schedule, a group is an ordinary product with a ranged extent. That extent and the start of its run are sizes,
// which each task reads from the table instead of being given them. So a group gets the blocks and tiles that suit it.
#pragma once

#include <functional>

#include "codegen/cpu/nest.h"
#include "compiler/ir/kernel.h"

namespace heddle::cpu {

// The product of one group, or the kernel itself if it has no segments.
ContractionKernel product_of_group(const ContractionKernel& kernel);

// The tasks of a kernel with segments. The body gets a group, and one of the blocks that its product is cut into.
void for_each_group_block(Nest& nest, const ContractionKernel& kernel, const Dims& blocks,
                          const std::function<void(const Terms& group_and_block)>& body);

}  // namespace heddle::cpu
