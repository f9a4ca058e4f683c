#include "codegen/cpu/streams.h"

#include <algorithm>

#include "compiler/builder/idioms.h"
#include "compiler/terms/linear.h"

namespace heddle::cpu {
namespace {

bool is_run(Term offset, int axis) {
  return stride_along(offset, axis) == 1 && !offset.has(TermKind::Read) && !offset.has(TermKind::Local) &&
         !offset.has(TermKind::Checked);
}

}  // namespace

std::vector<Stream> find_streams(const Nest& nest, const Terms& values, const std::vector<Store>& stores, int axis,
                                 int64_t least_bytes) {
  std::vector<Stream> streams;
  for (const Term term : subterms(values)) {
    if (term.kind() == TermKind::Read) streams.push_back({nest.lowering.input(term.id()), term.operand(0)});
  }
  for (const Store& store : stores) streams.push_back({nest.lowering.output(store.output), store.offset});
  std::erase_if(streams, [&](const Stream& stream) {
    return stream.array.bytes() < least_bytes || !is_run(stream.offset, axis);
  });
  // More would only wait for one another.
  constexpr size_t kMostStreams = 8;
  streams.resize(std::min(streams.size(), kMostStreams));
  return streams;
}

Term wants_streaming(const Nest& nest, const std::vector<Store>& stores, Streaming streaming) {
  constexpr int64_t kLeastBytes = 8 << 20;
  // A core gathers only a few lines at once.
  constexpr size_t kMostOutputs = 2;
  if (streaming == Streaming::Never || nest.works_in_place || stores.empty() || stores.size() > kMostOutputs) {
    return ~always();
  }
  Term wants = always();
  for (const Store& store : stores) {
    const loop::Array& array = nest.lowering.output(store.output);
    if (array.dtype == DType::Bool) return ~always();
    if (streaming != Streaming::Always) wants = wants & ge(array.size, kLeastBytes / size_of(array.dtype));
  }
  return wants;
}

const char* streaming_note(Term streams) {
  if (is_certain(streams)) return ", streaming";
  return is_certain(~streams) ? "" : ", streaming if large";
}

Writer::Writer(Nest& nest, const std::vector<Store>& stores, int axis, Dim extent, int lanes, Streaming streaming)
    : nest_(nest), stores_(stores), axis_(axis), lanes_(lanes), streams_(wants_streaming(nest, stores, streaming)) {
  // A line that gets both kinds of store costs more than streaming saves on a shorter run.
  constexpr int64_t kLeastRaggedBytes = 8 << 10;
  const auto can_stream = [&](const Store& store) {
    const int bytes = size_of(nest.lowering.output(store.output).dtype);
    if (store.offset != stores[0].offset || !is_run(store.offset, axis) || lanes * bytes < kCacheLine / 2) {
      return ~always();
    }
    const bool is_ragged =
        known_factor(extent) % lanes != 0 || known_divisor(store.offset - index(axis, extent)) % lanes != 0;
    return ge(extent, is_ragged && streaming != Streaming::Always ? kLeastRaggedBytes / bytes : 0);
  };
  if (is_certain(~streams_)) return;
  for (const Store& store : stores) streams_ = streams_ & can_stream(store);
  streams_ = streams_ & ge(extent, lanes);
}

std::vector<Stream> Writer::streams_to_fetch(const Terms& values) const {
  std::vector<Stream> streams =
      find_streams(nest_, values, is_certain(streams_) ? std::vector<Store>() : stores_, axis_);
  for (Stream& stream : streams) {
    const auto is_its = [&](const Store& store) { return nest_.lowering.output(store.output).id == stream.array.id; };
    if (std::ranges::any_of(stores_, is_its)) stream.is_wanted = ~streams_;
  }
  return streams;
}

void Writer::write(const Block& run, const std::function<loop::Point(Term)>& at,
                   const std::function<void(const Vector&)>& before) const {
  const auto write_vector = [&](const Vector& vector, Term streams) {
    before(vector);
    store(at(vector.positions), vector, vector.lanes == lanes_ && !vector.guard ? streams : ~always());
  };
  const auto write_unmoved = [&](Term streams) {
    nest_.vectors(run, lanes_, [&](const Vector& vector) { write_vector(vector, streams); });
  };
  const Term start = is_certain(~streams_) ? 0 : at(run.first())(stores_[0].offset);
  if (known_divisor(start) % lanes_ == 0) return write_unmoved(streams_);
  nest_.builder.when(
      nest_.lowering.value(streams_), [&] { write_moved(run, start, write_vector); },
      [&] { write_unmoved(~always()); });
}

// The run's ends move to the aligned places after them, so only the axis's own ends are ragged.
void Writer::write_moved(const Block& run, Term start, const std::function<void(const Vector&, Term)>& write) const {
  loop::Lowering& lowering = nest_.lowering;
  const Dim places = run.extent - lanes_ + 1;
  const Term head = lowering.index(lowering.value(floor_mod(-start, lanes_)), lanes_);
  const Term end = minimum(run.first() + run.size, places);
  nest_.builder.loop(lowering.value(run.first() + head), lowering.value(end), lanes_, [&](const loop::Expr& first) {
    write(nest_.vector_at(lowering.index(first, places), lanes_), always());
  });
  const Term tail = head + floor_div(run.extent - head, lanes_) * lanes_;
  nest_.elements({2}, [&](Term side) {
    lowering.when(eq(run.number, side * (run.count() - 1)), [&] {
      Vector vector = nest_.vector_at(side * (places - 1), lanes_);
      vector.guard = ge(vector.positions, side * tail) & lt(vector.positions, head + side * run.extent);
      write(vector, ~always());
    });
  });
}

void Writer::store(const loop::Point& point, const Vector& vector, Term streams) const {
  loop::Lowering& lowering = nest_.lowering;
  const auto value_of = [&](const Store& store) {
    return lowering.value_as(lowering.output(store.output).dtype, point(store.value));
  };
  // Both kinds of store then share one copy of the work.
  if (!streams.as_int()) std::ranges::for_each(stores_, value_of);
  const auto around_caches = [&] {
    for (const Store& store : stores_) {
      const loop::Expr value = loop::broadcast(value_of(store), vector.lanes);
      const loop::Expr address = lowering.address(lowering.output(store.output), point(store.offset));
      nest_.builder.run(loop::Intrinsic::WriteStreaming, {address, value});
    }
  };
  nest_.builder.when(lowering.value(streams), around_caches, [&] {
    for (const Store& store : stores_) lowering.store(store, point, vector.guard);
  });
}

void Writer::finish() const {
  nest_.lowering.when(streams_, [&] { nest_.builder.run(loop::Intrinsic::FenceStreaming); });
}

Streaming streaming_for(const Job& job) { return job.forced == "streaming" ? Streaming::Always : Streaming::IfLarge; }

// It refuses every kernel, which therefore gets its usual config, and that config asks `streaming_for`.
ScheduleFamily streaming_family() {
  const auto judge = [](const Job&) { return refuse("streaming only changes how the usual config stores"); };
  return {is_one_of<PointwiseKernel, RowKernel>, {{"streaming", judge}}};
}

}  // namespace heddle::cpu
