// The lengths that a graph's inputs leave open. --dim or the graph's "dims" gives each a value or a range, and a given
// tensor fixes one that has neither.
//
// In a JSON graph all uses of a name must agree. In an ONNX model a name is only a hint: each given tensor keeps its
// own shape, and it is left to the nodes to refuse lengths that don't fit. There, and for an input with no rank, one
// axis can also be named by itself, as "INPUT.AXIS".
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/document/document.h"
#include "compiler/frontend/size_names.h"

namespace heddle {

class InputDims {
 public:
  // A name in `given` or in the graph's "dims" that no input has is an InputError.
  InputDims(const Document& document, const std::map<std::string, SizeRange>& given);

  // Takes the type of an input's tensor, or refuses it. All are bound before any type is asked for. In a JSON graph a
  // constant fixes even a dim that has a range.
  void bind(const InputSpec& input, const TensorType& given, bool is_constant);
  // `sizes` gives the dims that are not fixed.
  ValueType type_of(const InputSpec& input, SizeNames& sizes) const;
  // Of the dims that are not fixed.
  const std::map<std::string, SizeRange>& ranges() const { return ranges_; }

  // One for each name that was given two lengths, to go with an error that this may have caused.
  std::vector<Note> clashes() const;

 private:
  struct Binding {
    int64_t extent;
    std::string source;  // "--dim", "input 'x'".
    bool is_stated = false;
  };

  std::vector<std::string> names_of(const InputSpec& input) const;
  // Whether one axis by itself was given a value or a range.
  bool is_stated(const InputSpec& input, size_t axis) const;
  // The name that decides an axis, unless it is declared as a number or not at all.
  std::optional<std::string> name_at(const InputSpec& input, size_t axis) const;
  // Nothing if the tensor may have this length, and else the end of the message.
  Flaw bind_name(const std::string& name, int64_t extent, const InputSpec& input, bool is_constant);
  Dim dim_at(const InputSpec& input, size_t axis, SizeNames& sizes) const;
  std::string describe_clash(const std::string& name) const;

  bool names_are_hints_;
  std::map<std::string, SizeRange> stated_, ranges_;
  std::map<std::string, Binding> bound_, rivals_;  // Each name's first length, and another if it has one.
  std::map<std::string, Shape> shapes_;            // Of the inputs that were bound.
};

}  // namespace heddle
