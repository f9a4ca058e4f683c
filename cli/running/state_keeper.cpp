#include "cli/running/state_keeper.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include <unistd.h>

#include "cli/files/destinations.h"
#include "cli/terminal/bus_errors.h"
#include "runtime/cluster/ranks.h"
#include "runtime/state_file.h"
#include "runtime/support/staged_files.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

// The wait doubles as the run ages, so that a young run risks little and an old one is seldom held up. A large state
// waits longer, to keep saving to a small part of the time.
double wait_for_checkpoint(double age_ms, double saving_ms) {
  constexpr double kLeastMs = 2'000, kMostMs = 180'000, kRunningToSaving = 20;
  return std::clamp(std::max(age_ms, kRunningToSaving * saving_ms), kLeastMs, kMostMs);
}

double guess_saving_ms(const Program& program) {
  constexpr double kBytesPerMs = 1e6;
  double bytes = 0;
  for (const StateVariable& variable : program.variables)
    bytes += static_cast<double>(program.type_of(variable).bytes());
  return bytes / kBytesPerMs;
}

}  // namespace

StateKeeper::StateKeeper(const Runner& runner, const SaveOptions& options)
    : runner_(runner),
      options_(options),
      checkpoint_(checkpoint_of(options)),
      uses_mpi_(runner.device().uses_mpi),
      writes_(!uses_mpi_ || ranks().own == 0),
      keeps_checkpoint_(!options.every && is_replaceable(options.path)),
      owns_checkpoint_(is_same_path(options.resumed_from, checkpoint_)),
      next_checkpoint_ms_(wait_for_checkpoint(0, guess_saving_ms(runner.stepper().program()))) {}

bool StateKeeper::wants_this_step() const {
  return options_.every && runner_.stepper().steps_taken() % *options_.every == 0;
}

void StateKeeper::save_if_due() {
  if (wants_this_step()) {
    write(runner_.stepper().snapshot(), options_.path);
    saved_steps_ = runner_.stepper().steps_taken();
  } else if (is_checkpoint_due()) {
    save_checkpoint();
  }
}

void StateKeeper::finish() {
  if (saved_steps_ != runner_.stepper().steps_taken()) write(runner_.stepper().snapshot(), options_.path);
  if (writes_ && owns_checkpoint_) std::remove(checkpoint_.c_str());
}

bool StateKeeper::is_checkpoint_due() const {
  bool is_due = keeps_checkpoint_ && age_.milliseconds() >= next_checkpoint_ms_;
  if (uses_mpi_) broadcast(std::as_writable_bytes(std::span(&is_due, 1)), 0);
  return is_due;
}

// The run goes on if this fails: ending it would lose the work that a checkpoint is there to keep.
void StateKeeper::save_checkpoint() {
  const Stopwatch saving;
  const Snapshot snapshot = runner_.stepper().snapshot();
  try {
    if (writes_ && !owns_checkpoint_) set_aside_other_checkpoint();
    write(snapshot, checkpoint_);
    owns_checkpoint_ = true;
  } catch (const RunError& error) {
    warn({.message = error.message + "; the run goes on, and will try again"});
  }
  next_checkpoint_ms_ = age_.milliseconds() + wait_for_checkpoint(age_.milliseconds(), saving.milliseconds());
}

// It may be all that is left of a long run, which the user has started again and forgotten to resume.
void StateKeeper::set_aside_other_checkpoint() const {
  if (access(checkpoint_.c_str(), F_OK) != 0) return;
  std::string aside;
  for (int n = 1; aside.empty() || access(aside.c_str(), F_OK) == 0; ++n) aside = fmt::format("{}.{}", checkpoint_, n);
  if (std::rename(checkpoint_.c_str(), aside.c_str()) != 0) {
    const char* reason = std::strerror(errno);
    fail_run("cannot rename {}: {}", quote(checkpoint_), reason);
  }
  warn({.message = fmt::format("{} was left by an earlier run, and is now {}", quote(checkpoint_), quote(aside))});
}

void StateKeeper::write(const Snapshot& snapshot, const std::string& path) {
  if (!writes_) return;
  save_state(snapshot, path);
  whereabouts_ = fmt::format("{} has the state after {}", quote(path), plural(snapshot.steps, "step"));
  set_bus_error_note(whereabouts_);
}

}  // namespace heddle::cli
