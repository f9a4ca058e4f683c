#include "cli/tuning/tune.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <sys/stat.h>

#include "cli/driver/tuning_file.h"
#include "cli/files/destinations.h"
#include "cli/running/feed.h"
#include "cli/running/first_bounds.h"
#include "cli/running/open_dims.h"
#include "cli/tools/ptxas.h"
#include "cli/tuning/tune_data.h"
#include "cli/tuning/tune_sizes.h"
#include "codegen/kernels/kernel_set.h"
#include "codegen/selector/selector.h"
#include "compiler/ir/device_graph.h"
#include "runtime/support/escape.h"
#include "runtime/support/overloaded.h"
#include "runtime/support/parallel.h"
#include "runtime/support/text.h"
#include "runtime/workbench.h"

namespace heddle::cli {
namespace {

// A config must beat the usual one by more than noise would.
constexpr double kMargin = 0.97;

// One variant of the node's kernel, as a graph of its own.
Graph isolate(const Node& node, const std::shared_ptr<const Kernel>& kernel) {
  Graph graph;
  for (const Buffer& input : kernel->inputs)
    graph.add_input(fmt::format("x{}", graph.inputs().size()), {input.dtype, {input.size}});
  std::vector<ValueType> types;
  for (const Buffer& output : kernel->outputs) types.push_back({output.dtype, {output.size}});
  const KernelCall call{kernel, node.as<KernelCall>()->sources};
  for (Value* output : graph.add_node(call, graph.inputs(), types, node.origin)->outputs)
    graph.add_output(fmt::format("y{}", output->position), output);
  return graph;
}

// The usual one comes first.
std::vector<std::string> candidates(const NamedKernel& kernel, const Target& target) {
  // Random subscripts would be out of range, and what depends on constants alone is not part of a step.
  const auto* product = std::get_if<ContractionKernel>(&kernel.kernel->form);
  if (kernel.kernel->site_count > 0 || (product && product->segments) || kernel.call->outputs.front()->is_const)
    return {};
  std::vector<std::string> configs = {config_of(*kernel.kernel, target, "")};
  for (const std::string& name : config_names(target)) {
    if (name != configs.front() && config_of(*kernel.kernel, target, name) == name) configs.push_back(name);
  }
  return configs;
}

// "batch=1 m=24 n=32 k=16 precision=f32 reads=f32[384],f32[512] writes=f32[768]"
std::string extents_text(const Kernel& kernel) {
  const std::string extents = std::visit(
      Overloaded{
          [](const PointwiseKernel& it) { return "domain=" + to_string(it.domain); },
          [](const RowKernel& it) {
            return fmt::format("rows={} columns={}", to_string(it.rows), to_string(it.columns));
          },
          [](const ContractionKernel& it) {
            return fmt::format("batch={} m={} n={} k={} precision={}", it.batch, it.m, it.n, it.k,
                               name_of(it.precision));
          },
          [](const AttentionKernel& it) {
            return fmt::format("batch={} m={} n={} keys={} depth={} precision={}", it.batch, it.m, it.n, it.keys,
                               it.depth, name_of(it.precision));
          },
          [](const ChainKernel& it) {
            return fmt::format("batch={} m={} keys={} precision={}", it.batch, it.m, it.keys, name_of(it.precision));
          },
          [](const RecurrenceKernel& it) { return fmt::format("steps={} lanes={}", it.steps, to_string(it.lanes)); },
          [](const GroupingKernel& it) { return fmt::format("rows={} groups={}", it.table.rows, it.table.groups); },
          [](const SweepKernel& it) {
            return fmt::format("outer={} length={} inner={}", it.sweep.outer, it.sweep.length, it.sweep.inner);
          }},
      kernel.form);
  const auto show = [](const Buffer& buffer) { return to_string(ValueType{buffer.dtype, {buffer.size}}); };
  return fmt::format("{} reads={} writes={}", extents, join(kernel.inputs, ",", show), join(kernel.outputs, ",", show));
}

// A kernel that has a choice of configs.
struct Subject {
  const NamedKernel* kernel;
  std::vector<std::string> configs;
  const KernelSet::Use* use = nullptr;  // The first.
  std::optional<LiveSizes> sizes;       // Those at which it is timed.
  int calls = 0;
  size_t first_program = 0;  // Those of its other configs follow.

  std::string name() const { return fmt::format("{}: {}", kernel->name, kernel->call->origin.label); }

  std::map<std::string, int64_t> sizes_by_name() const {
    std::map<std::string, int64_t> named;
    for (const auto& [size, value] : *sizes) named[size_name(size)] = value;
    return named;
  }

