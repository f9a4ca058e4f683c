#include "cli/golden/trial.h"

#include <algorithm>
#include <cstdio>

#include "cli/golden/diff.h"
#include "cli/running/feed.h"
#include "cli/running/first_bounds.h"
#include "cli/running/open_dims.h"
#include "cli/tools/ptxas.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"
#include "runtime/tensor/safetensors.h"

namespace heddle::cli {
namespace {

constexpr const char* kExpectedIr = "expected.ir";
constexpr const char* kExpectedPtx = "expected.ptx";

// Something that differs from its file. `repair` makes the file agree, if a file can.
struct Difference {
  std::string path, text;
  std::function<void()> repair;
};

class Trial {
 public:
  Trial(const Case& found, const std::string& device) : case_(found), setup_(found.options.setup) {
    setup_.devices = {device};
    document_ = document_of(setup_);
  }

  std::vector<Difference> run() {
    check_step_options(case_.options.steps, setup_.inputs);
    const Feed given = read_step_feed(setup_.inputs, document_);
    check_stems(given.files);
    for (const DataSet& set : case_.data_sets) {
      feed_ = given;
      for (NamedTensor& input : set.read_inputs(document_.inputs, setup_.inputs.cast)) {
        if (!feed_.has(input.name)) feed_.inputs.push_back(std::move(input));
      }
      if (&set == &case_.data_sets.front()) compare_stages();
      Runner runner(setup_, document_, feed_);
      feed_.files.empty() ? compare_last_step(set, runner) : compare_each_step(set, runner);
      if (const Target target = target_of(runner.device()); target.is_gpu()) check_kernels(target);
    }
    return std::move(differences_);
  }

  // After `run`: why the results say nothing about one of the user's kernels, if that is so.
  const std::string& untested() const { return untested_; }

 private:
  Compilation start(const Target& target = {}) const {
    return start_with_first_bounds(with_open_dims_settled(setup_, document_, feed_), document_, feed_, target);
  }

  void check_kernels(const Target& target) {
    if (case_.options.check_spills) assemble(start(target).text(CodeStage::Assembly), target.name, Spills::Refuse);
    if (document_.ops.empty() && setup_.request.plugins.empty()) return;
    Compilation compilation = start();
    const UserKernels kernels = user_kernels(compilation);
    if (case_.options.check_spills) check_spills(kernels, target);
    for (const auto& external : kernels) {
      if (external->launches_on(target)) continue;
      untested_ = fmt::format("the kernel of {} never ran: its PTX is for {}, which {} can't run", external->op,
                              external->kernel->target, target.name);
    }
  }

  // These don't depend on the device, so even on ref the rules are applied and counted.
  void compare_stages() {
    if (!document_.rules.empty() || !case_.rules.empty() || file_exists(kExpectedIr)) {
      Compilation compilation = start();
      compare_counts(compilation.rule_report().counts);
      if (file_exists(kExpectedIr)) compare_text(kExpectedIr, compilation.listing());
    }
    if (file_exists(kExpectedPtx))
      compare_text(kExpectedPtx, start(chosen_target({.target = setup_.target})).text(CodeStage::Assembly));
  }

  void compare_counts(const std::vector<RuleCount>& counts) {
    for (const auto& [name, expected] : case_.rules) {
      const auto count = std::ranges::find(counts, name, &RuleCount::name);
      if (count == counts.end()) {
        differences_.push_back({"case.json", fmt::format("there is no rule named {}\n", quote(name))});
      } else if (count->fired != expected) {
        differences_.push_back({"case.json", fmt::format("rule {}: expected it to fire {}, found {}\n", quote(name),
                                                         plural(expected, "time"), count->fired)});
      }
    }
  }

  void compare_text(const std::string& path, const std::string& actual) {
    const std::string diff = unified_diff(read_file(path).text(), actual, path, "actual");
    if (!diff.empty()) differences_.push_back({path, "the text differs\n" + diff, [=] { write_file(path, actual); }});
  }

  void compare_last_step(const DataSet& set, Runner& runner) {
    run_to_end(runner, case_.options.steps,
               [&](const StepFile*, const auto& outputs) { compare_outputs(set, outputs); });
  }

  void compare_each_step(const DataSet& set, Runner& runner) {
    std::vector<std::string> unused = expected_step_paths();
    run_to_end(runner, case_.options.steps, [&](const StepFile* file, const auto& outputs) {
      const std::string path = file->result_in("expected");
      std::erase(unused, path);
      compare_file(set, path, outputs);
    });
    for (const std::string& path : unused)
      differences_.push_back({path, "no step has these outputs\n", [=] { std::remove(path.c_str()); }});
  }

