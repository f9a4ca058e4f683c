// The fast Fourier transform, as a few statements in f64. Any length n takes time in proportion to n log n.
#pragma once

#include "compiler/builder/idioms.h"

namespace heddle::builtin {

// Both the samples and the result are [2, length, signals], with the real parts before the imaginary ones. The signals
// lie along the last axis so that every pass reads whole vectors. The inverse is not divided by the length.
Value* fourier_transform(Builder& b, int64_t length, Dim signals, bool inverse, const Element& samples);

}  // namespace heddle::builtin
