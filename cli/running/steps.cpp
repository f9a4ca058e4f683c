#include "cli/running/steps.h"

#include <array>
#include <csignal>
#include <map>

#include "runtime/cluster/ranks.h"
#include "runtime/program/inspect.h"
#include "runtime/steps.h"
#include "runtime/support/escape.h"
#include "runtime/support/mappings.h"
#include "runtime/support/text.h"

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

// `keeper` is null without --save-state.
std::vector<NamedTensor> run_and_collect(const Runner& runner, StepPlan plan, const StepOptions& options,
                                         StateKeeper* keeper) {
  Stepper& stepper = runner.stepper();
  std::map<size_t, std::string> collected;  // The bytes so far, by output.
  for (const std::string& name : options.collected) collected[find_port(stepper.program().outputs, name, "output")];
  if (!collected.empty()) {
    plan.after_each = [&](int64_t) {
      for (auto& [index, bytes] : collected) bytes += stepper.output(index).bytes().text();
    };
  }
  Progress bar("running");
  Stopwatch since_line;
  plan.now_and_then = [&](int64_t done) {
    if (done == plan.steps) return;
    check_mapped_files();
    if (keeper) keeper->save_if_due();
    // Ranks must read outputs together, and only some have a terminal.
    if (!runner.device().uses_mpi) report_progress(stepper, done, options.steps, bar, since_line);
  };
  const int64_t done = run_steps(stepper, plan);
  check_mapped_files();
  if (keeper) keeper->finish();

  std::vector<NamedTensor> outputs = stepper.outputs();
  for (auto& [index, bytes] : collected) {
    TensorType type = outputs[index].tensor.type();
    type.shape.insert(type.shape.begin(), done);
    check_shape(type.shape);
    outputs[index].tensor = Tensor(type, Bytes::from_string(std::move(bytes)));
  }
  return outputs;
}

int64_t first_ranks(int64_t number) {
  broadcast(std::as_writable_bytes(std::span(&number, 1)), 0);
  return number;
}

std::vector<NamedTensor> run_and_save(const Runner& runner, StepPlan plan, const StepOptions& options,
                                      const SaveOptions& save) {
  StateKeeper keeper(runner.stepper(), save, runner.device().uses_mpi);
  plan.wants_pause = [&] { return keeper.wants_this_step(); };
  if (runner.device().uses_mpi) plan.agree = first_ranks;
  try {
    return run_and_collect(runner, std::move(plan), options, &keeper);
  } catch (Error& error) {
    if (!keeper.whereabouts().empty()) error.notes.push_back({.message = keeper.whereabouts()});
    throw;
  }
}

}  // namespace

std::vector<NamedTensor> run_to_end(const Runner& runner, const StepOptions& options, const SaveOptions& save) {
  StepPlan plan{.steps = options.steps.value_or(options.until.empty() ? 1 : INT64_MAX),
                .until = options.until,
                .streams = runner.streams()};
  if (save.path.empty()) return run_and_collect(runner, plan, options, nullptr);
  // A signal would stop the ranks at different steps, so it is not held.
  if (runner.device().uses_mpi) return run_and_save(runner, plan, options, save);

  const HeldSignals signals;
  plan.is_interrupted = [] { return pending_signal != 0; };
  std::vector<NamedTensor> outputs = run_and_save(runner, plan, options, save);
  if (pending_signal != 0) {
    log(fmt::format("heddle: interrupted; {} has the state after {}\n", quote(save.path),
                    plural(runner.stepper().steps_taken(), "step")));
  }
  signals.release();
  return outputs;
}

}  // namespace heddle::cli
