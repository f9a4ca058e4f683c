#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/files/graph_files.h"
#include "cli/inspecting/cut.h"
#include "cli/running/first_bounds.h"
#include "compiler/document/instantiate.h"
#include "compiler/document/sequences.h"
#include "runtime/support/files.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

struct ExtractOptions {
  Setup setup;
  GraphOutput output;
  std::vector<std::string> from, to;
};

Flags extract_flags(ExtractOptions& options) {
  const Flags flags = {
      {{"--from", "", "NAMES",
        "The values that become inputs, with commas between. By default, the graph's inputs. Repeatable."},
       &options.from},
      {{"--to", "", "NAMES", "The values that become outputs. By default, the graph's outputs. Repeatable."},
       &options.to},
      {kOutput, &options.output.path},
      {kDepfile, &options.output.depfile}};
  return flags + graph_flags(options.setup);
}

void find_types(Cut& cut, Document document, const Setup& setup) {
  // The outputs are typed too, so that one that is no tensor is refused.
  document.outputs = cut.outputs;
  for (const InputSpec& input : cut.inputs) {
    if (std::ranges::count(cut.outputs, input.name, &NameSpec::name) == 0) document.outputs.push_back({input.name});
  }
  cut.dims.clear();
  add_types(cut, start_with_first_bounds(setup, document, read_feed(setup.inputs, document.inputs)).graph());
}

// This takes no types, which a cut from the graph's inputs may never get.
void refuse_sequences(const Document& document, const std::vector<std::string>& to) {
  for (const NodeSpec& node : document.nodes) {
    if (!makes_sequences(node.op)) continue;
    for (const std::string_view name : outputs_of(node)) {
      if (std::ranges::count(to, name) > 0)
        fail_input("--to: {} is a sequence, but a graph's outputs are tensors", quote(name));
    }
  }
}

Outcome do_extract(ExtractOptions& options, const Operands& operands) {
  const GraphOutput& output = options.output;
  output.weights_name();  // A bad name is refused before any work.
  const ReadLog reads;
  const std::string& path = options.setup.request.path = operands[0];
  const Bytes bytes = read_file(path);
  const Document document = read_graph(options.setup.request, bytes);
  std::vector<std::string> to = listed_names(document, options.to);
  for (const NameSpec& each : options.to.empty() ? document.outputs : std::vector<NameSpec>()) to.push_back(each.name);
  refuse_sequences(document, to);
  Cut cut = find_cut(document, listed_names(document, options.from), to);
  if (!options.from.empty() || !options.setup.request.bindings.dims.empty()) find_types(cut, document, options.setup);
  output.write(write_part(document, path, bytes, cut, output, options.setup.request.includes), reads.paths());
  return Outcome::Success;
}

}  // namespace

Action extract_command() { return make_action(extract_flags, do_extract); }

}  // namespace heddle::cli
