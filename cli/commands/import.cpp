#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/files/graph_files.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/frontend/onnx/reader.h"

namespace heddle::cli {
namespace {

struct ImportOptions {
  GraphOutput output;
  std::vector<std::string> includes;
};

Flags import_flags(ImportOptions& options) {
  return {{kOutput, &options.output.path}, {kInclude, &options.includes}, {kDepfile, &options.output.depfile}};
}

Outcome do_import(ImportOptions& options, const Operands& operands) {
  const auto& [output, includes] = options;
  const std::string &model = operands[0], weights = output.weights_name();
  const ReadLog reads;
  Document document = parse_model(read_file(model), model == "-" ? "<stdin>" : model);
  for (const std::string& path : includes) include_file(document, path);
  output.write(write_document(document, weights, output.paths_to(includes)), reads.paths());
  return Outcome::Success;
}

}  // namespace

Action import_command() { return make_action(import_flags, do_import); }

}  // namespace heddle::cli
