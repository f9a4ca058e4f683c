#include "runtime/cluster/cluster.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <set>
#include <utility>

#include "runtime/cluster/crew.h"
#include "runtime/cluster/gpu_link.h"
#include "runtime/cluster/ranks.h"
#include "runtime/cuda/gpus.h"
#include "runtime/program/parts.h"
#include "runtime/support/text.h"
#include "runtime/tensor/box.h"

namespace heddle {
namespace {

// The CPU does each transfer as it comes to it.
class HostLink final : public Link {
 public:
  HostLink(int32_t device, Fabric& fabric, bool feeds_gpus)
      : device_(device), fabric_(fabric), feeds_gpus_(feeds_gpus) {}

  void start(const Transfer& transfer, DeviceAddress from, DeviceAddress to) override {
    if (is_empty(transfer) || (transfer.is_constant && feeds_gpus_ && !sent_.insert(&transfer).second)) return;
    fabric_.run(transfer, device_, std::bit_cast<const std::byte*>(from), std::bit_cast<std::byte*>(to));
  }
  void await(int32_t /*transfer*/) override {}

 private:
  int32_t device_;
  Fabric& fabric_;
  bool feeds_gpus_;
  std::set<const Transfer*> sent_;  // Constants that a GPU's link has kept.
};

void check_device_count(const Program& program, const Device& device) {
  const int needed = rank_of(program.parts.back().device) + 1;
  if (device.uses_mpi) {
    if (needed > ranks().count)
      fail_run("the graph needs {}, and MPI has started {}", plural(needed, "rank"), ranks().count);
  } else if (device.kind == DeviceKind::Cuda) {
    const auto found = std::ssize(list_gpus(cuda_driver()));
    if (device.ordinal + needed <= found) return;
    fail_run("the graph needs {}{}, and the driver finds {}", plural(needed, "GPU"),
             device.ordinal > 0 ? fmt::format(" from cuda:{} on", device.ordinal) : "", found);
  }
}

Device device_for(const DevicePart& part, Device device) {
  if (part.device == kHostDevice) return {.kind = DeviceKind::Cpu, .threads = device.threads};
  const bool shares_out = device.uses_mpi && device.kind == DeviceKind::Cuda;
  // A launcher may show each rank only its own GPU.
  device.ordinal += shares_out ? ranks().local % static_cast<int>(list_gpus(cuda_driver()).size()) : part.device;
  return device;
}

// Where a piece lies in a whole of this live shape.
Box box_of(const DevicePart& part, Storage storage, size_t index, const Shape& whole) {
  Box box{pieces_of(part, storage)[index].start, type_of(part.program, storage, index).shape};
  const Port* port = port_of(part.program, storage, index);
  for (size_t axis = 0; port && axis < whole.size(); ++axis) {
    if (!port->is_fixed(axis)) box.shape[axis] = whole[axis];
  }
  return box;
}

// A piece in terms that no step changes: its length is -1 along each axis that it has all of.
Box cut_of(const Program& program, const DevicePart& part, Storage storage, size_t index) {
  const Shape& whole = type_of(program, storage, pieces_of(part, storage)[index].whole).shape;
  Box box = box_of(part, storage, index, whole);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (box.shape[axis] == whole[axis]) box.shape[axis] = -1;
  }
  return box;
}

// The part's piece of the whole program's output that is cut as this input of the part is, if it has one.
std::optional<size_t> source_of_piece(const Program& program, const DevicePart& part, size_t input, size_t output) {
  const Box wanted = cut_of(program, part, Storage::Input, input);
  for (size_t i = 0; i < part.outputs.size(); ++i) {
    if (part.outputs[i].whole == output && cut_of(program, part, Storage::Output, i) == wanted) return i;
  }
  return std::nullopt;
}

class Cluster final : public LoadedProgram {
 public:
  Cluster(Program whole, const Device& device) : LoadedProgram(std::move(whole)), device_(device) {
    check_device_count(program, device);
    for (const DevicePart& part : program.parts) {
      if (!device.uses_mpi || rank_of(part.device) == ranks().own) members_.push_back({&part});
    }
    crew_.emplace(members_.size());
    run([&](Member& member) {
      const Device own = device_for(*member.part, device);
      std::unique_ptr<Backend> backend = make_backend(own);
      member.backend = backend.get();
      member.state = load_on_device(member.part->program, std::move(backend));
    });
    for (const Member& member : members_) kernel_load_ms = std::max(kernel_load_ms, member.state->kernel_load_ms);
    connect();
  }
  ~Cluster() override { abandon_links(); }

