#include "tests/compiler/graph_text.h"

#include <algorithm>

#include "compiler/eval/evaluator.h"
#include "compiler/frontend/json/reader.h"
#include "compiler/ir/verifier.h"
#include "runtime/support/text.h"

namespace heddle::testing {
namespace {

std::string with_place(const std::string& message, const Location& location) {
  if (!location || location.offset >= location.source->text.size()) return message;
  const std::string rest = location.source->text.substr(location.offset);
  std::string word = rest.substr(0, rest.find_first_of(" ,:()[]}\r\n", 1));
  std::erase(word, '"');
  return message + " @" + word;
}

}  // namespace

std::string results_of(const Document& document, const Bindings& bindings) {
  const Module module = build_module(document, bindings);
  verify(module.graph);
  std::vector<Tensor> inputs;
  for (const Value* input : module.graph.inputs()) {
    const auto given = std::ranges::find(bindings.inputs, input->name, &NamedTensor::name);
    inputs.push_back(given == bindings.inputs.end() ? Tensor(input->type.capacity()) : given->tensor);
  }
  return join(evaluate(module.graph, inputs), "; ", spelled);
}

std::string outcome(const std::function<std::string()>& action) {
  try {
    return action();
  } catch (const InputError& error) {
    std::string text = with_place(error.message, error.location);
    for (const Note& note : error.notes) text += " | " + with_place(note.message, note.location);
    return text;
  } catch (const RunError& error) {
    return "when running: " + error.message;
  }
}

std::string outcome_of(const std::string& graph, const Bindings& bindings) {
  return outcome([&] { return results_of(parse_document(graph), bindings); });
}

std::string tensor(const std::string& type, const std::string& values) {
  return R"({"type": ")" + type + R"(", "values": )" + values + "}";
}

}  // namespace heddle::testing