  // "batch=1 m=b n=32 ... calls=2 at b=6"
  std::string sizes_text() const {
    const auto show = [](const auto& size) { return fmt::format("{}={}", size.first, size.second); };
    return fmt::format("{} calls={}{}{}", extents_text(*use->variant.kernel), calls, sizes->empty() ? "" : " at ",
                       join(sizes_by_name(), " ", show));
  }
};

std::vector<Subject> find_subjects(const Graph& graph, const KernelSet& set, const Target& target, int threads) {
  std::vector<Subject> subjects(set.kernels.size());
  for (const Node* node : nodes_for(graph, target)) {
    const auto* call = node->as<KernelCall>();
    if (!call || !set.uses.contains(call->kernel.get())) continue;
    for (const KernelSet::Use& use : set.uses.at(call->kernel.get())) {
      if (subjects[use.position].calls++ == 0) subjects[use.position].use = &use;
    }
  }
  parallel_for(std::ssize(subjects), threads, [&](int64_t i) {
    Subject& subject = subjects[i];
    subject.kernel = &set.kernels[i];
    if (subject.use) subject.configs = candidates(set.kernels[i], target);
    if (subject.configs.size() > 1) subject.sizes = sizes_to_time(*subject.use, graph);
  });
  std::erase_if(subjects, [](const Subject& subject) { return !subject.sizes; });
  for (size_t next = 0; Subject& subject : subjects)
    subject.first_program = std::exchange(next, next + subject.configs.size());
  return subjects;
}

std::string times_table(const TunedKernel& entry, const Kernel& kernel, const LiveSizes& sizes) {
  double bytes = 0;
  for (const auto* buffers : {&kernel.inputs, &kernel.outputs}) {
    for (const Buffer& buffer : *buffers) bytes += static_cast<double>(live_value(buffer.bytes(), sizes));
  }
  auto flops = static_cast<double>(flops_of(kernel));
  for (const Dim extent : extents_of(kernel)) {
    if (!extent.is_fixed())
      flops *= static_cast<double>(live_value(extent, sizes)) / static_cast<double>(extent.usual());
  }
  std::vector<std::vector<std::string>> rows = {{"  config", "us", "GB/s", "TFLOP/s"}};
  for (const auto& [config, milliseconds] : entry.milliseconds) {
    rows.push_back({"  " + config + (config == entry.usual ? " (usual)" : ""),
                    fmt::format("{:.2f}", milliseconds * 1e3), fmt::format("{:.0f}", bytes / milliseconds / 1e6),
                    fmt::format("{:.1f}", flops / milliseconds / 1e9)});
  }
  return fmt::format("{}\n  {}\n{}", printable(entry.name), entry.sizes, table(rows, "lrrr"));
}

class Tuner {
 public:
  Tuner(const Setup& setup, const TuneOptions& options)
      : setup_(setup), options_(options), device_(chosen_device(setup)) {
    if (device_.kind == DeviceKind::Reference)
      fail_input("--tune times kernels, and ref has none; choose another --device");
    if (options.cubins && device_.kind == DeviceKind::Cpu) fail_input("--cubins needs a GPU's target, such as sm_90a");
  }

  bool run() {
    const ReadLog reads;
    const Target target = target_of(device_);
    const Document document = document_of(setup_);
    const Feed feed = read_step_feed(setup_.inputs, document);
    Compilation compilation =
        start_with_first_bounds(with_open_dims_settled(setup_, document, feed), document, feed, target);
    const Graph& graph = compilation.lowered();
    if (!graph.parts.empty()) fail_input("--tune takes a graph that runs on one device");
    check_destination(options_.path, FileKind::Json, reads.paths());
    // Other targets' entries stay, and a file of another kind is not overwritten.
    struct stat status{};
    if (stat(options_.path.c_str(), &status) == 0 && status.st_size > 0) tuning_ = read_tuning(options_.path);
    std::erase_if(tuning_, [&](const TunedKernel& entry) { return entry.target == tuning_target(target); });

    // All that keeps the cores busy comes first, so that nothing runs beside the timing.
    Stopwatch watch;
    const auto log_phase = [&](const std::string& what) { log_time(what, std::exchange(watch, {}).milliseconds()); };
    const KernelSet set = collect_kernels(graph, target);
    const std::vector<Subject> subjects = find_subjects(graph, set, target, device_.threads);
    std::vector<Program> programs = compile(subjects, target);
    log_phase(fmt::format("compile {} of {}", plural(programs.size(), "config"), plural(subjects.size(), "kernel")));
    Workbench bench(std::move(programs), device_);
    log_phase("load them");
    Progress progress("timing");
    for (int64_t done = 0; const Subject& subject : subjects) {
      tune(subject, target, bench);
      progress.update(++done, std::ssize(subjects));
    }
    log_phase("check and time them");

    write_file(options_.path, tuning_text(tuning_));
    if (options_.path != "-") print(options_.json ? tuning_text(tuning_) : table(rows_, "llrlr"));
    return all_agree_;
  }