  void set_input(size_t index, const Tensor& tensor) override {
    scatter(Storage::Input, index, tensor, &LoadedProgram::set_input);
  }
  void store_variable(size_t index, const Tensor& tensor) override {
    scatter(Storage::Variable, index, tensor, &LoadedProgram::store_variable);
  }

  // A value that the devices hold in other pieces than they need goes through the host.
  void carry(std::span<const Carry> carries) override {
    if (!std::ranges::equal(carries, carries_)) plan_carries(carries);
    std::vector<Tensor> values;
    for (const Carry each : carries_by_host_) {
      Tensor& value = values.emplace_back(live_type(Storage::Output, each.output));
      read(Storage::Output, each.output, {value.mutable_data(), value.bytes().span.size()});
    }
    for (const Member& member : members_) member.state->carry(member.carries);
    for (size_t i = 0; i < values.size(); ++i) set_input(carries_by_host_[i].input, values[i]);
  }

  void start_step(Marks marks) override {
    if (is_abandoned_) connect();
    if (std::exchange(parts_version_, sizes.version()) != sizes.version()) {
      for (const Member& member : members_) member.state->sizes.take(sizes);
    }
    run([&](Member& member) { member.state->start_step(marks); });
  }

  void finish_steps() override {
    run([](Member& member) { member.state->finish_steps(); });
    counts.reset();
    tally = {};
    for (const Member& member : members_) {
      tally.launches += member.state->tally.launches;
      tally.replayed_steps = std::max(tally.replayed_steps, member.state->tally.replayed_steps);
      if (member.state->counts) (counts ? *counts : counts.emplace()) += *member.state->counts;
    }
  }

  std::vector<Span> spans() const override {
    std::vector<Span> all;
    for (const Member& member : members_) std::ranges::copy(member.state->spans(), std::back_inserter(all));
    return all;
  }

  // Each piece comes from the first device that has it.
  void read(Storage storage, size_t index, std::span<std::byte> buffer) const override {
    // No rank takes a step for done that has failed on another.
    if (device_.uses_mpi) wait_for_ranks();
    const TensorType type = live_type(storage, index);
    if (!buffer.empty()) buffer.back() = {};  // No piece has the bits that pad a packed tensor.
    std::set<Shape> starts;
    for (const DevicePart& part : program.parts) {
      const auto member = std::ranges::find(members_, &part, &Member::part);
      for (size_t i = 0; i < pieces_of(part, storage).size(); ++i) {
        const auto& [whole, start] = pieces_of(part, storage)[i];
        if (whole != index || !starts.insert(start).second) continue;
        Tensor piece({type.dtype, box_of(part, storage, i, type.shape).shape});
        const std::span bytes(piece.mutable_data(), piece.type().bytes());
        if (member != members_.end()) member->state->read(storage, i, bytes);
        if (device_.uses_mpi) broadcast(bytes, rank_of(part.device));
        paste(piece, start, buffer.data(), type.shape);
      }
    }
  }

 private:
  struct Member {
    const DevicePart* part;
    std::unique_ptr<LoadedProgram> state;
    Backend* backend = nullptr;
    std::vector<Carry> carries;  // Between its own ports.
    std::unique_ptr<Link> link;
    GpuLink* gpu_link = nullptr;
    std::exception_ptr failure;
    bool was_abandoned = false;
  };

  TensorType live_type(Storage storage, size_t index) const {
    TensorType type = type_of(program, storage, index);
    if (const Port* port = port_of(program, storage, index)) sizes.find_type(*port, type);
    return type;
  }

  // It looks at every part, so that all ranks decide alike.
  bool stays_on_devices(Carry carry) const {
    for (const DevicePart& part : program.parts) {
      for (size_t i = 0; i < part.inputs.size(); ++i) {
        if (part.inputs[i].whole == carry.input && !source_of_piece(program, part, i, carry.output)) return false;
      }
    }
    return true;
  }

  void plan_carries(std::span<const Carry> carries) {
    carries_.assign(carries.begin(), carries.end());
    carries_by_host_.clear();
    for (Member& member : members_) member.carries.clear();
    for (const Carry carry : carries) {
      if (!stays_on_devices(carry)) {
        carries_by_host_.push_back(carry);
        continue;
      }
      for (Member& member : members_) {
        for (size_t i = 0; i < member.part->inputs.size(); ++i) {
          if (member.part->inputs[i].whole == carry.input)
            member.carries.push_back({*source_of_piece(program, *member.part, i, carry.output), i});
        }
      }
    }
  }

