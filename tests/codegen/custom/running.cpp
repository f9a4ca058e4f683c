#include "tests/codegen/custom/running.h"

#include "cli/driver/compilation.h"
#include "compiler/eval/evaluator.h"
#include "compiler/frontend/json/reader.h"
#include "runtime/program/file.h"
#include "runtime/session.h"
#include "runtime/support/text.h"
#include "tests/support/paths.h"
#include "tests/support/spelled.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

std::vector<Tensor> outputs_on(const Device& device, Compilation compilation, Program& program) {
  std::vector<Tensor> inputs;
  for (const Value* input : compilation.graph().inputs()) {
    Tensor& tensor = inputs.emplace_back(input->type.fixed());
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::from_int(i + 1));
  }
  if (device.kind == DeviceKind::Reference) return evaluate(compilation.for_reference(), inputs);

  const TemporaryFolder folder;
  write_program(folder / "program", compilation.program());
  program = read_program(folder / "program");

  Session session(program, device);
  for (size_t i = 0; i < inputs.size(); ++i) session.set_input(program.inputs[i].name, inputs[i]);
  session.step();
  std::vector<Tensor> outputs;
  for (const NamedTensor& output : session.outputs()) outputs.push_back(output.tensor);
  return outputs;
}

}  // namespace

Run run_graph(const std::string& json, const std::string& device, const std::vector<std::string>& plugins,
              const std::string& folder) {
  Run run;
  try {
    const Document document = parse_document(json, source_path(folder + "/graph.json"));
    const Device found = find_device(device, 1);
    const CompileRequest request{.plugins = plugins, .target = target_of(found), .threads = 1};
    run.results = join(outputs_on(found, {document, request}, run.program), "; ", spelled);
  } catch (const InputError& error) {
    run.results = error.message;
  } catch (const RunError& error) {
    run.results = "when running: " + error.message;
  }
  return run;
}

}  // namespace heddle::testing
