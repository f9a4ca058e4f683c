#include "cli/running/steps.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <utility>

#include "cli/running/finite_check.h"
#include "runtime/cluster/ranks.h"
#include "runtime/program/inspect.h"
#include "runtime/steps.h"
#include "runtime/support/escape.h"
#include "runtime/support/mappings.h"
#include "runtime/support/text.h"
#include "runtime/tensor/elements.h"

namespace heddle::cli {
namespace {

volatile std::sig_atomic_t pending_signal = 0;

// Notes a signal that would end the process, until `release`. The same signal again ends it at once.
//
// SIGPIPE is different. Ctrl-C also ends the `tee` that reads Heddle's messages, and every later message raises it. So
// it never ends the process early, and gives way to any other.
class HeldSignals {
 public:
  HeldSignals() {
    struct sigaction note{};
    note.sa_handler = [](int signal) {
      if (signal != SIGPIPE || pending_signal == 0) pending_signal = signal;
    };
    sigfillset(&note.sa_mask);
    for (auto& [signal, before] : actions_) {
      note.sa_flags = static_cast<int>(signal == SIGPIPE ? SA_RESTART : SA_RESETHAND | SA_RESTART);
      sigaction(signal, nullptr, &before);
      if (before.sa_handler != SIG_IGN) sigaction(signal, &note, nullptr);
    }
  }
  ~HeldSignals() { restore(); }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  void release() const {
    restore();
    if (pending_signal != 0) std::raise(pending_signal);
  }

 private:
  void restore() const {
    for (const auto& [signal, before] : actions_) sigaction(signal, &before, nullptr);
  }

  std::array<std::pair<int, struct sigaction>, 4> actions_{{{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}, {SIGPIPE, {}}}};
};

// "loss 0.4171  done false"
std::string scalars_text(const Stepper& stepper) {
  constexpr size_t kMostShown = 4;
  std::vector<std::string> parts;
  for (size_t i = 0; i < stepper.program().outputs.size() && parts.size() < kMostShown; ++i) {
    const std::string& name = stepper.program().outputs[i].name;
    const TensorType& type = stepper.output_type(i);
    if (type.size() != 1) continue;
    const Scalar value = stepper.output(i).at(0);
    parts.push_back(printable(name) + " " +
                    (is_float(type.dtype) ? fmt::format("{:.4g}", value.as_float()) : to_string(value)));
  }
  return join(parts, "  ");
}

// A bar on a terminal, or with -v a line each second.
void report_progress(const Stepper& stepper, int64_t done, std::optional<int64_t> total, Progress& bar,
                     Stopwatch& since_line) {
  constexpr double kLineMilliseconds = 1000;
  if (!is_verbose && bar.is_shown()) bar.update(done, total, scalars_text(stepper));
  if (!is_verbose || since_line.milliseconds() < kLineMilliseconds) return;
  log(fmt::format("step {}  {}\n", stepper.steps_taken(), scalars_text(stepper)));
  since_line = {};
}

// The outputs that --collect names, of all the steps so far.
class Collection {
 public:
  Collection(const Program& program, const std::vector<std::string>& names) {
    for (const std::string& name : names) stacks_[find_port(program.outputs, name, "output")];
  }

  bool is_empty() const { return stacks_.empty(); }

  void add_step(const Stepper& stepper) {
    for (auto& [index, stack] : stacks_) {
      const TensorType& type = stepper.output_type(index);
      if (steps_ > 0 && type != stack.type) {
        fail_run("--collect can't stack the output {}: it is {} in step {}, and was {} until then",
                 quote(stepper.program().outputs[index].name), to_string(type), stepper.steps_taken(),
                 to_string(stack.type));
      }
      stack.type = type;
      stack.bytes += stepper.output(index).bytes().text();
    }
    ++steps_;
  }

  void move_into(std::vector<NamedTensor>& outputs) {
    for (auto& [index, stack] : stacks_) {
      outputs[index].tensor = stack_of(stack.type, steps_, Bytes::from_string(std::move(stack.bytes)));
    }
  }

 private:
  struct Stack {
    TensorType type;  // Of one step.
    std::string bytes;
  };

