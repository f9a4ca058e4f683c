// The kinds of InputError that control flow tells apart. The user sees no difference between them.
#pragma once

#include "compiler/terms/sizes.h"
#include "runtime/support/error.h"

namespace heddle {

// A node is well formed, but its op can't take operands of these types. In a branch, that is an error only for a step
// that takes the branch.
class IllTypedError : public InputError {
  using InputError::InputError;
};

// A type in a loop's body differs from one iteration to the next, or needs the contents of a value that does. Unrolling
// the loop may help.
class VariesError : public NotStaticError {
  using NotStaticError::NotStaticError;
};

}  // namespace heddle
