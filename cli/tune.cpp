#include "cli/tune.h"

#include <algorithm>
#include <cmath>

#include <sys/stat.h>

#include "cli/compilation.h"
#include "cli/depfile.h"
#include "cli/inputs.h"
#include "cli/profile.h"
#include "cli/terminal.h"
#include "cli/tuning_file.h"
#include "codegen/kernel_set.h"
#include "passes/lowering/copies.h"
#include "runtime/support/escape.h"
#include "runtime/support/text.h"
#include "runtime/tensor/compare.h"
#include "runtime/tensor/random.h"

namespace heddle::cli {
namespace {

// For each config.
constexpr double kBudgetMilliseconds = 50;
constexpr int64_t kMostRuns = 200;
// A config must beat the usual one by more than noise would.
constexpr double kMargin = 0.97;
// Of a result's largest element. Configs order their sums differently, and some round their operands.
constexpr double kAgreement = 1e-2;

// The node's kernel as a graph of its own.
Graph isolate(const Node& node) {
  Graph graph;
  for (const Value* input : node.inputs) graph.add_input(fmt::format("x{}", graph.inputs().size()), input->type);
  for (Value* output : add_copy(graph, node, node.operation, graph.inputs(), node.origin)->outputs) {
    graph.add_output(fmt::format("y{}", output->position), output);
  }
  return graph;
}

// The usual one comes first.
std::vector<std::string> candidates(const NamedKernel& kernel, const Target& target) {
  // Random subscripts would be out of range, and what depends on constants alone is not part of a step.
  if (kernel.kernel->site_count > 0 || kernel.call->outputs.front()->is_const) return {};
  std::vector<std::string> configs = {config_of(*kernel.kernel, target, "")};
  for (const std::string& name : config_names(target)) {
    if (name != configs.front() && config_of(*kernel.kernel, target, name) == name) configs.push_back(name);
  }
  return configs;
}

double largest_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double magnitude = std::abs(tensor.at(i).as_float());
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest;
}

// The trials of one kernel.
class Sweep {
 public:
  Sweep(const NamedKernel& kernel, const Device& device, const Options& options)
      : graph_(isolate(*kernel.call)), device_(device), options_(options) {
    for (const Value* input : graph_.inputs()) {
      inputs_.push_back({input->name, random_tensor(input->type, options.random.value_or(0), input->name)});
    }
  }

  struct Result {
    double milliseconds;
    std::optional<std::string> difference;  // From the first config's outputs.
  };

  Result run(const std::string& config) {
    const CodegenOptions codegen{.cache_folder = options_.no_cache ? "" : default_cache_folder(), .schedule = config};
    Session session(generate(graph_, target_of(device_), codegen), device_);
    for (const auto& [name, tensor] : inputs_) session.set_input(name, tensor);
    session.step();
    const std::optional<std::string> difference = check(session.outputs());
    std::vector<double> times;
    const Stopwatch watch;
    do {
      times.push_back(session.profile_step().front().duration_ms);
    } while (std::ssize(times) < options_.runs.value_or(kMostRuns) &&
             (options_.runs || watch.milliseconds() < kBudgetMilliseconds));
    return {median(times), difference};
  }

 private:
  std::optional<std::string> check(const std::vector<NamedTensor>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& output = outputs[i].tensor;
      if (i == expected_.size()) {
        expected_.emplace_back(output, Tolerance{0, kAgreement * largest_magnitude(output)});
      } else if (auto difference = find_difference(output, expected_[i].first, expected_[i].second)) {
        return difference;
      }
    }
    return std::nullopt;
  }

  Graph graph_;
  const Device& device_;
  const Options& options_;
  std::vector<NamedTensor> inputs_;
  std::vector<std::pair<Tensor, Tolerance>> expected_;
};

class Tuner {
 public:
  explicit Tuner(const Options& options) : options_(options), device_(chosen_device(options)) {
    if (device_.kind == DeviceKind::Reference)
      fail_input("--tune times kernels, and ref has none; choose another --device");
  }

  Outcome run() {
    const ReadLog reads;
    const Target target = target_of(device_);
    const Graph graph = lower(target);
    protect_sources(options_.tune, reads.paths());
    // Other targets' entries stay, and a file of another kind is not overwritten.
    struct stat status{};
    if (stat(options_.tune.c_str(), &status) == 0 && status.st_size > 0) tuning_ = read_tuning(options_.tune);
    std::erase_if(tuning_, [&](const TunedKernel& entry) { return entry.target == tuning_target(target); });

    const std::vector<NamedKernel> kernels = collect_kernels(graph, target).kernels;
    Progress progress("tuning");
    for (size_t i = 0; i < kernels.size(); ++i) {
      const std::vector<std::string> configs = candidates(kernels[i], target);
      if (configs.size() > 1) tune(kernels[i], configs, target);
      progress.update(static_cast<int64_t>(i) + 1, std::ssize(kernels));
    }
    write_file(options_.tune, tuning_text(tuning_));
    if (options_.tune != "-") print(options_.json ? tuning_text(tuning_) : table(rows_, "llrlr"));
    return outcome_;
  }

 private:
  Graph lower(const Target& target) const {
    const Document document = read_graph(options_);
    const std::vector<NamedTensor> streams = read_inputs(options_.streams, document.inputs, options_.cast);
    Module module =
        make_module(document, options_, read_inputs(options_.inputs, document.inputs, options_.cast), streams);
    run_rules(module, options_);
    run_passes(module, target, options_);
    if (!module.graph.parts.empty()) fail_input("--tune takes a graph that runs on one device");
    return std::move(module.graph);
  }

  void tune(const NamedKernel& kernel, const std::vector<std::string>& configs, const Target& target) {
    TunedKernel entry{.target = tuning_target(target),
                      .key = key_of(kernel),
                      .name = fmt::format("{}: {}", kernel.name, kernel.call->origin.label)};
    Sweep sweep(kernel, device_, options_);
    for (const std::string& config : configs) {
      const auto [milliseconds, difference] = sweep.run(config);
      if (difference) {
        log(fmt::format("{}: {} disagrees with {}: {}\n", printable(entry.name), config, configs.front(), *difference));
        outcome_ = Outcome::Failure;
      } else {
        entry.milliseconds.emplace_back(config, milliseconds);
      }
    }
    const auto usual = entry.milliseconds.front();
    std::ranges::sort(entry.milliseconds, {}, [](const auto& time) { return time.second; });
    const auto best = entry.milliseconds.front().second < kMargin * usual.second ? entry.milliseconds.front() : usual;
    entry.config = best.first;
    rows_.push_back({kernel.name, usual.first, fmt::format("{:.4f}", usual.second), best.first,
                     fmt::format("{:.4f}", best.second)});
    tuning_.push_back(std::move(entry));
  }

  const Options& options_;
  const Device device_;
  Tuning tuning_;
  std::vector<std::vector<std::string>> rows_ = {{"kernel", "usual", "ms", "chosen", "ms"}};
  Outcome outcome_ = Outcome::Success;
};

}  // namespace

Outcome tune(const Options& options) {
  const std::pair<std::string_view, bool> others[] = {{"--profile", options.profile},
                                                      {"--trace", !options.trace.empty()},
                                                      {"--schedule", !options.schedule.empty()},
                                                      {"--tuning", !options.tuning.empty()}};
  for (const auto& [name, is_given] : others) {
    if (is_given) fail_input("--tune tries every config, and can't be given with {}", name);
  }
  return Tuner(options).run();
}

}  // namespace heddle::cli
