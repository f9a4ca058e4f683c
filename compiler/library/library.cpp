#include "compiler/library/library.h"

#include "runtime/support/error.h"
#include "runtime/support/text.h"

// Declares `const char heddle_library_NAME[]`, the text of the file NAME.EXTENSION.
#define EMBED(name, extension)                                                                           \
  asm(".pushsection .rodata\nheddle_library_" #name ":\n.incbin \"" LIBRARY_DIR "/" #name "." #extension \
      "\"\n.byte 0\n.popsection");                                                                       \
  extern "C" const char heddle_library_##name[]

EMBED(builtin, json);
EMBED(onnxruntime_attention, json);
EMBED(onnxruntime_blocks, json);
EMBED(onnxruntime_fused, json);
EMBED(onnxruntime_integers, json);
EMBED(onnx_schemas, txt);
EMBED(ops, json);
EMBED(pytorch, json);

namespace heddle {

std::string_view library_file(const std::string& path) {
  if (path != "heddle:pytorch") fail_input("there is no bundled file {}; there is 'heddle:pytorch'", quote(path));
  return heddle_library_pytorch;
}

std::string_view library_ops_text() { return heddle_library_ops; }

std::vector<LibraryFile> onnxruntime_files() {
  return {{"heddle:onnxruntime_attention", heddle_library_onnxruntime_attention},
          {"heddle:onnxruntime_blocks", heddle_library_onnxruntime_blocks},
          {"heddle:onnxruntime_fused", heddle_library_onnxruntime_fused},
          {"heddle:onnxruntime_integers", heddle_library_onnxruntime_integers}};
}

std::string_view onnx_schemas_text() { return heddle_library_onnx_schemas; }

std::string_view builtin_rules_text() { return heddle_library_builtin; }

}  // namespace heddle
