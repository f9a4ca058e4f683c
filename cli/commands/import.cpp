#include <filesystem>

#include "cli/commands.h"
#include "cli/depfile.h"
#include "compiler/frontend/json_reader.h"
#include "compiler/frontend/json_writer.h"
#include "compiler/frontend/onnx/reader.h"
#include "runtime/support/text.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {
namespace {

const Metadata kMark = {{"written_by", "heddle import"}};

// The user never names the weights' file, and a model's folder often has one of that name already.
void protect_other_weights(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return;
  try {
    if (read_safetensors(path).metadata == kMark) return;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): then it is not ours either.
  }
  fail_input("the weights would replace {}, which no import wrote; remove it, or give -o another name", quote(path));
}

}  // namespace

Outcome import_command(const Options& options) {
  namespace fs = std::filesystem;
  const std::string& model = options.operands[0];
  const std::string output = options.output.empty() ? "-" : options.output;
  const fs::path weights = fs::path(output).replace_extension(".safetensors");
  if (weights == output) fail_input("expected a .json file after -o, found {}", quote(output));

  const ReadLog reads;
  Document document = parse_onnx(read_file(model), model == "-" ? "<stdin>" : model);
  std::vector<std::string> includes;
  for (const std::string& path : options.includes) {
    include_file(document, path);
    // A bundled library has a name but no file.
    std::error_code error;
    includes.push_back(fs::exists(path, error) ? fs::proximate(path, fs::absolute(output).parent_path()).string()
                                               : path);
  }
  const GraphFile file = write_document(document, weights.filename(), includes);
  if (output == "-" && !file.weights.empty()) fail_input("the model's weights need a file; name the graph's with -o");

  const std::vector<std::string> sources = reads.paths();
  for (const std::string& path : {output, weights.string(), options.depfile}) protect_sources(path, sources);
  if (!file.weights.empty()) protect_other_weights(weights);
  // The graph comes last, since it is what Make looks at.
  if (!options.depfile.empty()) write_file(options.depfile, depfile_text(output, sources));
  if (!file.weights.empty()) write_safetensors(weights, file.weights, kMark);
  write_file(output, file.text);
  return Outcome::Success;
}

}  // namespace heddle::cli