  std::map<size_t, Stack> stacks_;  // By output.
  int64_t steps_ = 0;
};

// The carried ones stay on the device.
std::vector<NamedTensor> outputs_not_carried(const Stepper& stepper) {
  std::vector<NamedTensor> outputs;
  for (size_t i = 0; i < stepper.program().outputs.size(); ++i) {
    if (std::ranges::count(stepper.carries(), i, &Carry::output) == 0)
      outputs.push_back({stepper.program().outputs[i].name, stepper.output(i)});
  }
  return outputs;
}

// A step is known not to be the last only when the next one begins, so that is when the sink gets its outputs.
int64_t run_files(Runner& runner, StepPlan plan, const OutputSink& sink) {
  const std::vector<StepFile>& files = runner.feed().files;
  const StepFile* running = nullptr;
  plan.before_each = [&](int64_t done) {
    if (const StepFile* last = std::exchange(running, nullptr)) {
      check_mapped_files();
      sink(last, outputs_not_carried(runner.stepper()));
    }
    running = &files[done];
  };
  try {
    return runner.run(plan);
  } catch (RunError& error) {
    if (running) error.notes.push_back({.message = "for the inputs in " + quote(running->path)});
    throw;
  }
}

// Gives the last step's outputs. `keeper` is null without --save-state.
std::vector<NamedTensor> run_and_collect(Runner& runner, StepPlan plan, const StepOptions& options,
                                         const OutputSink& sink, StateKeeper* keeper) {
  const std::vector<StepFile>& files = runner.feed().files;
  Collection collection(runner.stepper().program(), options.collected);
  std::optional<FiniteCheck> finite;
  if (options.checks_finite) finite.emplace(runner);
  if (!collection.is_empty() || finite) {
    plan.after_each = [&](int64_t) {
      if (finite) finite->after_step();
      collection.add_step(runner.stepper());
    };
  }
  const std::optional<int64_t> total = files.empty() ? options.steps : std::ssize(files);
  Progress bar("running");
  Stopwatch since_line;
  plan.now_and_then = [&](int64_t done) {
    if (done == plan.steps) return;
    check_mapped_files();
    if (keeper) keeper->save_if_due();
    // Ranks must read outputs together, and only some have a terminal.
    if (!runner.device().uses_mpi) report_progress(runner.stepper(), done, total, bar, since_line);
  };
  int64_t done = 0;
  try {
    done = files.empty() ? runner.run(plan) : run_files(runner, plan, sink);
    if (finite) finite->after_last_step();
  } catch (const FiniteCheck::BadOutput& bad) {
    finite->explain(bad);
  }
  check_mapped_files();
  if (keeper) keeper->finish();

  std::vector<NamedTensor> outputs = runner.stepper().outputs();
  collection.move_into(outputs);
  if (!files.empty()) sink(&files[done - 1], outputs);
  return outputs;
}

int64_t first_ranks(int64_t number) {
  broadcast(std::as_writable_bytes(std::span(&number, 1)), 0);
  return number;
}

std::vector<NamedTensor> run_and_save(Runner& runner, StepPlan plan, const StepOptions& options, const OutputSink& sink,
                                      const SaveOptions& save) {
  StateKeeper keeper(runner, save);
  plan.wants_pause = [&] { return keeper.wants_this_step(); };
  if (runner.device().uses_mpi) plan.agree = first_ranks;
  try {
    return run_and_collect(runner, std::move(plan), options, sink, &keeper);
  } catch (Error& error) {
    if (!keeper.whereabouts().empty()) error.notes.push_back({.message = keeper.whereabouts()});
    throw;
  }
}

std::vector<NamedTensor> run_plan(Runner& runner, StepPlan plan, const StepOptions& options, const OutputSink& sink,
                                  const SaveOptions& save) {
  if (save.path.empty()) return run_and_collect(runner, plan, options, sink, nullptr);
  // A signal would stop the ranks at different steps, so it is not held.
  if (runner.device().uses_mpi) return run_and_save(runner, plan, options, sink, save);

  const HeldSignals signals;
  plan.is_interrupted = [] { return pending_signal != 0; };
  std::vector<NamedTensor> outputs = run_and_save(runner, plan, options, sink, save);
  if (pending_signal != 0) {
    log(fmt::format("heddle: interrupted; {} has the state after {}\n", quote(save.path),
                    plural(runner.stepper().steps_taken(), "step")));
  }
  signals.release();
  return outputs;
}

}  // namespace

void check_step_options(const StepOptions& options, const InputOptions& inputs) {
  if (inputs.each.empty()) return;
  if (options.steps) fail_input("--steps can't go with --each, which runs one step for each file");
  if (!options.collected.empty()) fail_input("--collect can't go with --each, which gives the outputs of every step");
}

void run_to_end(Runner& runner, const StepOptions& options, const OutputSink& sink, const SaveOptions& save) {
  const int64_t files = std::ssize(runner.feed().files);
  const StepPlan plan{.steps = files > 0 ? files : options.steps.value_or(options.until.empty() ? 1 : INT64_MAX),
                      .until = options.until};
  const std::vector<NamedTensor> outputs = run_plan(runner, plan, options, sink, save);
  if (files == 0) sink(nullptr, outputs);
}

}  // namespace heddle::cli
