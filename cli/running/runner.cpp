#include "cli/running/runner.h"

#include <algorithm>

#include <malloc.h>

#include "compiler/eval/reference.h"
#include "compiler/ir/outline.h"
#include "runtime/plugin/plugins.h"
#include "runtime/program/file.h"
#include "runtime/state_file.h"
#include "runtime/support/binary.h"
#include "runtime/support/text.h"
#include "runtime/tensor/random.h"

namespace heddle::cli {
namespace {

[[noreturn]] void fail_missing(const std::string& name) {
  fail_input("the input {} has no value; give it one with -i NAME=FILE, or use --random SEED", quote(name));
}

// Without this, an input that was forgotten would be reported as its unbound dim.
void check_inputs_with_named_dims(const Document& document, const Feed& feed) {
  for (const InputSpec& input : document.inputs) {
    if (!input.type.is_fixed() && !input.has_default && !feed.has(input.name)) fail_missing(input.name);
  }
}

void refuse_compiling_flags(const Setup& setup) {
  const CompileRequest& request = setup.request;
  const std::pair<std::string_view, bool> flags[] = {
      {"--include", !request.includes.empty()},      {"--dim", !request.bindings.dims.empty()},
      {"--const", !setup.inputs.constants.empty()},  {"--disable-rule", !request.rules.disabled.empty()},
      {"--schedule", !request.schedule.empty()},     {"--tuning", !request.tuning.empty()},
      {"--bound", !request.bindings.bounds.empty()}, {"--auto-place", request.stages > 0},
      {"-O", setup.optimization.has_value()}};
  for (const auto& [name, is_given] : flags) {
    if (is_given) fail_input("{} can't change a compiled program; give it to 'heddle compile'", name);
  }
}

}  // namespace

Runner::Runner(const Setup& setup) {
  const Stopwatch watch;
  const Bytes bytes = read_file(setup.request.path);
  if (is_program(bytes)) {
    adopt(setup, within_file(setup.request.path, [&] { return parse_program(bytes); }));
    load_ms_ = watch.milliseconds();
    return;
  }
  const Document document = read_graph(setup.request, bytes);
  compile_ms_ = watch.milliseconds();
  feed_ = read_feed(setup.inputs, document.inputs);
  compile(setup, document);
}

Runner::Runner(const Setup& setup, const Document& document, Feed feed) : feed_(std::move(feed)) {
  compile(setup, document);
}

void Runner::compile(const Setup& setup, const Document& document) {
  device_ = chosen_device(setup);
  if (!setup.inputs.random && setup.request.bindings.dims.empty() && feed_.constants.empty())
    check_inputs_with_named_dims(document, feed_);
  const Stopwatch front_end;
  compilation_ = start_compiling(setup, document, feed_, target_of(device_));
  compile_ms_ += front_end.milliseconds();
  complete_inputs(outline_of(compilation_->graph()).inputs, setup.inputs.random);
  if (device_.kind == DeviceKind::Reference) return load(std::nullopt, setup.inputs);

  const Stopwatch back_end;
  Program program = compilation_->program();
  compile_ms_ += back_end.milliseconds();
  // The compiler's heap goes back to the system before the program takes its own memory.
  compilation_.reset();
  malloc_trim(0);
  load(std::move(program), setup.inputs);
}

void Runner::adopt(Setup setup, Program program) {
  refuse_compiling_flags(setup);
  for (const std::string& path : setup.request.plugins) load_plugin(path);
  if (setup.devices.empty() || setup.devices.back() == "auto") setup.devices = {program.is_for_cpu() ? "cpu" : "cuda"};
  device_ = chosen_device(setup);
  if (device_.kind == DeviceKind::Reference) fail_input("ref evaluates graphs, and this is a compiled program");

  std::vector<InputSpec> declared;
  for (const auto& [name, type, dims] : program.inputs)
    declared.push_back({name, {type.dtype, {type.shape.begin(), type.shape.end()}}});
  feed_ = read_feed(setup.inputs, declared);
  complete_inputs(program.inputs, setup.inputs.random);
  load(std::move(program), setup.inputs);
}

// Leaves one tensor for each port that is not streamed, in their order.
void Runner::complete_inputs(const std::vector<Port>& ports, std::optional<int64_t> random) {
  for (const NamedTensor& stream : feed_.streams) {
    if (find_tensor(feed_.inputs, stream.name) || std::ranges::count(ports, stream.name, &Port::name) == 0)
      fail_input("the input {} is given twice", quote(stream.name));
  }
  std::vector<NamedTensor> all;
  for (const auto& [name, type, dims] : ports) {
    if (find_tensor(feed_.streams, name)) continue;
    const Tensor* given = find_tensor(feed_.inputs, name);
    if (!given && !random) fail_missing(name);
    all.push_back({name, given ? *given : random_tensor(type, *random, name)});
  }
  feed_.inputs = std::move(all);
}

// With no program, ref evaluates the graph.
void Runner::load(std::optional<Program> program, const InputOptions& options) {
  const Stopwatch watch;
  stepper_ =
      program ? std::make_unique<Session>(std::move(*program), device_) : make_reference(compilation_->for_reference());
  for (const auto& [name, tensor] : feed_.inputs) stepper_->set_input(name, tensor);
  if (!options.state.empty()) load_state(*stepper_, options.state);
  if (options.seed) stepper_->set_seed(*options.seed);
  load_ms_ = watch.milliseconds();
}

Session& Runner::session(std::string_view flag) const {
  if (compilation_) fail_input("{} describes a compiled program, and ref has none; choose another --device", flag);
  return static_cast<Session&>(*stepper_);
}

}  // namespace heddle::cli
