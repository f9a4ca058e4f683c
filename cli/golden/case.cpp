#include "cli/golden/case.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "cli/files/inputs.h"
#include "compiler/frontend/json/json.h"
#include "compiler/frontend/onnx/reader.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"
#include "runtime/tensor/npy.h"

namespace heddle::cli {
namespace {

namespace fs = std::filesystem;

// The paths in a folder whose names start and end as given, sorted. None if it is not a folder.
std::vector<std::string> entries(const fs::path& folder, std::string_view start = "", std::string_view end = "") {
  std::vector<std::string> paths;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name[0] != '.' && name.starts_with(start) && name.ends_with(end)) paths.push_back(entry.path());
  }
  if (error == std::errc::permission_denied) fail_input("cannot read {}: {}", quote(folder.string()), error.message());
  std::ranges::sort(paths);
  return paths;
}

// A folder with only case.json, or only its data, counts, so that a case whose graph is lost fails rather than
// vanishes.
bool is_case(const fs::path& folder) {
  return file_exists(folder / "graph.json") || file_exists(folder / "model.onnx") ||
         file_exists(folder / "case.json") || (file_exists(folder / "inputs") && file_exists(folder / "expected"));
}

std::vector<std::string> read_texts(const Json& json, std::string_view what) {
  if (const auto* text = json.as<std::string>()) return {*text};
  std::vector<std::string> texts;
  for (const Json& item : json.array(what)) texts.push_back(item.text("a string"));
  return texts;
}

double read_tolerance(const Json& json) {
  const Scalar* number = json.as<Scalar>();
  if (!number || number->dtype() == DType::Bool || !(number->as_float() >= 0)) json.fail_expected("a number from 0");
  return number->as_float();
}

void read_flags(const Json& json, CaseOptions& options) {
  json.array("a list of words");
  blamed_on(json.location, "", [&] { options.read_flags(read_texts(json, "a list of words"), options); });
}

void read_settings(const Json& json, Case& found) {
  json.check_keys("a case", {"rtol", "atol", "flags", "devices", "rules", "error", "doc", "$schema"});
  if (const Json* rtol = json.find("rtol")) found.options.tolerance.rtol = read_tolerance(*rtol);
  if (const Json* atol = json.find("atol")) found.options.tolerance.atol = read_tolerance(*atol);
  if (const Json* flags = json.find("flags")) read_flags(*flags, found.options);
  if (const Json* error = json.find("error")) found.error = read_texts(*error, "a list of words");
  if (const Json* rules = json.find("rules")) {
    for (const Json::Member& rule : rules->object("an object of counts")) {
      found.rules.emplace_back(rule.key, rule.value.integer("a count"));
    }
  }
  if (const Json* devices = json.find("devices")) found.devices = read_texts(*devices, "a list of devices");
  for (const std::string& device : found.devices) {
    if (std::ranges::none_of(std::array{"cuda", "emu", "cpu", "ref"},
                             [&](auto kind) { return covers(kind, device); })) {
      fail_input(json.find("devices")->location, "expected cuda, emu[:ARCH], cpu or ref, found {}", quote(device));
    }
  }
}

}  // namespace

bool file_exists(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error);
}

std::vector<std::string> find_cases(const std::vector<std::string>& paths) {
  std::vector<std::string> cases;
  std::set<fs::path> seen;  // Links may lead in a circle, and paths overlap.
  for (std::string root : paths) {
    if (!file_exists(root)) fail_input("cannot read {}: No such file or directory", quote(root));
    while (root.size() > 1 && root.ends_with('/')) root.pop_back();
    for (std::vector<std::string> pending = {root}; !pending.empty();) {
      const std::string path = std::move(pending.back());
      pending.pop_back();
      std::error_code error;
      if (!fs::is_directory(path, error) || !seen.insert(fs::canonical(path, error)).second) continue;
      if (is_case(path)) {
        cases.push_back(path);
      } else {
        const std::vector<std::string> inside = entries(path);
        pending.insert(pending.end(), inside.rbegin(), inside.rend());
      }
    }
  }
  return cases;
}

