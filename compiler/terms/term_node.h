// How terms are stored. Only the code that makes terms includes this.
#pragma once

#include "compiler/terms/term.h"

namespace heddle {

// What identifies a Size.
struct SizeInfo {
  std::string name;
  int serial = 0;  // It tells measured sizes apart, and is 0 for the others.
  Range range{};
  int64_t usual = 0;
};

// What identifies a term.
struct TermKey {
  TermKind kind;
  DType dtype;
  ScalarOp op = ScalarOp::Add;
  bool reads_value = false;  // The id of this Read is a ValueId.
  int id = 0;
  Dim extent;
  Scalar value;
  const SizeInfo* size = nullptr;
  Terms operands;
  bool operator==(const TermKey&) const = default;
};

struct TermNode {
  TermKey key;
  uint64_t hash;
  Range range;
  int depth;
  uint8_t kinds;  // A bit for each TermKind in the term.
  bool is_ranged;
  int64_t usual;  // Of an integer term of sizes: its value where each size has its usual one.
};

// The one term with this key, unsimplified. It lives as long as the process. `high` is a bound on it that ranges alone
// don't show, and must follow from the key.
Term intern(TermKey key, std::optional<int64_t> high = {});
const SizeInfo* intern(SizeInfo info);
int next_serial();
const TermKey& key_of(Term term);
// The same term of other operands, simplified.
Term rebuild(Term term, const Terms& operands);
// A term of constants and sizes, where `value_of` gives each size.
Scalar evaluate_sizes(Term term, const std::function<int64_t(Term)>& value_of);

}  // namespace heddle
