// The length of an axis after Resize has multiplied it by a float.
//
// As in ONNX's shape inference, the product is rounded to f32 and then truncated: 10 times the f32 nearest 0.7 is 7.
// For a ranged length that is nearly always a plain fraction of it. 600 * frames times the f32 nearest 1/300 is 2 *
// frames, and later ops then see the very dim that they have elsewhere. Where no fraction gives every length, it is
// measured.
#pragma once

#include "compiler/builder/builder.h"

namespace heddle::builtin {

// The scale is an f64 that holds an f32. A step fails if it is data and is not positive.
Dim scaled_length(Builder& b, Dim length, Term scale);
// The whole part of a float.
Dim truncated_length(Builder& b, Term length);

}  // namespace heddle::builtin
