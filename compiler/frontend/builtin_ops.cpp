// Gathers the ops that every graph may name: those written in C++, and those of the bundled library.
#include <algorithm>
#include <iterator>
#include <utility>

#include "compiler/frontend/json/reader.h"
#include "compiler/library/library.h"
#include "compiler/ops/builtin/families.h"
#include "compiler/ops/custom/custom_ops.h"
#include "compiler/ops/custom/op_spec.h"
#include "compiler/ops/registry.h"

namespace heddle {
namespace {

// The ops that ONNX Runtime's are built from. They are not listed, and may change.
constexpr std::string_view kHelperPrefix = "onnxruntime.";

const Registry& written_ops() {
  static const Registry registry = [] {
    Registry ops;
    for (const builtin::Family& family : builtin::kFamilies) family.add(ops);
    return ops;
  }();
  return registry;
}

// A user can't open the library's files, so an error in one is moved to the user's node, and leaves a note.
Op blaming_its_caller(Op op) {
  op.define = [define = std::move(op.define)](Expansion& node) {
    try {
      define(node);
    } catch (InputError& error) {
      if (error.location && error.location.source->path.starts_with(kLibraryPrefix))
        error.notes.insert(error.notes.begin(), {std::exchange(error.location, {}), "in the op's definition"});
      throw;
    }
  };
  return op;
}

const Registry& heddle_ops() {
  static const Registry registry = [] {
    Registry ops;
    add_custom_ops(ops, parse_document(library_ops_text(), "heddle:ops").ops);
    return ops;
  }();
  return registry;
}

const Registry& onnxruntime_ops() {
  static const Registry registry = [] {
    std::vector<std::shared_ptr<const OpSpec>> specs;
    for (const auto& [name, text] : onnxruntime_files())
      std::ranges::move(parse_document(text, name).ops, std::back_inserter(specs));
    Registry all = written_ops(), own;
    add_custom_ops(all, specs);
    for (const auto& spec : specs) own.add(blaming_its_caller(*all.get(spec->name)));
    return own;
  }();
  return registry;
}

std::shared_ptr<const Op> find_bundled(std::string_view name) {
  if (name.starts_with("heddle.")) return heddle_ops().find(name);
  // ONNX Runtime has put one of its own ops in ONNX's domain.
  const bool is_onnxruntime =
      name.starts_with("com.microsoft.") || name.starts_with(kHelperPrefix) || name == "SimplifiedLayerNormalization";
  return is_onnxruntime ? onnxruntime_ops().find(name) : nullptr;
}

Registry::Table list_bundled() {
  Registry::Table ops = onnxruntime_ops().all();
  std::erase_if(ops, [](const auto& entry) { return entry.first.starts_with(kHelperPrefix); });
  ops.merge(heddle_ops().all());
  return ops;
}

}  // namespace

const Registry& Registry::builtins() {
  static const Registry registry = [] {
    Registry ops = written_ops();
    ops.find_bundled_ = find_bundled;
    ops.list_bundled_ = list_bundled;
    return ops;
  }();
  return registry;
}

}  // namespace heddle
