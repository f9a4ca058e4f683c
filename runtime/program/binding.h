// How the types of a step's inputs bind a program's sizes, and the ways in which they may not fit.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/size_values.h"

namespace heddle {

// After each step, the output at one position becomes the input at the other.
struct Carry {
  size_t output, input;
  bool operator==(const Carry&) const = default;
};

std::string type_text(const Port& port);  // "f32[batch,past+tokens,64]"

// Why a port can't have this type, whatever the other ports have: "expected f32[batch,3], found i64[1]".
Flaw find_misfit(const Port& port, const TensorType& type);

// The position of the input that a tensor is for, or an InputError if it can't have that type.
size_t match_input(const Program& program, std::string_view name, const TensorType& type);

// For each of a program's inputs, its type if that is known.
using InputTypes = std::vector<std::optional<TensorType>>;

class SizeBinder {
 public:
  explicit SizeBinder(const Program& program) : sizes_(program), sources_(program.sizes.size()) {}

  // Each type must fit its own port. Inputs that disagree, and a requirement that fails, are an InputError. A size that
  // no known input binds is at its lowest, and nothing that depends on it is checked. This allocates nothing.
  void bind(const InputTypes& types);
  const SizeValues& sizes() const { return sizes_; }
  // After `bind`: the type for an input that was not known, with each dim that nothing has bound at its lowest.
  TensorType least_type(size_t input) const;

 private:
  struct Source {
    size_t input, axis;
  };

  void bind_dim(Source source, int64_t length);
  void check_dim(Source source, int64_t length) const;
  bool is_bound(Live live) const;

  SizeValues sizes_;
  std::vector<std::optional<Source>> sources_;  // For each size: the first dim that has bound it.
};

struct NamedType {
  std::string name;
  TensorType type;
};

// Makes the checks of a step from its inputs' types alone, and throws the same InputErrors. Inputs may be left out, as
// for SizeBinder::bind. It gives a type for every input, in order: the given one, or else its least.
std::vector<TensorType> check_input_types(const Program& program, std::span<const NamedType> given);

}  // namespace heddle
