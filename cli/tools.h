// The two outside programs that some outputs need. One that is missing or that fails is a RunError.
#pragma once

#include <string>
#include <string_view>

namespace heddle::cli {

enum class Spills : uint8_t { Allow, Refuse };

// A cubin, from ptxas.
std::string assemble(std::string_view ptx, const std::string& architecture, Spills spills);
// SVG, from Graphviz.
std::string draw(std::string_view dot);

}  // namespace heddle::cli
