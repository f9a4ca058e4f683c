#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <set>

#include <unistd.h>

#include "cli/commands.h"
#include "cli/depfile.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/profile.h"
#include "cli/steps.h"
#include "cli/terminal.h"
#include "runtime/cluster/ranks.h"
#include "runtime/program/parts.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/print.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {
namespace {

std::string stats_text(const Session& session) {
  int64_t launches = 0, arena_bytes = 0;
  std::set<std::pair<std::string_view, std::string_view>> kernels;
  for (const Program* program : device_programs(session.program())) {
    arena_bytes = std::max(arena_bytes, program->arena_bytes);
    for (const Instruction& instruction : program->step) {
      if (const auto* launch = std::get_if<Launch>(&instruction.action)) {
        ++launches;
        kernels.emplace(program->kernels[launch->kernel].entry, program->kernels[launch->kernel].code);
      }
    }
  }
  using enum Transfer::Kind;
  const auto transfers = count_transfers(session.program());
  const std::string collectives = join(std::array{AllReduce, AllGather, ReduceScatter, AllToAll}, ", ", [&](auto kind) {
    return fmt::format(R"("{}": {})", name_of(kind), transfers[static_cast<size_t>(kind)]);
  });
  std::string text = fmt::format(R"({{"launches": {}, "kernels": {}, "arena_bytes": {}, "collectives": {{{}}})",
                                 launches, kernels.size(), arena_bytes, collectives);
  return text + counts_json(session.memory_counts()) + "}\n";
}

// Before the run, which may be long.
void check_expected_path(const std::string& path) {
  if (path.ends_with(".safetensors")) {
    if (access(path.c_str(), R_OK) != 0) read_safetensors(path);  // Which says why not.
  } else if (access((path + "/.").c_str(), F_OK) != 0) {
    fail_input("--expect: expected a folder or a .safetensors file, found {}", quote(path));
  }
}

void check_writable(const std::string& path) {
  const size_t slash = path.rfind('/');
  if (access(slash == std::string::npos ? "." : path.substr(0, slash + 1).c_str(), W_OK) != 0) {
    const char* reason = std::strerror(errno);
    fail_run("cannot write {}: {}", quote(path), reason);
  }
  if (access((path + "/.").c_str(), F_OK) == 0) fail_run("cannot write {}: {}", quote(path), std::strerror(EISDIR));
}

std::vector<NamedTensor> read_expected(const std::string& path, const std::vector<NamedTensor>& outputs) {
  if (path.ends_with(".safetensors")) return read_safetensors(path).tensors;
  std::vector<NamedTensor> expected;
  for (const NamedTensor& output : outputs) {
    const std::string file = tensor_path(path, output.name);
    if (access(file.c_str(), F_OK) == 0) expected.push_back({output.name, read_npy(file)});
  }
  return expected;
}

Outcome compare_outputs(const std::vector<NamedTensor>& outputs, const Options& options) {
  const std::vector<NamedTensor> all_expected = read_expected(options.expect, outputs);
  Outcome outcome = Outcome::Success;
  for (const auto& [name, actual] : outputs) {
    const Tensor* expected = find_tensor(all_expected, name);
    const Tolerance tolerance = chosen_tolerance(options, default_tolerance(actual.dtype()));
    if (const auto difference =
            expected ? find_difference(actual, *expected, tolerance) : "nothing is expected of it") {
      log(render(Error(fmt::format("output {}: {}", quote(name), *difference), in_file(options.expect)),
                 has_colour(Stream::Error)));
      outcome = Outcome::Failure;
    } else if (options.verbose) {
      const Comparison comparison = compare(actual, *expected, tolerance);
      log(fmt::format("output {} matches: the largest error is {:.2g}, and the relative L2 error {:.2g}\n", quote(name),
                      comparison.max_error, comparison.relative_l2));
    }
  }
  return outcome;
}

// Neither needs to exist yet.
bool is_same_path(const std::string& a, const std::string& b) {
  const auto resolved = [](const std::string& path) {
    std::error_code error;
    const auto full = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
    return error ? std::filesystem::path(path) : full;
  };
  return resolved(a) == resolved(b);
}

// Outputs may replace the inputs that they came from, but not weights, a stream or a state.
void check_output_path(const Options& options, std::vector<std::string> sources, bool writes) {
  std::erase_if(sources, [&](const std::string& source) {
    return std::ranges::any_of(options.inputs,
                               [&](const std::string& input) { return ("=" + input).ends_with("=" + source); });
  });
  protect_sources(options.output, sources);
  // One that exists may be a pipe, in a folder that can't be written.
  if (writes && access(options.output.c_str(), F_OK) != 0) check_writable(options.output);
}

void check_state_path(const Options& options, std::vector<std::string> sources) {
  const std::string& path = options.save_state;
  if (path == "-") fail_input("--save-state: expected a file, found '-'");
  if (is_same_path(path, options.output) || is_same_path(path, options.stats))
    fail_input("--save-state and another flag both write {}", quote(path));
  std::erase(sources, options.load_state);
  protect_sources(path, sources);
  check_writable(path);
}

}  // namespace

Outcome run_command(const Options& options) {
  const bool writes = !options.mpi || ranks().own == 0;
  const ReadLog reads;
  Runner runner(options);
  protect_sources(options.stats, reads.paths());
  if (options.output.ends_with(".safetensors")) check_output_path(options, reads.paths(), writes);
  if (writes && !options.expect.empty()) check_expected_path(options.expect);
  if (writes && !options.save_state.empty()) check_state_path(options, reads.paths());
  const Session* measured = options.stats.empty() ? nullptr : &runner.session("--stats");
  const Stopwatch watch;
  const std::vector<NamedTensor> outputs = run_to_end(runner, options);
  if (!writes) return Outcome::Success;
  if (options.verbose) log(fmt::format("{:9.1f} ms  run on {}\n", watch.milliseconds(), name_of(runner.device())));

  // The comparison comes first, since -o may name the same place.
  const Outcome outcome = options.expect.empty() ? Outcome::Success : compare_outputs(outputs, options);
  if (measured) write_file(options.stats, stats_text(*measured));
  if (!options.output.empty() && options.output != "-") {
    write_outputs(options.output, outputs);
  } else if (options.stats != "-") {
    for (const auto& [name, tensor] : outputs) {
      print(fmt::format("{}: {}\n{}\n", printable(name), to_string(tensor.type()), format_tensor(tensor)));
    }
  }
  return outcome;
}

}  // namespace heddle::cli
