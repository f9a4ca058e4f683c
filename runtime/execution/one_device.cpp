// A program on one device.
#include <cmath>
#include <utility>

#include "runtime/execution/executor.h"
#include "runtime/execution/loaded_program.h"
#include "runtime/execution/ports.h"
#include "runtime/execution/status_log.h"
#include "runtime/execution/step_error.h"
#include "runtime/program/inspect.h"
#include "runtime/support/error.h"
#include "runtime/support/stopwatch.h"

namespace heddle {
namespace {

void add_work(Span& span, const Instruction& instruction, const SizeValues& sizes) {
  const auto* launch = std::get_if<Launch>(&instruction.action);
  span.ran = !launch || sizes.holds(launch->condition);
  if (!span.ran) return;
  for (const SliceUse& use : slices_of(instruction)) {
    if (use.slice.storage != Storage::Sizes) span.bytes += sizes.clamped_bytes_of(use.slice);
  }
  span.flops = instruction.flops;
  if (!instruction.work || instruction.usual_work <= 0) return;
  const double share = static_cast<double>(sizes[instruction.work]) / static_cast<double>(instruction.usual_work);
  span.flops = std::llround(static_cast<double>(instruction.flops) * share);
}

class DeviceState final : public LoadedProgram {
 public:
  DeviceState(Program compiled, std::unique_ptr<Backend> backend)
      : LoadedProgram(std::move(compiled)),
        backend_(with_kernels(std::move(backend))),
        memory_(program, *backend_),
        device_sizes_(sizes, *backend_, [this] { memory_.check_fit(sizes); }),
        ports_(sizes, *backend_, memory_),
        step_(program.step, *backend_, memory_, device_sizes_),
        status_(program.checks, *backend_, address_of(Storage::Status)) {
    preferring_checks([&] { Executor(program.prepare, *backend_, memory_, device_sizes_).run_releasing_constants(); });
    status_.wait();
    memory_.finish_preparing();
  }

  void set_input(size_t index, const Tensor& tensor) override { ports_.set_input(index, tensor); }
  void carry(std::span<const Carry> carries) override { ports_.carry(carries); }

  void store_variable(size_t index, const Tensor& tensor) override {
    backend_->upload(address_of(Storage::Variable, index), tensor.bytes().span);
  }

  void read(Storage storage, size_t index, std::span<std::byte> buffer) const override {
    if (storage == Storage::Output) return ports_.read_output(index, buffer);
    backend_->download(buffer, address_of(storage, index));
  }

  void start_step(Marks marks) override {
    status_.begin_step();
    ports_.begin_step();
    if (memory_.take_moves()) step_.rebind_inputs();
    backend_->take_counts();
    instruction_counts_.clear();
    marks_ = marks;
    preferring_checks([&] { run_step(); });
  }

  void finish_steps() override {
    status_.wait();
    tally = step_.tally();
    counts = backend_->take_counts();
    for (const std::optional<MemoryCounts>& each : instruction_counts_) {
      if (counts && each) *counts += *each;
    }
  }

  std::vector<Span> spans() const override {
    if (marks_ == Marks::Ends) return {{.duration_ms = backend_->milliseconds_between(0, 1)}};
    std::vector<Span> all;
    for (size_t i = 0; i < program.step.size(); ++i) {
      Span& span = all.emplace_back(backend_->milliseconds_between(0, i), backend_->milliseconds_between(i, i + 1),
                                    instruction_counts_[i]);
      add_work(span, program.step[i], sizes);
    }
    return all;
  }

 private:
  void run_step() {
    switch (marks_) {
      case Marks::None: step_.run(); break;
      case Marks::Ends:
        backend_->reserve_marks(2);
        backend_->mark(0);
        step_.run();
        backend_->mark(1);
        break;
      case Marks::Instructions: instruction_counts_ = step_.run_with_marks(); break;
    }
  }

  // A subscript that was out of range is the likely cause of a length that is wrong afterwards.
  template <class Work>
  void preferring_checks(Work work) {
    try {
      work();
    } catch (const RunError& error) {
      if (is_about_size(error)) status_.wait();
      throw;
    }
  }

  std::unique_ptr<Backend> with_kernels(std::unique_ptr<Backend> backend) {
    const Stopwatch watch;
    backend->load_kernels(program);
    kernel_load_ms = watch.milliseconds();
    return backend;
  }

  DeviceAddress address_of(Storage storage, size_t index = 0) const {
    return memory_.address_of({storage, static_cast<int32_t>(index)});
  }

  std::unique_ptr<Backend> backend_;
  ProgramMemory memory_;
  DeviceSizes device_sizes_;
  DevicePorts ports_;
  Executor step_;
  StatusLog status_;
  Marks marks_ = Marks::None;                                    // Of the last step.
  std::vector<std::optional<MemoryCounts>> instruction_counts_;  // If those were at each instruction.
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Device& device) {
  return device.kind == DeviceKind::Cpu ? make_cpu_backend(device) : make_cuda_backend(device);
}

std::unique_ptr<LoadedProgram> load_on_device(Program program, std::unique_ptr<Backend> backend) {
  return std::make_unique<DeviceState>(std::move(program), std::move(backend));
}

}  // namespace heddle
