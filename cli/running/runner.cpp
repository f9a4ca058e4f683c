#include "cli/running/runner.h"

#include <algorithm>
#include <utility>

#include <malloc.h>

#include "cli/running/feed.h"
#include "cli/running/first_bounds.h"
#include "cli/running/open_dims.h"
#include "compiler/eval/reference.h"
#include "compiler/ir/outline.h"
#include "runtime/plugin/builtins.h"
#include "runtime/plugin/plugins.h"
#include "runtime/program/file.h"
#include "runtime/state_file.h"
#include "runtime/support/binary.h"
#include "runtime/support/text.h"
#include "runtime/tensor/random.h"

namespace heddle::cli {
namespace {

// Without this, an input that was forgotten would be reported as its unbound dim.
void check_inputs_with_named_dims(const Document& document, const Feed& feed) {
  for (const InputSpec& input : document.inputs) {
    if (!input.type.is_fixed() && !input.has_default && !feed.has(input.name) && !feed.is_carried(input.name))
      fail_missing_input(input.name, feed, 0);
  }
}

// The name that --bound takes, if the instruction checks a length against one.
std::string bound_in(const Instruction& instruction) {
  if (const auto* read = std::get_if<ReadSize>(&instruction.action)) return read->bound;
  const auto* loop = std::get_if<Loop>(&instruction.action);
  return loop ? loop->bound : "";
}

void refuse_compiling_flags(const Setup& setup) {
  const CompileRequest& request = setup.request;
  const std::pair<std::string_view, bool> flags[] = {
      {"--include", !request.includes.empty()},      {"--dim", !request.bindings.dims.empty()},
      {"--const", !setup.inputs.constants.empty()},  {"--disable-rule", !request.rules.disabled.empty()},
      {"--schedule", !request.schedule.empty()},     {"--tuning", !request.tuning.empty()},
      {"--bound", !request.bindings.bounds.empty()}, {"--auto-place", request.stages > 0},
      {"-O", setup.optimization.has_value()},        {"--weights", !setup.weights.empty()},
      {"--scope", !request.scope_flags.empty()}};
  for (const auto& [name, is_given] : flags) {
    if (is_given) fail_input("{} can't change a compiled program; give it to 'heddle compile'", name);
  }
  if (!request.bindings.dumps.empty())
    fail_input("--dump needs a graph, since a compiled program names only its outputs");
}

}  // namespace

Runner::Runner(Setup setup) : setup_(std::move(setup)) {
  const Stopwatch watch;
  const std::string& path = setup_.request.path;
  const Bytes bytes = read_file(path);
  if (is_program(bytes)) {
    adopt(within_file(path, [&] { return parse_program(bytes); }));
    load_ms_ = watch.milliseconds();
    return;
  }
  Document document = document_of(setup_, bytes);
  compile_ms_ = watch.milliseconds();
  feed_ = read_step_feed(setup_.inputs, document);
  start(std::move(document));
}

Runner::Runner(Setup setup, Document document, Feed feed) : setup_(std::move(setup)), feed_(std::move(feed)) {
  start(std::move(document));
}

void Runner::start(Document document) {
  device_ = chosen_device(setup_);
  const bool has_dims = !setup_.request.bindings.dims.empty() || !document.dims.empty() || !feed_.constants.empty();
  if (!setup_.inputs.random && !has_dims) check_inputs_with_named_dims(document, feed_);
  setup_ = with_open_dims_settled(std::move(setup_), document, feed_);
  compile(document);
  resume();
  // ref has no instructions that would show whether any length has a bound.
  const auto has_own_bound = [&](const Instruction& instruction) { return may_raise(bound_in(instruction)); };
  may_pass_bound_ =
      device_.kind == DeviceKind::Reference || std::ranges::any_of(stepper_->program().step, has_own_bound);
  if (may_pass_bound_ || setup_.keeps_document) document_ = std::move(document);
}

void Runner::adopt(Program program) {
  refuse_compiling_flags(setup_);
  for (const std::string& path : setup_.request.plugins) load_plugin(path);
  if (setup_.devices.empty() || setup_.devices.back() == "auto")
    setup_.devices = {program.is_for_cpu() ? "cpu" : "cuda"};
  device_ = chosen_device(setup_);
  if (device_.kind == DeviceKind::Reference) fail_input("ref evaluates graphs, and this is a compiled program");
  feed_ = read_step_feed(setup_.inputs, program);
  check_feed(feed_, program, setup_.inputs.random.has_value());
  load(std::move(program));
  resume();
}

void Runner::compile(const Document& document) {
  const Stopwatch front_end;
  Setup setup = setup_;
  setup.request.bindings.bounds.insert(raised_.begin(), raised_.end());
  compilation_ = start_with_first_bounds(setup, document, feed_, target_of(device_));
  setup_.request.bindings.default_bound = compilation_->request().bindings.default_bound;
  compile_ms_ += front_end.milliseconds();
  check_growth(compilation_->graph(), document, feed_);
  check_feed(feed_, outline_of(compilation_->graph()), setup_.inputs.random.has_value());
  if (device_.kind == DeviceKind::Reference) return load(std::nullopt);

  const Stopwatch back_end;
  Program program = compilation_->program();
  compile_ms_ += back_end.milliseconds();
  // The compiler's heap goes back to the system before the program takes its own memory.
  compilation_.reset();
  malloc_trim(0);
  load(std::move(program));
}

// With no program, ref evaluates the graph.
void Runner::load(std::optional<Program> program) {
  const Stopwatch watch;
  stepper_ =
      program ? std::make_unique<Session>(std::move(*program), device_) : make_reference(compilation_->for_reference());
  for (const auto& [output, input] : feed_.carries) stepper_->carry(output, input);
  for (const auto& [name, tensor] : feed_.inputs) {
    if (!find_tensor(feed_.constants, name)) stepper_->set_input(name, tensor);
  }
  if (feed_.files.empty()) fill_random_inputs(0);
  load_ms_ += watch.milliseconds();
}

void Runner::resume() {
  const Stopwatch watch;
  if (const std::string& path = setup_.inputs.state; !path.empty()) {
    Snapshot state = read_state(path);
    // What the first file starts anew need not fit the program.
    std::erase_if(state.carried, [&](const NamedTensor& saved) {
      return feed_.is_carried(saved.name) && !feed_.files.empty() && feed_.files.front().find(saved.name);
    });
    within_file(path, [&] { stepper_->restore(state); });
  }
  if (setup_.inputs.seed) stepper_->set_seed(*setup_.inputs.seed);
  load_ms_ += watch.milliseconds();
}

void Runner::fill_random_inputs(size_t file) {
  if (!setup_.inputs.random) return;
  for (const auto& [name, type] : types_to_fill(feed_, stepper_->program(), file))
    stepper_->set_input(name, random_tensor(type, *setup_.inputs.random, name));
}

void Runner::give_file(size_t file) {
  for (const auto& [name, tensor] : feed_.files[file].read()) stepper_->set_input(name, tensor);
  fill_random_inputs(file);
}

bool Runner::may_raise(const std::string& value) const {
  return !value.empty() && !setup_.request.bindings.bounds.contains(value);
}

// Twice the length leaves room for later steps, so a run compiles only a few times however its lengths grow.
void Runner::raise_bound(const BoundError& passed) {
  const int64_t bound = raised_[passed.value] = 2 * std::min(passed.needed, kMaxElements / 2);
  if (is_verbose) {
    log(fmt::format("a length of {} is {}; compiling again with --bound {}={}\n", quote(passed.value), passed.needed,
                    passed.value, bound));
  }
  setup_.request.on_warning = {};
  stepper_.reset();
  try {
    if (bound < passed.needed) fail_run("no value can have more than {} elements", kMaxElements);
    compile(*document_);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    fail_run("there is no room for a length of {} in {}: {}", passed.needed, quote(passed.value), error.message);
  }
}

int64_t Runner::run(StepPlan plan, int64_t first_file) {
  plan.streams = feed_.streams;
  if (feed_.files.empty() && !may_pass_bound_) return run_steps(*stepper_, plan);

  // To repeat a step, the rest of the plan starts anew. Its callbacks must still count from the run's first step.
  const int64_t first = stepper_->steps_taken();
  const auto done = [&] { return stepper_->steps_taken() - first; };
  StepPlan rest = plan;
  if (plan.after_each) rest.after_each = [&](int64_t) { plan.after_each(done()); };
  if (plan.now_and_then) rest.now_and_then = [&](int64_t) { plan.now_and_then(done()); };
  Snapshot before;
  Stopwatch attempt;
  bool is_repeat = false;
  rest.before_each = [&](int64_t) {
    const Stopwatch upkeep;
    const bool is_new = !std::exchange(is_repeat, false);
    if (is_new && plan.before_each) plan.before_each(done());
    if (!feed_.files.empty()) give_file(first_file + done());
    if (is_new && may_pass_bound_) before = stepper_->snapshot();
    is_new ? begin_printing() : repeat_printing();
    upkeep_ms_ += upkeep.milliseconds();
    attempt = {};
  };
  while (true) {
    try {
      run_steps(*stepper_, rest);
      return done();
    } catch (const BoundError& passed) {
      if (!may_pass_bound_ || !may_raise(passed.value)) throw;
      raise_bound(passed);
    }
    stepper_->restore(before);
    rest.steps = plan.steps - done();
    is_repeat = true;
    upkeep_ms_ += attempt.milliseconds();
  }
}

Session& Runner::session(std::string_view flag) const {
  if (compilation_) fail_input("{} describes a compiled program, and ref has none; choose another --device", flag);
  return static_cast<Session&>(*stepper_);
}

}  // namespace heddle::cli
