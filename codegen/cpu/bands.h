// What attention and chains share: blocks of queries, and loops over the keys that their bands leave.
#pragma once

#include <functional>

#include "codegen/cpu/nest.h"

namespace heddle::cpu {

// Each block copies the keys again, but threads need tasks to share. `height` is a register tile's.
Block cut_queries(Dim batch, Dim queries, int height);

// The keys in [begin, end), which is empty unless begin < end.
struct Keys {
  Term begin, end;
};

struct Bands {
  Nest& nest;
  Dim keys;
  Term begin, end;  // Of the batch and the query, as the kernel has them.
  Term batch;       // That of the task.

  Keys of_row(Term m) const { return {bound(begin, m), bound(end, m)}; }
  // Those of a block of keys that any of the queries needs.
  Keys keys_for(const Block& queries, const Block& block) const;
  // Each aligned group of `size` keys that meets the range. With one block of keys, an empty range may meet a group.
  void for_each_group(const Keys& range, int size, const std::function<void(const Block&)>& body) const;

 private:
  Term bound(Term term, Term m) const;
};

}  // namespace heddle::cpu
