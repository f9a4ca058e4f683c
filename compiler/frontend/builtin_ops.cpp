// Gathers the ops that every graph may name: those written in C++, and those of the bundled library.
#include "compiler/frontend/json/reader.h"
#include "compiler/library/library.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/custom/custom_ops.h"
#include "compiler/ops/registry.h"

namespace heddle {
namespace {

const Registry& library_ops() {
  static const Registry registry = [] {
    Registry ops;
    add_custom_ops(ops, parse_document(library_ops_text(), "heddle:ops").ops);
    for (const auto& [name, text] : onnxruntime_files()) add_custom_ops(ops, parse_document(text, name).ops);
    return ops;
  }();
  return registry;
}

}  // namespace

const Registry& Registry::builtins() {
  static const Registry registry = [] {
    Registry ops;
    for (const builtin::Family& family : builtin::kFamilies) family.add(ops);
    ops.library_ = library_ops;
    return ops;
  }();
  return registry;
}

}  // namespace heddle
