// Where tests find the checkout, the build and the assembler.
#pragma once

#include <string>

namespace heddle::testing {

std::string source_path(const std::string& relative);
std::string build_path(const std::string& relative);
std::string ptxas_path();

}  // namespace heddle::testing
