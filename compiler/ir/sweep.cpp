#include "compiler/ir/sweep.h"

#include <array>

#include <fmt/core.h>

namespace heddle {

std::string_view name_of(Sweep::Kind kind) {
  constexpr std::array kNames = {"scan", "scatter", "sort", "reinterpret"};
  return kNames[static_cast<size_t>(kind)];
}

std::string to_string(const Sweep& sweep) {
  return fmt::format("{}{}{} over [{},{},{}]", name_of(sweep.kind), sweep.op ? " " : "",
                     sweep.op ? name_of(*sweep.op) : "", sweep.outer, sweep.length, sweep.inner);
}

}  // namespace heddle
