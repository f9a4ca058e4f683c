#include "tests/support/paths.h"

namespace heddle::testing {

std::string source_path(const std::string& relative) { return SOURCE_DIR "/" + relative; }
std::string build_path(const std::string& relative) { return BUILD_DIR "/" + relative; }
std::string ptxas_path() { return PTXAS; }
std::string c_compiler_path() { return C_COMPILER; }
std::string python_path() { return PYTHON; }

}  // namespace heddle::testing
