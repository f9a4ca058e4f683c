// What a kernel's terms say about how it walks memory.
#pragma once

#include "compiler/ir/kernel.h"

namespace heddle::gpu {

// The most that one thread moves with one instruction.
inline constexpr int kChunkBytes = 16;

// Whether neighbours along the axis, an Index, are neighbours at this offset, except where a ranged axis within it
// starts again. The constant 0 is no axis.
bool is_contiguous(Term offset, Term axis);

// The Reads that the terms make whichever way their Selects go, those nearest the roots first.
Terms unconditional_reads(Terms roots);

// Whether a Read is within its buffer all over the kernel's domain, whatever the data and the Selects around it.
bool is_always_safe(const Kernel& kernel, Term read);

// The stores with Locals, from `first` on, in place of Reads that a schedule fetches in its own way. Binding those at
// each point would be wrong: one past an edge, where nothing was fetched, may be spelled as another is inside it.
std::vector<Store> with_locals_for(std::vector<Store> stores, const Terms& reads, int first);

// The usual bytes of the buffers that the terms read, or that the stores write, contiguously along the axis.
int64_t bytes_read_along(const Kernel& kernel, const Terms& roots, Term axis);
int64_t bytes_written_along(const Kernel& kernel, const std::vector<Store>& stores, Term axis);

// How many elements a thread should take at once: a chunk of the narrowest dtype, but at most two of the widest, and
// fewer if so many buffers would not fit its registers. Buffers much smaller than the largest don't count.
int vector_lanes(const Kernel& kernel);

}  // namespace heddle::gpu
