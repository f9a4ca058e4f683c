#include "compiler/document/document.h"

#include "runtime/support/overloaded.h"
#include "runtime/support/text.h"

namespace heddle {

std::string to_string(const DeclaredType& type) {
  const auto show = [](const std::variant<int64_t, std::string>& dim) {
    return dim.index() == 0 ? std::to_string(std::get<int64_t>(dim)) : std::get<std::string>(dim);
  };
  return fmt::format("{}[{}]", name_of(type.dtype), type.has_rank ? join(type.dims, ",", show) : "...");
}

}  // namespace heddle
