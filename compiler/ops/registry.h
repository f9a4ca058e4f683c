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

  // Copy it to add to it. Ops are defined by calling other ops, so every folder may ask for this, though it is put
  // together above them all, in compiler/frontend/builtin_ops.cpp.
  static const Registry& builtins();

  // The name must be new, except that it may hide an op of the bundled library.
  void add(Op op);
  void add(std::shared_ptr<const Op> op);
  std::shared_ptr<const Op> find(std::string_view name) const;
  // The same, without looking in the bundled library.
  std::shared_ptr<const Op> find_added(std::string_view name) const;
  // Throws an InputError, with a spelling suggestion, if there is none.
  std::shared_ptr<const Op> get(std::string_view name, const Location& location = {}) const;
  Table all() const;

 private:
  Table ops_;
  // The bundled ops, whose files are read only when one of their names is asked for.
  std::shared_ptr<const Op> (*find_bundled_)(std::string_view name) = nullptr;
  Table (*list_bundled_)() = nullptr;
};

}  // namespace heddle
