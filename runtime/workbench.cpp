#include "runtime/workbench.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "runtime/execution/executor.h"
#include "runtime/execution/loaded_program.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/limits.h"

namespace heddle {
namespace {

// A GPU's two events and its start on a graph take a few microseconds, which a batch this long makes negligible. The
// host's threads are noisier.
constexpr double kGpuBatchMilliseconds = 1, kHostBatchMilliseconds = 5;
constexpr int64_t kMostLaunchesInBatch = 200;
// The programs take turns, so that a drift of the clock or of the temperature falls on all of them alike.
constexpr int64_t kRounds = 7;
// A launch that fills a batch by itself, and is this many times as slow as the fastest, is not timed again.
constexpr double kHopeless = 4;

bool is_launch(const Instruction& instruction) { return std::holds_alternative<Launch>(instruction.action); }

// If no variant's condition holds, any of them does nothing.
const Instruction& chosen_launch(const Program& program, const SizeValues& sizes) {
  const auto found = std::ranges::find_if(program.step, [&](const Instruction& each) {
    return is_launch(each) && sizes.holds(std::get<Launch>(each.action).condition);
  });
  return found == program.step.end() ? program.step.back() : *found;
}

double middle_of(std::vector<double> times) {
  const auto middle = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, middle);
  return *middle;
}

}  // namespace

// One program's launch, many times over. On a GPU it is a CUDA graph, as a step would be.
class Workbench::Batch {
 public:
  Batch(const Program& program, int64_t launches, Backend& backend, const ProgramMemory& memory, DeviceSizes& sizes)
      : copies_(program.step.begin(), std::ranges::find_if(program.step, is_launch)),
        launches_(launches, chosen_launch(program, sizes.values())),
        reset_(copies_, backend, memory, sizes),
        launch_(launches_, backend, memory, sizes) {
    // The second run is the one that records.
    for (int run = 0; launches > 1 && run < 2; ++run) launch_.run();
  }

  int64_t size() const { return std::ssize(launches_); }
  // Restores the outputs that the kernel updates in place.
  void reset() { reset_.run(); }
  void launch() { launch_.run(); }

 private:
  std::vector<Instruction> copies_, launches_;
  Executor reset_, launch_;
};

Workbench::Workbench(std::vector<Program> programs, const Device& device)
    : programs_(std::move(programs)), is_gpu_(device.kind == DeviceKind::Cuda), backend_(make_backend(device)) {
  if (programs_.empty()) return;
  Program all{.target = programs_.front().target, .cpu_features = programs_.front().cpu_features};
  for (Program& program : programs_) {
    HEDDLE_ASSERT(!program.kernels.empty() && program.prepare.empty() && program.constants.empty());
    for (Instruction& instruction : program.step) {
      if (is_launch(instruction))
        std::get<Launch>(instruction.action).kernel += static_cast<int32_t>(all.kernels.size());
    }
    std::ranges::move(program.kernels, std::back_inserter(all.kernels));
  }
  backend_->load_kernels(all);
}

void Workbench::set_inputs(size_t program, std::span<const Tensor> inputs,
                           const std::map<std::string, int64_t>& sizes) {
  backend_->synchronize();
  sizes_.clear();
  size_values_ = sizes;
  poison_ = {};
  memory_.emplace(programs_[program], *backend_, nullptr);
  for (int32_t i = 0; i < std::ssize(inputs); ++i) memory_->set_input(i, inputs[i]);

  int64_t bytes = 0;
  for (const Port& output : programs_[program].outputs) bytes = std::max(bytes, output.type.bytes());
  std::optional<DeviceBuffer> buffer = backend_->allocate(bytes);
  if (!buffer) fail_run("out of memory: checking a kernel takes {} more", format_size(static_cast<double>(bytes)));
  poison_ = std::move(*buffer);
  backend_->upload(poison_.address, std::vector(bytes, std::byte{0xFF}));
}

DeviceSizes& Workbench::sizes_for(size_t program) {
  Sizes& sizes = sizes_.try_emplace(program, programs_[program], *backend_).first->second;
  for (size_t i = 0; const NamedSize& size : programs_[program].sizes)
    sizes.values.set(i++, size_values_.contains(size.name) ? size_values_.at(size.name) : size.usual);
  sizes.values.update();
  return sizes.on_device;
}

DeviceAddress Workbench::output_address(size_t index) const {
  return memory_->address_of({Storage::Output, static_cast<int32_t>(index)});
}

std::vector<Tensor> Workbench::run(size_t program) {
  const std::vector<Port>& ports = programs_[program].outputs;
  for (size_t i = 0; i < ports.size(); ++i) backend_->copy(output_address(i), poison_.address, ports[i].type.bytes());
  DeviceSizes& sizes = sizes_for(program);
  Executor(programs_[program].step, *backend_, *memory_, sizes).run();
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    TensorType type;
    sizes.values().find_type(ports[i], type);
    Tensor& output = outputs.emplace_back(type);
    backend_->download({output.mutable_data(), output.bytes().span.size()}, output_address(i));
  }
  return outputs;
}

std::vector<double> Workbench::time_round(std::span<const std::unique_ptr<Batch>> batches) {
  backend_->reserve_marks(2 * batches.size());
  // The host gets ahead of the GPU during this, so that no batch's time includes a wait for its own launch.
  if (is_gpu_) batches.front()->launch();
  for (size_t i = 0; i < batches.size(); ++i) {
    batches[i]->reset();
    backend_->mark(2 * i);
    batches[i]->launch();
    backend_->mark(2 * i + 1);
  }
  backend_->synchronize();
  std::vector<double> times;
  for (size_t i = 0; i < batches.size(); ++i) {
    times.push_back(backend_->milliseconds_between(2 * i, 2 * i + 1) / static_cast<double>(batches[i]->size()));
  }
  return times;
}

std::vector<double> Workbench::time(std::span<const size_t> programs, std::optional<int64_t> launches) {
  std::vector<std::unique_ptr<Batch>> batches;
  const auto add_batch = [&](size_t program, int64_t size) {
    batches.push_back(std::make_unique<Batch>(programs_[program], size, *backend_, *memory_, sizes_for(program)));
  };
  for (const size_t program : programs) add_batch(program, 1);
  std::vector<double> times = time_round(batches);
  batches.clear();

  const double budget = is_gpu_ ? kGpuBatchMilliseconds : kHostBatchMilliseconds;
  const double cutoff = std::max(budget, kHopeless * std::ranges::min(times));
  const int64_t rounds = launches ? std::clamp(kRounds, ceil_div(*launches, kMostLaunchesInBatch), *launches) : kRounds;
  std::vector<size_t> timed;
  for (size_t i = 0; i < programs.size(); ++i) {
    if (!launches && times[i] > cutoff) continue;
    const auto fitting = static_cast<int64_t>(std::ceil(budget / std::max(times[i], budget / kMostLaunchesInBatch)));
    add_batch(programs[i], launches ? ceil_div(*launches, rounds) : fitting);
    timed.push_back(i);
  }

  std::vector<std::vector<double>> samples(timed.size());
  for (int64_t round = 0; round < rounds; ++round) {
    for (size_t i = 0; const double sample : time_round(batches)) samples[i++].push_back(sample);
  }
  for (size_t i = 0; i < timed.size(); ++i) times[timed[i]] = middle_of(samples[i]);
  return times;
}

}  // namespace heddle
