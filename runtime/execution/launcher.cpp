#include "runtime/execution/launcher.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/program/inspect.h"
#include "runtime/program/tensor_map.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/error.h"

namespace heddle {
namespace {

bool is_empty(const LaunchSize& size) { return std::ranges::count(size.grid, 0) > 0; }

int64_t words_in(const Argument& argument) { return ceil_div(std::ssize(argument.bytes), sizeof(uint64_t)); }

Parameters lay_out(const std::vector<Argument>& arguments) {
  int64_t words = 0;
  for (const Argument& argument : arguments) words += words_in(argument);
  Parameters parameters{.words = std::vector<uint64_t>(words)};
  uint64_t* next = parameters.words.data();
  for (const Argument& argument : arguments) {
    std::memcpy(next, argument.bytes.data(), argument.bytes.size());
    parameters.starts.push_back(next);
    next += words_in(argument);
  }
  parameters.starts.push_back(nullptr);  // By this the emulator sees that a kernel has more parameters.
  return parameters;
}

Permission permission_for(const Slice& slice, const Instruction& instruction) {
  bool is_read = false, is_written = false;
  for_each_address(std::get<Launch>(instruction.action), [&](const Argument::Address& each) {
    if (overlap(each.slice, slice)) (each.written ? is_written : is_read) = true;
  });
  const bool is_fresh = std::ranges::any_of(instruction.fresh, [&](const Slice& each) { return overlap(each, slice); });
  return !is_written ? Permission::Read : is_fresh && !is_read ? Permission::Fill : Permission::Update;
}

// Where a check fails, the kernel reads on at subscript 0, even if that axis is empty.
int64_t bytes_to_show_if_empty(const Launch& launch) {
  constexpr int64_t kWidestElement = 8;
  bool has_checks = false;
  for_each_address(launch, [&](const Argument::Address& each) { has_checks |= each.slice.storage == Storage::Status; });
  return has_checks ? INT64_MAX : kWidestElement;
}

}  // namespace

Launcher::Launcher(const Instruction& instruction, Backend& backend, const ProgramMemory& memory, DeviceSizes& sizes)
    : instruction_(instruction),
      launch_(std::get<Launch>(instruction.action)),
      backend_(backend),
      memory_(memory),
      sizes_(sizes) {
  if (is_empty(launch_.size)) return;
  backend_.admit(launch_);
  parameters_ = lay_out(launch_.arguments);
  for (const Argument& argument : launch_.arguments) has_numbers_ |= !argument.numbers.empty();
  for (const Launch::Table& table : launch_.tables) {
    std::optional<DeviceBuffer> buffer = backend_.allocate(table.place.bytes);
    if (!buffer) fail_run("out of memory: the program leaves no room for a list of addresses");
    tables_.push_back(std::move(*buffer));
  }
  bind();
}

void Launcher::bind() {
  if (is_empty(launch_.size)) return;
  maps_.clear();
  version_ = 0;
  for (size_t i = 0; i < launch_.arguments.size(); ++i) write_addresses(launch_.arguments[i], parameters_.starts[i]);
  for (size_t i = 0; const auto& [place, contents] : launch_.tables) {
    std::string bytes = contents.bytes;
    write_addresses(contents, bytes.data());
    backend_.upload(tables_[i++].address, std::as_bytes(std::span(bytes)));
  }
}

void Launcher::write_addresses(const Argument& argument, void* bytes) {
  for (const Argument::Address& each : argument.addresses) {
    const DeviceAddress address = address_of(each.slice);
    std::byte* place = static_cast<std::byte*>(bytes) + each.position;
    if (!each.map) {
      std::memcpy(place, &address, sizeof address);
    } else if (each.live_map.extents.empty()) {
      backend_.encode(*each.map, address, place);
    } else {
      maps_.push_back({&each, address, place, *each.map});
    }
  }
}

// On the emulator each slice has an address of its own, so a kernel can't stray from one into its neighbour.
DeviceAddress Launcher::address_of(const Slice& slice) const {
  const auto table = std::ranges::find(launch_.tables, slice, &Launch::Table::place);
  const DeviceAddress address = table != launch_.tables.end()     ? tables_[table - launch_.tables.begin()].address
                                : slice.storage == Storage::Sizes ? sizes_.block() + slice.offset
                                                                  : memory_.address_of(slice);
  if (backend_.emulator() == nullptr || address == 0) return address;
  return sizes_.view(address, slice, permission_for(slice, instruction_), bytes_to_show_if_empty(launch_));
}

bool Launcher::run() {
  follow_sizes();
  if (is_wanted_) backend_.launch(launch_, parameters_);
  return is_wanted_;
}

void Launcher::follow_sizes() {
  if (version_ == sizes_.values().version()) return;
  version_ = 0;
  resize();
  version_ = sizes_.values().version();
}

// A variant's formulas may give anything where its condition doesn't hold, so that comes first.
void Launcher::resize() {
  const SizeValues& sizes = sizes_.values();
  is_wanted_ = !is_empty(launch_.size) && sizes.holds(launch_.condition);
  if (!is_wanted_) return;
  LaunchSize& size = parameters_.size;
  for (size_t axis = 0; axis < size.grid.size(); ++axis) {
    size.grid[axis] = sizes.within(launch_.live.grid[axis], launch_.size.grid[axis]);
    size.block[axis] = sizes.within(launch_.live.block[axis], launch_.size.block[axis]);
  }
  size.shared_bytes = sizes.within(launch_.live.shared_bytes, launch_.size.shared_bytes);
  is_wanted_ = !is_empty(size);
  if (!is_wanted_) return;
  for (size_t i = 0; has_numbers_ && i < launch_.arguments.size(); ++i)
    write_numbers(launch_.arguments[i], parameters_.starts[i]);
  for (RangedMap& map : maps_) encode(map);
}

void Launcher::write_numbers(const Argument& argument, void* bytes) const {
  for (const auto& [position, dtype, live] : argument.numbers) {
    const Scalar value = Scalar::from_int(sizes_.values()[live]), passed = value.to(dtype);
    if (is_integer(dtype) && passed.bits() != value.bits())
      fail_run("{} does not fit in {}{}", value.as_int(), name_of(dtype), sizes_.values().where_clause(live));
    passed.store(static_cast<std::byte*>(bytes) + position);
  }
}

void Launcher::encode(RangedMap& map) const {
  const LiveMap& formulas = map.address->live_map;
  const auto follow = [&](Live live, int64_t& value) {
    const int64_t next = sizes_.values().value_or(live, value);
    if (std::exchange(value, next) != next) map.is_encoded = false;
  };
  follow(formulas.offset, map.live.offset);
  for (size_t i = 0; i < map.live.axes.size(); ++i) {
    follow(formulas.extents[i], map.live.axes[i].extent);
    follow(formulas.strides[i], map.live.axes[i].stride);
  }
  if (map.is_encoded) return;
  if (std::ranges::count(map.live.axes, 0, &TensorMap::Axis::extent) > 0) {
    std::memset(map.place, 0, TensorMap::kBytes);
    std::memcpy(map.place, &map.buffer, sizeof map.buffer);
  } else {
    if (const Flaw flaw = find_flaw(map.live, map.address->slice.bytes)) fail_run("{}", *flaw);
    backend_.encode(map.live, map.buffer, map.place);
  }
  map.is_encoded = true;
}

void Launcher::add_needs(StepNeeds& needs) {
  follow_sizes();
  needs.exact.push_back(is_wanted_ ? 1 : 0);
  if (!is_wanted_) return;
  const auto add_exact = [&](Live live) {
    if (live) needs.exact.push_back(sizes_.values()[live]);
  };
  // The blocks of a cooperative launch wait for each other, so none may stand idle.
  const bool has_room = launch_.takes_larger_grid && !launch_.is_cooperative;
  for (size_t axis = 0; axis < launch_.live.grid.size(); ++axis) {
    if (launch_.live.grid[axis] && has_room) {
      needs.amounts.push_back({&parameters_.size.grid[axis], launch_.size.grid[axis], launch_.cluster[axis]});
    } else {
      add_exact(launch_.live.grid[axis]);
    }
    add_exact(launch_.live.block[axis]);
  }
  add_exact(launch_.live.shared_bytes);
  for (const Argument& argument : launch_.arguments) {
    for (const Argument::Number& number : argument.numbers) add_exact(number.value);
  }
  for (const RangedMap& map : maps_) {
    const LiveMap& formulas = map.address->live_map;
    std::ranges::for_each(formulas.extents, add_exact);
    std::ranges::for_each(formulas.strides, add_exact);
    add_exact(formulas.offset);
  }
}

}  // namespace heddle
