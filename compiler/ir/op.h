// An op, built-in or custom, is described once: a signature, traits, and a definition in simpler nodes. Its output
// types, its evaluation and its kernels all follow from the definition.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/graph.h"

namespace heddle {

class Expansion;

inline constexpr int kDefaultOpset = 24;
inline constexpr int kLatestOpset = 29;
inline constexpr int kMaxOpNesting = 64;

enum class Arity : uint8_t { One, Optional, List };

struct Parameter {
  std::string name;
  Arity arity = Arity::One;
  std::vector<DType> dtypes;  // Empty takes any.
  // Operands of one group agree in dtype, as do the entries of a list in a group. -1 is none.
  int group = -1;
  // For an output: the position of the input whose place it takes. It is absent if that is, or as long a list.
  std::optional<size_t> in_place;
};

// Parses "A:number B:=A C?:=A axes?:i64". After a name, `?` is optional and `*` is a list. After the colon come dtypes
// and classes of them joined by `|` (any, small, number, float, int, signed, unsigned, index), or `=` and the operand
// to agree with. Only the first two classes have the small types. Without a colon, anything goes.
std::vector<Parameter> parameters(std::string_view text);

struct AttributeParameter {
  std::string name;
  AttributeType type;
  Attribute fallback;  // The default, if it has one.
  bool required = false;
};

// Numbers written in place of an operand. They are bools, i64s, u64s or f64s until the signature gives them a dtype.
struct Literal {
  Shape shape;
  std::vector<Scalar> values;
};

// Throws an InputError, with no location, for an overflow or for a fraction in an integer.
Tensor to_tensor(const Literal& literal, DType dtype);

// Monostate is an absent operand.
struct Operand : std::variant<std::monostate, Value*, Literal, Tensor, std::vector<Operand>> {
  using variant::variant;
};

// The name of an output, "" for an absent one, or the names of a list.
using OutputName = std::variant<std::string, std::vector<std::string>>;

struct NamedAttribute {
  std::string name;
  Attribute value;
  Location location;
};

// A node as it was asked for, before its signature is checked.
struct Request {
  std::shared_ptr<const Op> op;
  std::vector<Operand> operands;
  std::vector<NamedAttribute> attributes;
  std::vector<OutputName> outputs;
  int opset = kLatestOpset;
};

struct Traits {
  bool commutative = false;
  bool side_effect = false;
  bool control = false;  // It takes graph attributes, so a document builds it from those.
  bool unpacks = false;  // It expands stored weights, so it is never folded.
};

// What an op is to the pass that builds gradients.
enum class GradientRole : uint8_t {
  Ordinary,
  Takes,  // heddle.Grad. Its definition gives only its types.
  Marks,  // The identity, on a value that a gradient is taken with respect to.
  Stops,  // The identity, with no gradient.
};

struct Op {
  std::string name;
  std::string doc;
  std::vector<Parameter> inputs, outputs;
  std::vector<AttributeParameter> attributes;
  Traits traits;
  // Builds the outputs from the operands. It throws an InputError for those it can't take; the builder adds the node.
  std::function<void(Expansion&)> define;
  // Respells a request of an older opset as the latest. It may choose another op.
  std::function<void(Request&)> upgrade;
  Location location;  // Of a custom op's definition.
  GradientRole gradient_role = GradientRole::Ordinary;
  // If it is set, it makes the op that gives this one's gradient, in place of the definition's. That op has the same
  // attributes. Its inputs are this one's inputs, outputs, and outputs' gradients; its outputs are named "INPUT.grad".
  std::function<std::shared_ptr<const Op>()> gradient;
};

}  // namespace heddle
