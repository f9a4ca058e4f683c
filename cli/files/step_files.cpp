#include "cli/files/step_files.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "cli/files/inputs.h"
#include "cli/terminal/terminal.h"
#include "runtime/support/binary.h"
#include "runtime/support/text.h"
#include "runtime/tensor/npy_types.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {
namespace {

namespace fs = std::filesystem;

// A folder may also hold notes, and hidden files such as those that another program is still writing.
std::vector<std::string> archives_in(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name[0] != '.' && is_archive(name) && !entry->is_directory(ignored)) paths.push_back(entry->path());
  }
  if (error) fail_input("cannot read {}: {}", quote(folder), error.message());
  if (paths.empty()) fail_input("--each: the folder {} has no .npz or .safetensors files", quote(folder));
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> archives_at(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail_input("cannot read {}: {}", quote(path), error.message());
  if (fs::is_directory(status)) return archives_in(path);
  if (!is_archive(path)) fail_input("--each: expected a folder, or a .npz or .safetensors file, found {}", quote(path));
  return {path};
}

std::vector<NamedType> read_types(const std::string& path) {
  // Opening a pipe would wait for a writer, and it could not be read again for its step.
  if (std::error_code error; fs::exists(path, error) && !fs::is_regular_file(path, error))
    fail_input("--each: {} is not a regular file", quote(path));
  return parse_file(path, [&](const Bytes& bytes) {
    std::vector<NamedType> types;
    if (is_npz(path)) {
      for (const auto& [name, type] : parse_npz_types(bytes)) types.push_back({name, type});
    } else {
      const Safetensors file = parse_safetensors(bytes);
      for (const auto& [name, tensor] : file.all()) types.push_back({name, tensor.type()});
    }
    return types;
  });
}

std::string stem_of(const StepFile& file) { return fs::path(file.path).stem(); }

}  // namespace

const TensorType* StepFile::find(std::string_view input) const {
  const auto found = std::ranges::find(types, input, &NamedType::name);
  return found == types.end() ? nullptr : &found->type;
}

std::vector<NamedTensor> StepFile::read() const {
  std::vector<std::string> names;
  for (const NamedType& input : types) names.push_back(input.name);
  std::vector<NamedTensor> tensors =
      parse_file(path, [&](const Bytes& bytes) { return pick_from_archive(bytes, path, names); });
  const auto is_unchanged = [&](const NamedTensor& input) { return input.tensor.shape() == find(input.name)->shape; };
  if (tensors.size() != types.size() || !std::ranges::all_of(tensors, is_unchanged))
    fail_run("{} has changed since its header was checked", quote(path));
  for (auto& [name, tensor] : tensors) tensor = tensor.to(find(name)->dtype);
  return tensors;
}

std::string StepFile::result_in(const std::string& folder) const {
  return fs::path(folder) / (stem_of(*this) + ".safetensors");
}

std::vector<StepFile> list_step_files(std::span<const std::string> paths, std::span<const InputSpec> declared,
                                      bool cast) {
  std::vector<StepFile> files;
  for (const std::string& path : paths) {
    for (std::string& archive : archives_at(path)) files.push_back({std::move(archive)});
  }
  Progress progress("checking");
  for (int64_t done = 0; StepFile& file : files) {
    const Location source = in_file(file.path);
    file.types = read_types(file.path);
    for (auto& [name, type] : file.types) {
      const InputSpec& input = input_named(name, declared, source);
      check_dtype(type, input, cast, source);
      type.dtype = input.type.dtype;
    }
    progress.update(++done, std::ssize(files));
  }
  return files;
}

void check_stems(std::span<const StepFile> files) {
  std::map<std::string, const StepFile*> owners;
  for (const StepFile& file : files) {
    const auto [owner, is_first] = owners.try_emplace(stem_of(file), &file);
    if (is_first) continue;
    fail_input("--each: the outputs of both {} and {} would be named {}; rename one", quote(owner->second->path),
               quote(file.path), quote(file.result_in("")));
  }
}

}  // namespace heddle::cli
