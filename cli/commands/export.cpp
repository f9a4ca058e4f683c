#include <algorithm>
#include <filesystem>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/exporting/exported.h"
#include "cli/files/depfile.h"
#include "cli/files/destinations.h"
#include "cli/terminal/terminal.h"
#include "runtime/support/staged_files.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

struct ExportOptions {
  Setup setup;
  std::string path, depfile;
  std::vector<std::string> to;
};

Flags export_flags(ExportOptions& options) {
  const Flags flags = {
      {kOutput, &options.path},
      {{"--to", "", "NAMES",
        "The values that become outputs, with commas between. By default, the graph's outputs. Repeatable."},
       &options.to},
      {{"--load-state", "", "FILE", "Give the variables the values in this file, in place of their initial ones."},
       &options.setup.inputs.state},
      {kDepfile, &options.depfile}};
  return flags + rewriting_flags(options.setup);
}

void stage_pieces(StagedFiles& files, const std::string& path, const std::vector<Bytes>& pieces) {
  std::vector<std::string_view> texts;
  for (const Bytes& piece : pieces) texts.push_back(piece.text());
  files.add(path, texts);
}

void write_files(const ExportOptions& options, const exporting::ModelFiles& model,
                 const std::vector<std::string>& sources) {
  const std::string data = model.data.empty() ? "" : options.path + ".data";
  if (!data.empty() && !is_replaceable(options.path))
    fail_input("the model is over 2 GB, so its weights need a file beside it; name a file with -o");
  check_distinct({{"-o", options.path}, {"the model's weights", data}, {"--depfile", options.depfile}});
  check_destination(options.path, FileKind::Model, sources);
  check_destination(data, FileKind::ModelWeights, sources);
  check_destination(options.depfile, FileKind::Other, sources);
  // The model comes last, since it is what Make looks at.
  StagedFiles files;
  if (!options.depfile.empty()) files.add(options.depfile, depfile_text(options.path, sources));
  if (!data.empty()) stage_pieces(files, data, model.data);
  stage_pieces(files, options.path, model.model);
  files.commit();
}

Outcome do_export(ExportOptions& options, const Operands& operands) {
  if (options.path.empty()) fail_input("name the model's file with -o");
  if (options.path == "-" && is_terminal(Stream::Output)) fail_input("a model is binary; name a file with -o");
  const ReadLog reads;
  options.setup.request.path = operands[0];
  const std::string data_file = std::filesystem::path(options.path).filename().string() + ".data";
  const ExportedModel model = exported(options.setup, options.to, data_file);
  write_files(options, model.files, reads.paths());
  std::ranges::for_each(model.warnings, warn);
  const auto show = [](const auto& entry) {
    return fmt::format("{} ({})", quote(entry.first), plural(entry.second, "node"));
  };
  if (!model.custom_ops.empty())
    log("custom ops, which another runtime must be given: " + join(model.custom_ops, ", ", show) + "\n");
  return Outcome::Success;
}

}  // namespace

Action export_command() { return make_action(export_flags, do_export); }

}  // namespace heddle::cli
