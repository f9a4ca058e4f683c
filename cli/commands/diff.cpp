#include <algorithm>
#include <filesystem>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/comparing/diff_text.h"
#include "cli/reports/json.h"
#include "compiler/frontend/scope_flags.h"
#include "runtime/support/files.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

struct DiffOptions {
  Setup setup;
  ToleranceOptions tolerance;
  std::string against = "ref", folder, depfile;
  bool json = false;
};

Flags diff_flags(DiffOptions& options) {
  const Flags flags = {
      {{"--against", "", "PATH",
        "ref (the default), or a folder, .safetensors or .npz file of tensors with the values' names."},
       &options.against},
      {{"--output", "-o", "DIR", "Write the smallest golden case that still differs into this new folder."},
       &options.folder},
      {.spec = kDepfile, .destination = &options.depfile, .needs = "--output"},
      {kJson, &options.json}};
  return flags + input_flags(options.setup.inputs) + tolerance_flags(options.tolerance) +
         Flags{{kDevice, &options.setup.devices}} + compiling_flags(options.setup);
}

void check_diff_paths(const DiffOptions& options) {
  std::error_code error;
  if (options.against != "ref" && !is_archive(options.against) &&
      !std::filesystem::is_directory(options.against, error))
    fail_input("--against: expected ref, a folder, or a .safetensors or .npz file, found {}", quote(options.against));
  if (options.folder == "-" ||
      (std::filesystem::exists(options.folder, error) &&
       !(std::filesystem::is_directory(options.folder, error) && std::filesystem::is_empty(options.folder, error))))
    fail_input("-o: expected a new or empty folder, found {}", quote(options.folder));
}

// The flags that a case needs in order to be compiled as the graph was. A model's case holds its own weights.
std::vector<std::string> flags_of_case(const Setup& setup, const GraphOutput& graph, const Document& part,
                                       bool holds_weights) {
  const CompileRequest& request = setup.request;
  std::vector<std::string> flags;
  if (request.precision != Precision::F32) flags.push_back(fmt::format("--precision={}", name_of(request.precision)));
  if (setup.optimization == 0) flags.emplace_back("-O0");
  if (!request.schedule.empty()) flags.push_back("--schedule=" + request.schedule);
  for (const std::string& rule : request.rules.disabled) flags.push_back("--disable-rule=" + rule);
  for (const std::string& path : graph.paths_to(request.plugins)) flags.push_back("--plugin=" + path);
  for (const std::string& flag : request.scope_flags) {
    if (matches_a_scope(part, flag)) flags.push_back("--scope=" + flag);
  }
  std::vector<std::string> constants;
  for (const ConstantSpec& constant : part.constants) constants.push_back(constant.name);
  for (const std::string& path : holds_weights ? std::vector<std::string>() : setup.weights) {
    if (!pick_from_archive(read_file(path), path, constants).empty())
      flags.push_back("--weights=" + graph.paths_to({path})[0]);
  }
  return flags;
}

void write_case(const DiffOptions& options, const Document& document, const Bytes& bytes, const Divergence& first,
                const std::vector<std::string>& sources) {
  const CompileRequest& request = options.setup.request;
  const Reproducer& part = *first.reproducer;
  const GraphOutput graph{options.folder + "/graph.json", options.depfile};
  Document alone = part_of(document, part.cut);
  alone.scopes = {};
  make_directories(options.folder);
  const JsonReport settings = {
      {"rtol", first.tolerance.rtol},
      {"atol", first.tolerance.atol},
      {"flags", flags_of_case(options.setup, graph, alone, !is_its_own_text(document, request.path, bytes))}};
  StagedFiles files;
  if (!part.inputs.empty()) stage_outputs(files, options.folder + "/inputs", part.inputs);
  stage_outputs(files, options.folder + "/expected", {{first.error.name, first.expected}});
  files.add(options.folder + "/case.json", json_line(settings));
  graph.write(write_part(document, request.path, bytes, part.cut, graph, request.includes), sources);
  files.commit();
}

Outcome do_diff(DiffOptions& options, const Operands& operands) {
  check_diff_paths(options);
  const ReadLog reads;
  const Bytes bytes = read_file(options.setup.request.path = operands[0]);
  const Document document = document_of(options.setup, bytes);
  const DiffReport report =
      diff_values(options.setup, document, options.against == "ref" ? "" : options.against, options.tolerance);
  if (!options.folder.empty() && report.first && report.first->reproducer)
    write_case(options, document, bytes, *report.first, reads.paths());
  if (!options.folder.empty() && report.first && !report.first->reproducer)
    warn({.message = "no case is written, since no part differs by itself"});
  print(options.json ? diff_json(report) : diff_text(report));
  return report.first ? Outcome::Failure : Outcome::Success;
}

}  // namespace

Action diff_command() { return make_action(diff_flags, do_diff); }

}  // namespace heddle::cli
