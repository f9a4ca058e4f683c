#include "cli/runner.h"

#include <algorithm>

#include "cli/inputs.h"
#include "cli/terminal.h"
#include "compiler/eval/evaluator.h"
#include "passes/autodiff/gradients.h"
#include "runtime/plugin/plugins.h"
#include "runtime/program/file.h"
#include "runtime/support/binary.h"
#include "runtime/support/text.h"
#include "runtime/tensor/random.h"

namespace heddle::cli {
namespace {

[[noreturn]] void fail_missing(const std::string& name) {
  fail_input("the input {} has no value; give it one with -i NAME=FILE, or use --random SEED", quote(name));
}

// Without this, an input that was forgotten would be reported as its unbound dim.
void check_inputs_with_named_dims(const Document& document, const std::vector<NamedTensor>& given) {
  for (const InputSpec& input : document.inputs) {
    const auto is_named = [](const auto& dim) { return std::holds_alternative<std::string>(dim); };
    if (std::ranges::any_of(input.type.dims, is_named) && !find_tensor(given, input.name)) fail_missing(input.name);
  }
}

void refuse_compiling_flags(const Options& options) {
  const std::pair<std::string_view, bool> flags[] = {
      {"--include", !options.includes.empty()},  {"--dim", !options.dims.empty()},
      {"--const", !options.constants.empty()},   {"--disable-rule", !options.disabled_rules.empty()},
      {"--schedule", !options.schedule.empty()}, {"-O", options.optimization.has_value()}};
  for (const auto& [name, is_given] : flags) {
    if (is_given) fail_input("{} can't change a compiled program; give it to 'heddle compile'", name);
  }
}

}  // namespace

Runner::Runner(const Options& options) {
  const Stopwatch watch;
  const std::string& path = options.operands[0];
  const Bytes bytes = read_file(path);
  if (is_program(bytes)) {
    adopt(within_file(path, [&] { return parse_program(bytes); }), options);
    load_ms_ = watch.milliseconds();
    return;
  }
  const Document document = read_document(bytes, path, options.includes);
  compile_ms_ = watch.milliseconds();
  inputs_ = read_inputs(options.inputs, document.inputs, options.cast);
  compile(document, options);
}

Runner::Runner(const Document& document, std::vector<NamedTensor> inputs, const Options& options)
    : inputs_(std::move(inputs)) {
  compile(document, options);
}

void Runner::compile(const Document& document, const Options& options) {
  device_ = chosen_device(options);
  if (!options.random && options.dims.empty() && options.constants.empty()) {
    check_inputs_with_named_dims(document, inputs_);
  }
  const Stopwatch watch;
  Module module = make_module(document, options, inputs_);
  if (device_.kind != DeviceKind::Reference) run_rules(module, options);
  compile_ms_ += watch.milliseconds();

  std::vector<Port> ports;
  for (const Value* input : module.graph.inputs()) ports.push_back({input->name, input->type});
  complete_inputs(ports, options);
  if (device_.kind == DeviceKind::Reference) {
    build_gradients(module.graph, module.scopes);
    module_ = std::move(module);
    return;
  }

  const Stopwatch back_end;
  const Target target = target_of(device_);
  run_passes(module, target, options);
  Program program = make_program(module.graph, target, options);
  compile_ms_ += back_end.milliseconds();
  load(std::move(program));
}

void Runner::adopt(Program program, const Options& options) {
  refuse_compiling_flags(options);
  for (const std::string& path : options.plugins) load_plugin(path);
  Options on_device = options;
  if (options.devices.empty() || options.devices.back() == "auto") {
    on_device.devices = {program.target == "cpu" ? "cpu" : "cuda"};
  }
  device_ = chosen_device(on_device);
  if (device_.kind == DeviceKind::Reference) fail_input("ref evaluates graphs, and this is a compiled program");

  std::vector<InputSpec> declared;
  for (const auto& [name, type] : program.inputs) {
    declared.push_back({name, {type.dtype, {type.shape.begin(), type.shape.end()}}});
  }
  inputs_ = read_inputs(options.inputs, declared, options.cast);
  complete_inputs(program.inputs, options);
  load(std::move(program));
}

// Leaves one tensor for each port, in their order.
void Runner::complete_inputs(const std::vector<Port>& ports, const Options& options) {
  std::vector<NamedTensor> all;
  for (const auto& [name, type] : ports) {
    const Tensor* given = find_tensor(inputs_, name);
    if (!given && !options.random) fail_missing(name);
    all.push_back({name, given ? *given : random_tensor(type, *options.random, name)});
  }
  inputs_ = std::move(all);
}

void Runner::load(Program program) {
  const Stopwatch watch;
  session_ = std::make_unique<Session>(std::move(program), device_);
  for (const auto& [name, tensor] : inputs_) session_->set_input(name, tensor);
  load_ms_ = watch.milliseconds();
}

void Runner::step() {
  if (session_) return session_->step();
  std::vector<Tensor> tensors;
  for (const NamedTensor& input : inputs_) tensors.push_back(input.tensor);
  results_ = evaluate(module_->graph, tensors);
}

std::vector<NamedTensor> Runner::outputs() const {
  if (session_) return session_->outputs();
  std::vector<NamedTensor> outputs;
  for (const Output& output : module_->graph.outputs()) outputs.push_back({output.name, results_[outputs.size()]});
  return outputs;
}

Session& Runner::session(std::string_view flag) const {
  if (!session_) fail_input("{} describes a compiled program, and ref has none; choose another --device", flag);
  return *session_;
}

std::string name_of(const Device& device) {
  switch (device.kind) {
    case DeviceKind::Cuda: return fmt::format("cuda:{}", device.ordinal);
    case DeviceKind::Emulator: return "emu:" + device.architecture;
    case DeviceKind::Cpu: return "cpu";
    case DeviceKind::Reference: return "ref";
  }
  HEDDLE_UNREACHABLE();
}

}  // namespace heddle::cli
