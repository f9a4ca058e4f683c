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
#include "runtime/support/text.h"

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

class DeviceState final : public LoadedProgram, DeviceAccess {
 public:
  DeviceState(Program compiled, std::unique_ptr<Backend> backend, std::shared_ptr<SharedWeights> shared)
      : LoadedProgram(std::move(compiled)),
        backend_(with_kernels(std::move(backend))),
        shared_(std::move(shared)),
        memory_(program, *backend_, shared_.get()),
        device_sizes_(sizes, *backend_, [this] { memory_.check_fit(sizes); }),
        ports_(sizes, *backend_, memory_),
        callers_(sizes, *backend_, memory_, ports_),
        step_(program.step, *backend_, memory_, device_sizes_),
        status_(program.checks, *backend_, address_of(Storage::Status)) {
    if (!shared_ || !shared_->is_ready)
      preferring_checks(
          [&] { Executor(program.prepare, *backend_, memory_, device_sizes_).run_releasing_constants(); });
    status_.wait();
    memory_.finish_preparing(shared_.get());
  }

  // Steps may still be queued, and using the memory that is about to go.
  ~DeviceState() override {
    try {
      if (!backend_->link) backend_->synchronize();
    } catch (const RunError&) {  // NOLINT(bugprone-empty-catch): the queue has stopped.
    }
  }

  void set_input(size_t index, const Tensor& tensor) override {
    ports_.set_input(index, tensor);
    callers_.forget_input(index);
  }

  void carry(std::span<const Carry> carries) override {
    ports_.carry(carries);
    for (const Carry each : carries) callers_.forget_input(each.input);
  }

  DeviceAccess* device_access() override { return this; }
  Backend& backend() override { return *backend_; }
  CallerMemory& caller_memory() override { return callers_; }

  DeviceBuffer copy_of_output(size_t index) override {
    callers_.check_readable(index);
    std::optional<DeviceBuffer> buffer = backend_->allocate_result(ports_.output_type(index).bytes());
    if (!buffer)
      fail_run("out of memory: there is no room for a copy of the output {}", quote(program.outputs[index].name));
    ports_.copy_out(index, buffer->address);
    return std::move(*buffer);
  }

  void store_variable(size_t index, const Tensor& tensor) override {
    backend_->upload(address_of(Storage::Variable, index), tensor.bytes().span);
  }

  void read(Storage storage, size_t index, std::span<std::byte> buffer) const override {
    if (storage != Storage::Output) return backend_->download(buffer, address_of(storage, index));
    callers_.check_readable(index);
    ports_.read_output(index, buffer);
  }

  void start_step(Marks marks) override {
    status_.begin_step();
    marks_ = marks;
    preferring_checks([&] {
      callers_.begin_step(carried);
      ports_.begin_step();
      if (memory_.take_moves()) step_.rebind_ports();
      backend_->take_counts();
      instruction_counts_.clear();
      run_step();
      callers_.end_step();
    });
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
      if (is_about_size(error)) {
        status_.wait();
      } else if (!backend_->link) {
        settle();
      }
      throw;
    }
  }

  // After a failure, nothing may go on using the caller's memory, and no failed check may be left for a later step to
  // report. That of an earlier step came first, so it is reported now.
  void settle() {
    try {
      status_.wait();
    } catch (const StepError& error) {
      if (error.later_steps > 0) throw;
    } catch (const RunError&) {  // NOLINT(bugprone-empty-catch): the queue has stopped.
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
  std::shared_ptr<SharedWeights> shared_;
  ProgramMemory memory_;
  DeviceSizes device_sizes_;
  DevicePorts ports_;
  CallerMemory callers_;
  Executor step_;
  StatusLog status_;
  Marks marks_ = Marks::None;                                    // Of the last step.
  std::vector<std::optional<MemoryCounts>> instruction_counts_;  // If those were at each instruction.
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Device& device) {
  return device.kind == DeviceKind::Cpu ? make_cpu_backend(device) : make_cuda_backend(device);
}

std::unique_ptr<LoadedProgram> load_on_device(Program program, std::unique_ptr<Backend> backend,
                                              const std::shared_ptr<SharedWeights>& shared) {
  const auto filling = shared ? std::unique_lock(shared->mutex) : std::unique_lock<std::mutex>();
  return std::make_unique<DeviceState>(std::move(program), std::move(backend), shared);
}

}  // namespace heddle
