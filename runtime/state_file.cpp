#include "runtime/state_file.h"

#include <filesystem>

#include "runtime/support/binary.h"
#include "runtime/support/decode.h"
#include "runtime/support/text.h"
#include "runtime/tensor/safetensors.h"

namespace heddle {
namespace {

// A state without carried values is written as version 1, which more releases can read.
constexpr uint64_t kStateVersion = 2;
constexpr std::string_view kCarriedPrefix = "heddle.carried.";
constexpr uint64_t kMostSteps = uint64_t{1} << 62;  // So that the count can't overflow.

uint64_t number_at(const Metadata& metadata, const std::string& key, uint64_t most = UINT64_MAX) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return 0;
  const std::string_view text = found->second;
  if (const auto number = to_number<uint64_t>(text); number && *number <= most) return *number;
  fail_input("the state's {}: expected a whole number from 0 to {}, found {}", quote(key), most, quote(text));
}

Snapshot parse_state(const Bytes& bytes) {
  const Safetensors file = parse_safetensors(bytes);
  const uint64_t version = number_at(file.metadata, "heddle_state");
  if (version > kStateVersion)
    fail_input("the state has format version {}, and this Heddle reads 1 to {}", version, kStateVersion);
  Snapshot snapshot{.steps = static_cast<int64_t>(number_at(file.metadata, "steps", kMostSteps)),
                    .seed = number_at(file.metadata, "seed")};
  for (const auto& [name, tensor] : file.all()) {
    if (version >= 2 && name.starts_with(kCarriedPrefix)) {
      snapshot.carried.push_back({name.substr(kCarriedPrefix.size()), tensor});
    } else {
      snapshot.variables.push_back({name, tensor});
    }
  }
  return snapshot;
}

bool is_state(const Bytes& bytes) {
  try {
    return parse_safetensors(bytes).metadata.contains("heddle_state");
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

void save_state(const Snapshot& snapshot, const std::string& path) {
  std::vector<NamedTensor> tensors = snapshot.variables;
  for (const auto& [name, tensor] : snapshot.carried) tensors.push_back({std::string(kCarriedPrefix) + name, tensor});
  StagedFiles files(Durability::OnDisk);
  stage_safetensors(files, path, tensors,
                    {{"heddle_state", std::to_string(snapshot.carried.empty() ? 1 : kStateVersion)},
                     {"steps", std::to_string(snapshot.steps)},
                     {"seed", std::to_string(snapshot.seed)}});
  files.commit();
}

void refuse_to_replace_other_than_state(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) || std::filesystem::is_empty(path, error)) return;
  if (!is_state(read_file(path)))
    fail_input("writing {} would replace a file that is not a state; remove it, or choose another name", quote(path));
}

Snapshot read_state(const std::string& path) { return parse_file(path, parse_state); }

void load_state(Stepper& stepper, const std::string& path) {
  parse_file(path, [&](const Bytes& bytes) { stepper.restore(parse_state(bytes)); });
}

}  // namespace heddle