  void compare_outputs(const DataSet& set, const std::vector<NamedTensor>& outputs) {
    if (outputs.empty()) fail_input("the graph has no outputs to compare");
    std::vector<std::string> unused = set.expected_paths();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const NamedTensor& output = outputs[i];
      const std::string path = set.expected_path(i, output.name);
      std::erase(unused, path);
      if (const std::optional<std::string> difference = difference_from(set, path, output.tensor)) {
        differences_.push_back({path, fmt::format("output {}: {}\n", quote(output.name), *difference),
                                [=] { set.write_expected(path, output); }});
      }
    }
    for (const std::string& path : unused) {
      differences_.push_back({path, "the graph has no such output\n", [=] { std::remove(path.c_str()); }});
    }
  }

  // With --each, all the outputs of a step are in one file.
  void compare_file(const DataSet& set, const std::string& path, const std::vector<NamedTensor>& outputs) {
    const auto differs = [&](const std::string& text) {
      differences_.push_back({path, text + "\n", [=] {
                                make_directories("expected");
                                StagedFiles files;
                                stage_outputs(files, path, outputs);
                                files.commit();
                              }});
    };
    if (!file_exists(path)) return differs("the file is missing; --update writes it");
    try {
      const Safetensors expected = read_safetensors(path);
      for (const auto& [name, actual] : outputs) {
        const Tensor* wanted = expected.find(name);
        const Tolerance tolerance = case_.options.tolerance.or_else(set.default_tolerance(actual.dtype()));
        if (const auto text = wanted ? find_difference(actual, *wanted, tolerance) : "nothing is expected of it")
          return differs(fmt::format("output {}: {}", quote(name), *text));
      }
      for (const NamedTensor& wanted : expected.all()) {
        if (!find_tensor(outputs, wanted.name)) return differs("the step has no output " + quote(wanted.name));
      }
    } catch (const InputError& error) {
      differs(error.message);
    }
  }

  // A file that can't be read is a difference like any other: --update replaces it, and it is not the graph's refusal.
  std::optional<std::string> difference_from(const DataSet& set, const std::string& path, const Tensor& actual) const {
    try {
      const std::optional<Tensor> expected = set.read_expected(path);
      if (!expected) return "the file is missing; --update writes it";
      return find_difference(actual, *expected, case_.options.tolerance.or_else(set.default_tolerance(actual.dtype())));
    } catch (const InputError& error) {
      return error.message;
    }
  }

  const Case& case_;
  Setup setup_;
  Document document_;
  Feed feed_;  // The current data set's.
  std::vector<Difference> differences_;
  std::string untested_;
};

Result differed(std::string text) {
  std::string summary = text.substr(0, text.find('\n'));
  return {Verdict::Differed, std::move(text), std::move(summary)};
}

// The quoted source lines are left out, since they would supply most words by themselves.
Result judge_refusal(const Error& error, const std::vector<std::string>& words) {
  std::string said = fmt::format("{}: {}\n", to_string(error.location), error.message);
  for (const Note& note : error.notes) said += fmt::format("{}: {}\n", to_string(note.location), note.message);
  for (const std::string& word : words) {
    if (said.find(word) == std::string::npos) {
      return differed(fmt::format("expected an error with {}, found this one:\n{}", quote(word), render(error)));
    }
  }
  return {};
}

Result expect_refusal(const Case& found, const std::string& device) {
  try {
    Trial(found, device).run();
  } catch (const InputError& error) {
    return judge_refusal(error, *found.error);
  } catch (const RunError& error) {
    return judge_refusal(error, *found.error);
  }
  return differed(fmt::format("expected an error with {}, but the graph ran\n", join(*found.error, ", ", quote)));
}

}  // namespace

Result try_case(const std::string& folder, const std::string& device, const CaseOptions& options) {
  const Case found = enter_case(folder, options);
  if (!found.allows(device))
    return {.verdict = Verdict::Skipped, .summary = "it runs only on " + join(found.devices, ", ")};
  if (found.error) return expect_refusal(found, device);
  Trial trial(found, device);
  const std::vector<Difference> differences = trial.run();
  if (differences.empty() && trial.untested().empty()) return {};
  if (differences.empty()) return {.verdict = Verdict::Skipped, .summary = trial.untested()};
  return differed(
      join(differences, "", [](const Difference& item) { return printable(item.path) + ": " + item.text; }));
}

Result update_case(const std::string& folder, const std::vector<std::string>& devices, const CaseOptions& options) {
  const Case found = enter_case(folder, options);
  std::vector<std::string> candidates = {"ref"};
  candidates.insert(candidates.end(), devices.begin(), devices.end());
  std::erase_if(candidates, [&](const std::string& device) { return !found.allows(device); });
  if (found.error || candidates.empty()) return {};

  std::vector<Difference> differences;
  try {
    differences = Trial(found, candidates[0]).run();
  } catch (const InputError&) {
    // ref refuses an op that has only a kernel.
    if (candidates[0] != "ref" || candidates.size() == 1) throw;
    differences = Trial(found, candidates[1]).run();
  }
  Result result;
  for (const auto& [path, text, repair] : differences) {
    if (!repair) continue;
    repair();
    result.text +=
        fmt::format("{} {}/{}\n", file_exists(path) ? "updated" : "removed", printable(folder), printable(path));
  }
  return result;
}

}  // namespace heddle::cli
