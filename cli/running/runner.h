// A graph or a compiled program, on its device and with its inputs, ready to step.
//
// A graph needs no --bound. If a length passes a bound that the user did not give, the runner compiles the graph again
// with a larger one, restores the state from before that step, and repeats the step. So a reference to the stepper or
// the session is good only until the next step.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "cli/running/setup.h"
#include "runtime/session.h"
#include "runtime/steps.h"

namespace heddle::cli {

class Runner {
 public:
  // Reads the setup's graph or program, and its inputs.
  explicit Runner(Setup setup);
  Runner(Setup setup, Document document, Feed feed);

  // As run_steps, with the feed's streams. With --each, the run's steps read the files from that one on.
  int64_t run(StepPlan plan, int64_t first_file = 0);
  // Gives a file of --each to a step that the caller takes.
  void give_file(size_t file);

  Stepper& stepper() const { return *stepper_; }
  // With the ranges that the feed has settled.
  const Setup& setup() const { return setup_; }
  // Null for a compiled program, and it may be unless the setup says to keep it.
  const Document* document() const { return document_ ? &*document_ : nullptr; }
  const Feed& feed() const { return feed_; }

  const Device& device() const { return device_; }
  // On ref, which has no program, an InputError says that `flag` needs one.
  Session& session(std::string_view flag) const;
  double compile_ms() const { return compile_ms_; }
  double load_ms() const { return load_ms_; }
  // The time that `run` has spent between steps: on reading files, and on being able to repeat a step.
  double upkeep_ms() const { return upkeep_ms_; }

 private:
  void start(Document document);
  void adopt(Program program);
  void compile(const Document& document);
  void load(std::optional<Program> program);
  void resume();
  void fill_random_inputs(size_t file);
  bool may_raise(const std::string& value) const;
  void raise_bound(const BoundError& passed);

  Setup setup_;
  Device device_;
  Feed feed_;
  std::optional<Document> document_;        // Kept only if it may be compiled again.
  bool may_pass_bound_ = false;             // A step may pass a bound that the user did not give.
  std::map<std::string, int64_t> raised_;   // The bounds that have been.
  std::optional<Compilation> compilation_;  // Only ref keeps it, for the graph that it evaluates.
  std::unique_ptr<Stepper> stepper_;
  double compile_ms_ = 0, load_ms_ = 0, upkeep_ms_ = 0;
};

}  // namespace heddle::cli
