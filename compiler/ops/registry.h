// Every op that a graph may name: the built-in ones, and those that files and plugins add.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "compiler/ir/op.h"

namespace heddle {

class Registry {
 public:
  using Table = std::map<std::string, std::shared_ptr<const Op>, std::less<>>;

  // Copy it to add to it.
  static const Registry& builtins();

  // The name must be new.
  void add(Op op);
  void add(std::shared_ptr<const Op> op);
  std::shared_ptr<const Op> find(std::string_view name) const;
  // Throws an InputError, with a spelling suggestion, if there is none.
  std::shared_ptr<const Op> get(std::string_view name, const Location& location = {}) const;
  Table all() const;

 private:
  Table ops_;
  bool has_library_ = false;  // Its ops are read when one is first asked for.
};

}  // namespace heddle
