// Saves a run's state: at its end, and on the way, so that a kill or a failed step loses only the last part of it.
//
// With --save-every those saves go to the file itself. Otherwise they go to FILE.checkpoint, which is removed once FILE
// is saved. In an MPI job every rank makes the same calls after the same steps, and rank 0 writes.
#pragma once

#include <optional>
#include <string>

#include "cli/running/runner.h"
#include "cli/terminal/terminal.h"

namespace heddle::cli {

struct SaveOptions {
  std::string path;  // Empty to save nothing.
  std::optional<int64_t> every;
  std::string resumed_from;  // The file that the run's state was loaded from, if any.
};

inline std::string checkpoint_of(const SaveOptions& options) { return options.path + ".checkpoint"; }

class StateKeeper {
 public:
  StateKeeper(const Runner& runner, const SaveOptions& options);

  // Whether --save-every asks for the step that was queued last.
  bool wants_this_step() const;
  // Saves if that is so, or if a checkpoint is due.
  void save_if_due();
  void finish();

  // For a failure: where the latest state of this run is. Empty if it has saved none.
  const std::string& whereabouts() const { return whereabouts_; }

 private:
  bool is_checkpoint_due() const;
  void save_checkpoint();
  void set_aside_other_checkpoint() const;
  void write(const Snapshot& snapshot, const std::string& path);

  const Runner& runner_;
  const SaveOptions& options_;
  const std::string checkpoint_;
  const bool uses_mpi_, writes_, keeps_checkpoint_;
  bool owns_checkpoint_;  // This run wrote it, or started from it.
  int64_t saved_steps_ = -1;
  Stopwatch age_;
  double next_checkpoint_ms_;
  std::string whereabouts_;
};

}  // namespace heddle::cli
