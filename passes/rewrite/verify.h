// Tests a rewrite by evaluating the matched nodes and their replacement on the same operands. Constants keep their
// values, since the rule's conditions may rest on them. A ranged match is tried at a few live sizes: see
// sample_sizes.h.
//
// A right rule may round differently, and cancellation can make that difference large. So when the sides differ, each
// is evaluated again with its intermediate values moved by about an ulp, and an element is wrong only if it is off by
// more than that moves it.
#pragma once

#include <string>

#include "passes/rewrite/evaluation.h"
#include "passes/rewrite/replacement.h"
#include "passes/rewrite/rules.h"

namespace heddle::rewrite {

struct Verdict {
  enum class Kind : uint8_t { Same, Differs, Unknown };
  Kind kind = Kind::Same;
  std::string text;  // The counterexample, or why there is no telling.
};

class Verifier {
 public:
  Verifier(Builder& builder, const RuleOptions& options);

  // The replacement is built, and not yet committed.
  Verdict check(const Match& match, const Replacement& replacement);

 private:
  Builder& builder_;
  uint64_t seed_;
  // With every input given: what the run makes of each value and size, as far as that has been needed.
  Evaluation actual_;
};

}  // namespace heddle::rewrite
