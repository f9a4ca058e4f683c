#include "compiler/library/library.h"

#include "compiler/frontend/json_reader.h"
#include "compiler/ops/custom/custom_ops.h"
#include "runtime/support/text.h"

// Declares `const char heddle_library_NAME[]`, the text of NAME.json.
#define EMBED(name)                                                                       \
  asm(".pushsection .rodata\nheddle_library_" #name ":\n.incbin \"" LIBRARY_DIR "/" #name \
      ".json\"\n.byte 0\n"                                                                \
      ".popsection");                                                                     \
  extern "C" const char heddle_library_##name[]

EMBED(builtin);
EMBED(ops);
EMBED(pytorch);

namespace heddle {

std::string_view library_file(const std::string& path) {
  if (path != "heddle:pytorch") fail_input("there is no bundled file {}; there is 'heddle:pytorch'", quote(path));
  return heddle_library_pytorch;
}

const Registry& library_ops() {
  static const Registry registry = [] {
    Registry ops;
    add_custom_ops(ops, parse_document(heddle_library_ops, "heddle:ops").ops);
    return ops;
  }();
  return registry;
}

std::string_view builtin_rules_text() { return heddle_library_builtin; }

}  // namespace heddle
