// What each version of each of ONNX's ops takes. Heddle's own ops take more, so an export must ask here.
//
// The facts are in library/onnx_schemas.txt. A line has the op and the opset in which that version came, and then its
// attributes, its inputs and its outputs. A version that ONNX has withdrawn has none of those three.
//
//   Elu 6;alpha:f;c02;c02
//
// An attribute's letter is its kind, and `!` says that it is required. An input or an output is a mask, in hexadecimal,
// of the numbers of the dtypes that it may have. `?` says that it is optional, and `*` that it stands for all the rest.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "compiler/ir/op.h"

namespace heddle::exporting {

struct Schema {
  struct Port {
    uint64_t dtypes;
    Arity arity;

    // One that takes only sequences has no dtypes here.
    bool takes(DType dtype) const { return dtypes == 0 || ((dtypes >> facts_of(dtype).onnx_code) & 1) != 0; }
  };
  struct Attribute {
    char kind;  // f, i, s, t or g, or F or I for a list of those.
    bool is_required;
  };

  std::map<std::string_view, Attribute> attributes;
  std::vector<Port> inputs, outputs;
};

// Null if that opset has no such op.
const Schema* schema_of(std::string_view op, int opset);

}  // namespace heddle::exporting