  void scatter(Storage storage, size_t index, const Tensor& tensor,
               void (LoadedProgram::*store)(size_t, const Tensor&)) {
    for (Member& member : members_) {
      for (size_t i = 0; i < pieces_of(*member.part, storage).size(); ++i) {
        if (pieces_of(*member.part, storage)[i].whole != index) continue;
        (*member.state.*store)(i, crop(tensor, box_of(*member.part, storage, i, tensor.shape())));
      }
    }
  }

  // On all devices at once. If one fails, those that wait for it give up, and the first real failure is thrown.
  void run(const std::function<void(Member&)>& job) {
    crew_->run([&](size_t i) { attempt(members_[i], job); });
    const auto cause = std::ranges::min_element(
        members_, {}, [](const Member& member) { return std::pair(!member.failure, member.was_abandoned); });
    if (cause != members_.end() && cause->failure) std::rethrow_exception(cause->failure);
  }

  void attempt(Member& member, const std::function<void(Member&)>& job) {
    member.failure = nullptr;
    try {
      return job(member);
    } catch (RunError& error) {
      member.was_abandoned = dynamic_cast<Abandoned*>(&error) != nullptr;
      error.notes.push_back({.message = "on " + device_name(member.part->device)});
      member.failure = std::current_exception();
    } catch (...) {
      member.was_abandoned = false;
      member.failure = std::current_exception();
    }
    if (is_abandoned_.exchange(true)) return;
    fabric_->abandon();
    abandon_links();
  }

  void abandon_links() {
    for (const Member& member : members_) {
      if (member.gpu_link) member.gpu_link->abandon();
    }
  }

  // Emulators in different processes share nothing, so MPI carries their transfers.
  const nccl::Library* nccl_for(std::span<const std::vector<int32_t>> groups) const {
    const auto has_host = [](const std::vector<int32_t>& group) { return group[0] == kHostDevice; };
    if (device_.kind == DeviceKind::Cpu || std::ranges::all_of(groups, has_host)) return nullptr;
    if (device_.kind == DeviceKind::Cuda) return &nccl::installed();
    return device_.uses_mpi ? nullptr : &nccl::emulated();
  }

  // Also after a failure, which leaves the links at different points of the step.
  void connect() {
    for (Member& member : members_)
      member = {member.part, std::move(member.state), member.backend, std::move(member.carries)};
    const std::vector<std::vector<int32_t>> groups = groups_of(program);
    const nccl::Library* nccl = nccl_for(groups);
    fabric_ = device_.uses_mpi ? make_rank_fabric(groups) : make_thread_fabric();
    for (Member& member : members_) {
      if (const CudaQueue* queue = member.backend->cuda_queue()) {
        member.link.reset(member.gpu_link = new GpuLink(*queue, *member.part, *fabric_, nccl));
      } else {
        member.link = std::make_unique<HostLink>(member.part->device, *fabric_, device_.kind != DeviceKind::Cpu);
      }
      member.backend->link = member.link.get();
    }
    try {
      for (const std::vector<int32_t>& group : groups) {
        if (nccl && group[0] != kHostDevice) join(*nccl, group);
      }
    } catch (...) {
      abandon_links();
      throw;
    }
    is_abandoned_ = false;
  }

  void join(const nccl::Library& nccl, const std::vector<int32_t>& group) {
    nccl::UniqueId id{};
    const bool is_first = !device_.uses_mpi || ranks().own == group[0];
    if (const auto result = is_first ? nccl.get_unique_id(&id) : nccl::Result::Success;
        result != nccl::Result::Success) {
      fail_run("NCCL can't start: {}", nccl.get_error_string(result));
    }
    if (device_.uses_mpi) broadcast(std::as_writable_bytes(std::span(&id, 1)), group[0]);
    run([&](Member& member) {
      if (std::ranges::count(group, member.part->device) > 0) member.gpu_link->join(group, id);
    });
  }

  Device device_;
  std::unique_ptr<Fabric> fabric_;
  std::vector<Member> members_;            // The parts that this process runs.
  std::atomic<bool> is_abandoned_ = true;  // Until they are connected.
  uint64_t parts_version_ = 0;             // Of the sizes that the parts were given.
  // The carries that were planned last, and those of them that go through the host.
  std::vector<Carry> carries_, carries_by_host_;
  std::optional<Crew> crew_;
};

}  // namespace

std::unique_ptr<LoadedProgram> load_on_cluster(Program program, const Device& device) {
  return std::make_unique<Cluster>(std::move(program), device);
}

}  // namespace heddle
