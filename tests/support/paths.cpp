#include "tests/support/paths.h"

namespace heddle::testing {

std::string source_path(const std::string& relative) { return SOURCE_DIR "/" + relative; }
std::string build_path(const std::string& relative) { return BUILD_DIR "/" + relative; }
std::string ptxas_path() { return PTXAS; }

}  // namespace heddle::testing
