#include "runtime/cluster/gpu_link.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "runtime/program/parts.h"

namespace heddle {
namespace {

using nccl::DataType;

// Unsigned sums wrap, and have the bits of signed ones.
DataType summed_type(DType dtype) {
  const bool is_wide = size_of(dtype) == sizeof(uint64_t);
  return is_float(dtype) ? (is_wide ? DataType::F64 : DataType::F32) : is_wide ? DataType::U64 : DataType::U32;
}

void* pointer(DeviceAddress address) { return std::bit_cast<void*>(address); }

int position_in(const std::vector<int32_t>& group, int32_t device) {
  return static_cast<int>(std::ranges::find(group, device) - group.begin());
}

}  // namespace

GpuLink::GpuLink(const CudaQueue& queue, const DevicePart& part, Fabric& fabric, const nccl::Library* nccl)
    : context_(queue.context),
      kernels_(queue.stream),
      device_(part.device),
      fabric_(fabric),
      nccl_(nccl),
      stream_(context_.make_stream()),
      ready_(context_.make_event(CU_EVENT_DISABLE_TIMING)) {
  for (const Transfer* transfer : transfers_of(part.program)) {
    Slot& slot = slots_.emplace_back(context_.make_event(CU_EVENT_DISABLE_TIMING));
    if (uses_nccl(*transfer)) continue;
    slot.sent = context_.allocate_pinned(transfer->from.bytes);
    slot.received = context_.allocate_pinned(transfer->to.bytes);
  }
}

// Nothing is in flight, unless a step has failed. The stream is then sure to drain only once the aborts are done.
GpuLink::~GpuLink() {
  constexpr auto kPatience = std::chrono::seconds(10);
  abandon();
  if (aborts_.wait(kPatience)) context_.call(&Driver::stream_synchronize, stream_.get());
}

void GpuLink::require(nccl::Result result) const {
  if (result == nccl::Result::Success) return;
  if (is_abandoned_ || result == nccl::Result::RemoteError) throw Abandoned();
  fail_run("NCCL failed: {}: {}", nccl_->get_error_string(result), nccl_->get_last_error(nullptr));
}

void GpuLink::join(const std::vector<int32_t>& group, const nccl::UniqueId& id) {
  // NCCL takes the device from the thread's context, which any call sets.
  context_.require("waiting for the GPU", &Driver::stream_synchronize, stream_.get());
  nccl::Communicator* communicator = nullptr;
  require(nccl_->comm_init_rank(&communicator, static_cast<int>(group.size()), id, position_in(group, device_)));
  const std::scoped_lock lock(in_nccl_);
  communicators_[group] = communicator;
}

void GpuLink::abandon() {
  // A call that is only queueing ends soon. One that waits for a peer ends only by the abort.
  constexpr auto kPatience = std::chrono::milliseconds(100);
  if (is_abandoned_.exchange(true)) return;
  const std::unique_lock lock(in_nccl_, kPatience);
  for (const auto& [group, communicator] : communicators_) aborts_.start(*nccl_, communicator);
}

void GpuLink::start(const Transfer& transfer, DeviceAddress from, DeviceAddress to) {
  Slot& slot = slots_[std::exchange(next_, (next_ + 1) % slots_.size())];
  context_.require("recording an event", &Driver::event_record, ready_.get(), kernels_);
  context_.require("waiting for an event", &Driver::stream_wait_event, stream_.get(), ready_.get(), 0);
  if (!is_empty(transfer))
    uses_nccl(transfer) ? run_on_nccl(transfer, from, to) : run_on_fabric(transfer, from, to, slot);
  context_.require("recording an event", &Driver::event_record, slot.done.get(), stream_.get());
}

void GpuLink::await(int32_t transfer) {
  context_.require("waiting for an event", &Driver::stream_wait_event, kernels_, slots_[transfer].done.get(), 0);
}

void GpuLink::run_on_nccl(const Transfer& transfer, DeviceAddress from, DeviceAddress to) {
  using enum Transfer::Kind;
  const std::scoped_lock lock(in_nccl_);
  if (is_abandoned_) throw Abandoned();
  nccl::Communicator* group = communicators_.at(transfer.devices);
  const int own = position_in(transfer.devices, device_), count = static_cast<int>(transfer.devices.size());
  const auto call = [&](auto function, auto... arguments) { require(function(arguments..., group, stream_.get())); };
  const size_t block = transfer.to.bytes / count;
  switch (transfer.kind) {
    case Send: return call(nccl_->send, pointer(from), transfer.from.bytes, DataType::U8, 1 - own);
    case Receive: return call(nccl_->receive, pointer(to), transfer.to.bytes, DataType::U8, 1 - own);
    case AllGather: return call(nccl_->all_gather, pointer(from), pointer(to), block, DataType::U8);
    case AllReduce:
    case ReduceScatter:
      return call(transfer.kind == AllReduce ? nccl_->all_reduce : nccl_->reduce_scatter, pointer(from), pointer(to),
                  transfer.to.bytes / size_of(transfer.dtype), summed_type(transfer.dtype), nccl::Reduction::Sum);
    case AllToAll:
      context_.require("the copy", &Driver::memcpy_dtod_async, to + own * block, from + own * block, block,
                       stream_.get());
      require(nccl_->group_start());
      for (int peer = 0; peer < count; ++peer) {
        if (peer == own) continue;
        call(nccl_->send, pointer(from + peer * block), block, DataType::U8, peer);
        call(nccl_->receive, pointer(to + peer * block), block, DataType::U8, peer);
      }
      return require(nccl_->group_end());
  }
}

// Each transfer has pinned memory of its own, so that the host needn't wait for the GPU before it takes the next.
void GpuLink::run_on_fabric(const Transfer& transfer, DeviceAddress from, DeviceAddress to, Slot& slot) {
  if (slot.sent) {
    context_.require("copying from the GPU", &Driver::memcpy_dtoh_async, slot.sent.get(), from, transfer.from.bytes,
                     stream_.get());
    context_.require("waiting for the GPU", &Driver::stream_synchronize, stream_.get());
  }
  if (!transfer.is_constant || !slot.is_filled) {
    context_.require("waiting for the GPU", &Driver::event_synchronize, slot.done.get());
    fabric_.run(transfer, device_, static_cast<const std::byte*>(slot.sent.get()),
                static_cast<std::byte*>(slot.received.get()));
    slot.is_filled = true;
  }
  if (!slot.received) return;
  context_.require("copying to the GPU", &Driver::memcpy_htod_async, to, slot.received.get(), transfer.to.bytes,
                   stream_.get());
}

}  // namespace heddle
