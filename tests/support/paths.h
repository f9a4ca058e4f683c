// Where tests find the checkout, the build and the tools.
#pragma once

#include <string>

namespace heddle::testing {

std::string source_path(const std::string& relative);
std::string build_path(const std::string& relative);
std::string ptxas_path();
std::string c_compiler_path();
// One that has NumPy and onnx.
std::string python_path();

}  // namespace heddle::testing
