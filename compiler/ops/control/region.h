// Builds one region of a Control node. A region is closed: what it reads from outside becomes an input of its own,
// except that a constant is copied in, so that folding, rules and weight packing see it there.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>

#include "compiler/builder/builder.h"

namespace heddle {

// What a node gets if its type needs the contents of a value that changes as a loop runs.
enum class Varying : uint8_t {
  Refused,   // A VariesError.
  Measured,  // A length from data, if its op can take one.
};

class Region {
 public:
  explicit Region(Builder& outer, Varying varying = Varying::Refused);
  Region(const Region&) = delete;

  Builder& builder() { return builder_; }

  // An input whose contents the node supplies. These come before any capture.
  Value* add_argument(std::string name, ValueType type);
  // The region's own value for one of the outer graph's.
  Value* capture(Value* outer);
  // The outer values that became inputs, in order.
  const Values& captured() const { return captured_; }

  // Whether a dim uses a size that is measured in the region, and so means nothing outside it.
  bool is_local(Dim dim) const;
  // The narrowed dims in this one that none of the region's inputs has. Their ranges may rest on what the region
  // requires, and so be false in a step where it doesn't run.
  Terms own_claims(Dim dim) const;
  // The type, with 0 for each such dim.
  ValueType without_locals(ValueType type) const;

  std::shared_ptr<Graph> finish(const Values& outputs);

 private:
  Builder& outer_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Builder builder_;
  size_t argument_count_ = 0;
  Values captured_;
  std::unordered_map<int, Value*> copies_;  // By the outer value's id.
};

}  // namespace heddle