 private:
  // A program for each config of each kernel.
  std::vector<Program> compile(const std::vector<Subject>& subjects, const Target& target) const {
    std::vector<std::pair<const Subject*, std::string>> jobs;
    for (const Subject& subject : subjects) {
      for (const std::string& config : subject.configs) jobs.emplace_back(&subject, config);
    }
    std::vector<Program> programs(jobs.size());
    Progress progress("compiling");
    std::mutex mutex;
    int64_t done = 0;
    parallel_for(std::ssize(jobs), device_.threads, [&](int64_t i) {
      const auto& [subject, config] = jobs[i];
      const CompileRequest request{
          .target = target, .threads = 1, .cache_folder = setup_.request.cache_folder, .schedule = config};
      Graph graph = isolate(*subject->kernel->call, subject->use->variant.kernel);
      programs[i] = Compilation(std::move(graph), Compilation::Stage::Lowered, request).program();
      if (options_.cubins) add_cubins(programs[i], 1);
      const std::scoped_lock lock(mutex);
      progress.update(++done, std::ssize(jobs));
    });
    return programs;
  }

  // Gives the bench the kernel's inputs, and returns the programs whose outputs match the usual one's.
  std::vector<size_t> check(const Subject& subject, Workbench& bench) {
    std::vector<Tensor> inputs;
    for (const Buffer& input : subject.use->variant.kernel->inputs) {
      inputs.push_back(tuning_input({input.dtype, live_shape({input.size}, *subject.sizes)},
                                    setup_.inputs.random.value_or(0), fmt::format("x{}", inputs.size())));
    }
    bench.set_inputs(subject.first_program, inputs, subject.sizes_by_name());
    const auto outputs_of = [&](size_t config) {
      try {
        return bench.run(subject.first_program + config);
      } catch (RunError& error) {
        error.notes.push_back(
            {.message = fmt::format("while trying {} on {}", subject.configs[config], printable(subject.name()))});
        throw;
      }
    };
    const ExpectedOutputs expected(outputs_of(0), device_.threads);
    std::vector<size_t> agreeing = {subject.first_program};
    for (size_t config = 1; config < subject.configs.size(); ++config) {
      if (const auto difference = expected.difference_from(outputs_of(config))) {
        log(fmt::format("{}: {} disagrees with {}: {}\n", printable(subject.name()), subject.configs[config],
                        subject.configs.front(), *difference));
        all_agree_ = false;
      } else {
        agreeing.push_back(subject.first_program + config);
      }
    }
    return agreeing;
  }

  void tune(const Subject& subject, const Target& target, Workbench& bench) {
    const NamedKernel& kernel = *subject.kernel;
    TunedKernel entry{.target = tuning_target(target),
                      .key = key_of(kernel),
                      .name = subject.name(),
                      .sizes = subject.sizes_text(),
                      .usual = subject.configs.front()};
    const std::vector<size_t> programs = check(subject, bench);
    for (size_t i = 0; const double milliseconds : bench.time(programs, options_.runs)) {
      entry.milliseconds.emplace_back(subject.configs[programs[i++] - subject.first_program], milliseconds);
    }
    const auto usual = entry.milliseconds.front();
    std::ranges::sort(entry.milliseconds, {}, [](const auto& time) { return time.second; });
    const auto best = entry.milliseconds.front().second < kMargin * usual.second ? entry.milliseconds.front() : usual;
    entry.config = best.first;
    rows_.push_back({kernel.name, usual.first, fmt::format("{:.4f}", usual.second), best.first,
                     fmt::format("{:.4f}", best.second)});
    if (is_verbose) log(times_table(entry, *subject.use->variant.kernel, *subject.sizes));
    tuning_.push_back(std::move(entry));
  }

  const Setup& setup_;
  const TuneOptions& options_;
  const Device device_;
  Tuning tuning_;
  std::vector<std::vector<std::string>> rows_ = {{"kernel", "usual", "ms", "chosen", "ms"}};
  bool all_agree_ = true;
};

}  // namespace

bool tune(const Setup& setup, const TuneOptions& options) { return Tuner(setup, options).run(); }

}  // namespace heddle::cli
