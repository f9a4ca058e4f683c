#include "cli/files/graph_files.h"

#include <filesystem>
#include <functional>
#include <string_view>

#include "cli/files/depfile.h"
#include "cli/files/destinations.h"
#include "compiler/frontend/json/printer.h"
#include "compiler/frontend/onnx/reader.h"
#include "compiler/library/library.h"
#include "runtime/support/text.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {
namespace {

namespace fs = std::filesystem;

const Metadata kMark = {{"written_by", "heddle import"}};

// The user never names the weights' file, and a model's folder often has one of that name already.
void protect_other_weights(const std::string& path) {
  std::error_code error;
  if (!fs::exists(path, error)) return;
  try {
    if (read_safetensors(path).metadata == kMark) return;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): then it is not ours either.
  }
  fail_input(
      "the weights would replace {}, which is not the weights of a graph that Heddle wrote; remove it, or give -o "
      "another name",
      quote(path));
}

// Those that lead to a value from the top of the file, with "" for an entry of a list.
using Keys = std::vector<std::string_view>;

// Whether a string there is a path. Any `file` is a tensor's, except in an object whose keys are the user's own names.
bool holds_path(const Keys& keys) {
  if (keys[0] == "include") return true;
  if (keys[0] == "inputs" || keys[0] == "output_types") return false;
  if (keys[0] == "ops" && keys.size() == 3) return keys[2] == "graph";
  if (keys[0] == "ops" && keys.size() == 4) return keys[2] == "kernel" && keys[3] == "ptx";
  const bool is_attribute = keys.size() >= 3 && keys.end()[-3].empty() && keys.end()[-2] == "attrs";
  return keys.back() == "file" && !is_attribute;
}

void for_each_path(Json& json, Keys& keys, const std::function<void(std::string&)>& visit) {
  const auto descend = [&](Json& inner, std::string_view key) {
    keys.push_back(key);
    for_each_path(inner, keys, visit);
    keys.pop_back();
  };
  if (auto* list = std::get_if<Json::Array>(&json.value)) {
    for (Json& item : *list) descend(item, "");
  } else if (auto* object = std::get_if<Json::Object>(&json.value)) {
    for (Json::Member& member : *object) descend(member.value, member.key);
  } else if (auto* text = std::get_if<std::string>(&json.value); text && holds_path(keys)) {
    visit(*text);
  }
}

// How the file `graph` must spell a path.
std::string path_from(const std::string& graph, const std::string& path) {
  std::error_code error;
  const fs::path relative = fs::proximate(fs::absolute(path), fs::absolute(graph).parent_path(), error);
  return error ? fs::absolute(path).string() : relative.string();
}

fs::path weights_beside(const std::string& graph) {
  fs::path weights = fs::path(graph).replace_extension(".safetensors");
  if (has_extension(graph, ".onnx"))
    fail_input("expected a .json file after -o, found {}; 'heddle export' writes ONNX", quote(graph));
  if (weights == graph) fail_input("expected a .json file after -o, found {}", quote(graph));
  return weights;
}

}  // namespace

void move_paths(Json& graph, const std::string& from, const std::string& to) {
  Keys keys;
  for_each_path(graph, keys, [&](std::string& path) {
    if (path.starts_with(kLibraryPrefix) || fs::path(path).is_absolute()) return;
    path = path_from(to, (fs::path(from).parent_path() / path).string());
  });
}

bool is_its_own_text(const Document& document, const std::string& source, const Bytes& bytes) {
  return !is_onnx(bytes, source) && !document.has_inlined_graphs;
}

GraphFile GraphOutput::written_anew(const Document& document, const std::string& source, const Bytes& bytes,
                                    const std::vector<std::string>& named) const {
  if (is_onnx(bytes, source)) return write_document(document, weights_name(), {}, named);
  Json text = parse_json(decode_source(source, bytes.text()));
  move_paths(text, source, path);
  Document bare = document;
  bare.ops.clear();
  std::vector<std::string> names;
  for (const ConstantSpec& constant : document.constants) {
    if (!constant.is_literal) names.push_back(constant.name);
  }
  GraphFile file = write_document(bare, weights_name(), {}, names);
  Json graph = parse_json(decode_source(path, file.text));
  auto& members = std::get<Json::Object>(graph.value);
  for (const std::string key : {"include", "ops", "rules", "scopes"}) {
    if (const Json* kept = text.find(key))
      members.insert(std::ranges::find(members, "nodes", &Json::Member::key), {key, {}, *kept});
  }
  file.text = json::graph_text(graph);
  return file;
}

std::string GraphOutput::weights_name() const { return weights_beside(path).filename(); }

std::vector<std::string> GraphOutput::paths_to(std::vector<std::string> includes) const {
  for (std::string& include : includes) {
    // A bundled library has a name but no file.
    if (std::error_code error; fs::exists(include, error)) include = path_from(path, include);
  }
  return includes;
}

void GraphOutput::write(const GraphFile& file, const std::vector<std::string>& sources) const {
  const std::string weights = file.weights.empty() ? "" : weights_beside(path);
  if (path == "-" && !weights.empty()) fail_input("the model's weights need a file; name the graph's with -o");
  check_distinct({{"-o", path}, {"the graph's weights", weights}, {"--depfile", depfile}});
  check_destination(path, FileKind::Json, sources);
  check_destination(weights, FileKind::Safetensors, sources);
  check_destination(depfile, FileKind::Other, sources);
  protect_other_weights(weights);
  // The graph comes last, since it is what Make looks at.
  StagedFiles files;
  if (!depfile.empty()) files.add(depfile, depfile_text(path, sources));
  if (!weights.empty()) stage_safetensors(files, weights, file.weights, kMark);
  files.add(path, file.text);
  files.commit();
}

}  // namespace heddle::cli