void make_paths_absolute(Setup& setup) {
  CompileRequest& request = setup.request;
  for (auto* paths : {&request.includes, &request.plugins, &setup.weights}) {
    for (std::string& path : *paths) {
      if (file_exists(path)) path = fs::absolute(path);
    }
  }
  if (!request.cache_folder.empty()) request.cache_folder = fs::absolute(request.cache_folder);
  if (const char* path = std::getenv("CUDA_HOME"); path && *path) setenv("CUDA_HOME", fs::absolute(path).c_str(), 1);
}

bool covers(std::string_view pattern, std::string_view device) {
  return pattern == device || pattern == device.substr(0, device.find(':'));
}

std::vector<NamedTensor> DataSet::read_inputs(std::span<const InputSpec> declared, bool cast) const {
  std::vector<NamedTensor> inputs;
  for (size_t i = 0; i < declared.size(); ++i) {
    const InputSpec* input = &declared[i];
    const std::string path =
        onnx_folder.empty() ? tensor_path("inputs", input->name) : fmt::format("{}/input_{}.pb", onnx_folder, i);
    if (!file_exists(path)) continue;
    const auto [name, tensor] =
        onnx_folder.empty() ? NamedTensor{"", read_npy(path)} : parse_onnx_tensor(read_file(path), path);
    // A .pb file says which input it is, or else goes by its number.
    if (const auto named = std::ranges::find(declared, name, &InputSpec::name); named != declared.end())
      input = &*named;
    inputs.push_back({input->name, fit_input(tensor, *input, cast, in_file(path))});
  }
  return inputs;
}

std::string DataSet::expected_path(size_t position, std::string_view name) const {
  return onnx_folder.empty() ? tensor_path("expected", name) : fmt::format("{}/output_{}.pb", onnx_folder, position);
}

std::vector<std::string> DataSet::expected_paths() const {
  return onnx_folder.empty() ? entries("expected", "", ".npy") : entries(onnx_folder, "output_", ".pb");
}

std::optional<Tensor> DataSet::read_expected(const std::string& path) const {
  if (!file_exists(path)) return std::nullopt;
  return onnx_folder.empty() ? read_npy(path) : parse_onnx_tensor(read_file(path), path).tensor;
}

void DataSet::write_expected(const std::string& path, const NamedTensor& output) const {
  if (!onnx_folder.empty()) return write_file(path, serialize_onnx_tensor(output));
  make_directories("expected");
  write_npy(path, output.tensor);
}

Tolerance DataSet::default_tolerance(DType dtype) const {
  if (onnx_folder.empty() || is_small(dtype)) return heddle::default_tolerance(dtype);
  return {.rtol = dtype == DType::BF16 ? 0x1p-6 : 1e-3, .atol = 1e-7};  // Those of ONNX's own test runner.
}

std::vector<std::string> expected_step_paths() { return entries("expected", "", ".safetensors"); }

bool Case::allows(std::string_view device) const {
  return devices.empty() || std::ranges::any_of(devices, [&](const std::string& name) { return covers(name, device); });
}

Case enter_case(const std::string& folder, const CaseOptions& options) {
  std::error_code error;
  fs::current_path(folder, error);
  if (error) fail_input("cannot enter {}: {}", quote(folder), error.message());

  Case found{.options = options};
  found.options.setup.request.path =
      !file_exists("graph.json") && file_exists("model.onnx") ? "model.onnx" : "graph.json";
  if (file_exists("case.json"))
    read_settings(parse_json(decode_source("case.json", read_file("case.json").text())), found);
  for (const std::string& path : entries(".", "test_data_set_")) found.data_sets.push_back({fs::path(path).filename()});
  if (found.data_sets.empty()) found.data_sets.emplace_back();
  return found;
}

}  // namespace heddle::cli
