#include "passes/placement/devices.h"

#include <algorithm>
#include <utility>

#include "compiler/builder/idioms.h"
#include "compiler/ops/builtin/statements.h"
#include "passes/placement/pieces.h"
#include "passes/placement/routes.h"

namespace heddle::placement {
namespace {

// Not every library sums narrow integers. Wider ones wrap to the same.
DType summable(DType dtype) { return size_of(dtype) < size_of(DType::I32) ? DType::I32 : dtype; }

// Whether blocks of this shape, one after another, are the bytes of the tensor that they tile along an axis.
bool is_stacked(const Dims& whole, const Dims& block, int64_t count, int axis) {
  return element_count(part(whole, 0, axis)) == 1 && whole == with(block, axis, block[axis] * count);
}

// Cuts a value along an axis into blocks, padded to their shape, and puts them one after another.
Value* stack_blocks(Builder& builder, Value* value, const Dims& block, int64_t count, int axis, DType dtype) {
  if (dtype == value->dtype() && is_stacked(value->shape(), block, count, axis)) return value;
  return builder.map({dtype, joined({count}, block)}, [&](const Terms& i) {
    return read_or_zero(value, with(from(i, 1), axis, i[0] * block[axis] + i[axis + 1]));
  });
}

Value* unstack_blocks(Builder& builder, const Value* blocks, const Dims& shape, int axis) {
  const Dim length = blocks->shape()[axis + 1];
  return builder.map({blocks->dtype(), shape}, [&](const Terms& i) {
    return read(blocks, joined({floor_div(i[axis], length)}, with(i, axis, floor_mod(i[axis], length))));
  });
}

// The pieces tile a box, in row-major order.
Value* assemble(Builder& builder, std::vector<Piece> pieces) {
  for (int axis = pieces[0].value->rank(); axis-- > 0;) {
    std::vector<Piece> rows;
    for (size_t next = 0; next < pieces.size();) {
      const Shape start = pieces[next].start;
      Values row;
      while (next < pieces.size() && std::equal(start.begin(), start.begin() + axis, pieces[next].start.begin())) {
        row.push_back(pieces[next++].value);
      }
      rows.push_back({builtin::concatenated(builder, row, axis), start});
    }
    pieces = std::move(rows);
  }
  return pieces[0].value;
}

ValueBox relative_to(ValueBox box, const ValueBox& outer) {
  for (size_t axis = 0; axis < box.start.size(); ++axis) box.start[axis] -= outer.start[axis];
  return box;
}

}  // namespace

// One device's view of a change along one axis of a mesh.
struct Devices::Line {
  std::vector<int32_t> devices;
  int32_t device;
  int from, to;         // The axis's entries in the two layouts.
  Dims shared;          // What the line holds between its devices.
  ValueBox had, wants;  // Within that.
  DType dtype;          // Of the result.
};

DeviceGraph& Devices::part(int32_t device) { return *sites_[device].part; }

Builder& Devices::on(int32_t device) {
  Builder& builder = sites_[device].builder;
  builder.origin = origin;
  return builder;
}

Value* Devices::add_transfer(int32_t device, const Transfer& transfer, Value* sent,
                             const std::optional<ValueType>& received) {
  Site& site = sites_[device];
  Values inputs = {sent, site.chain};
  std::erase(inputs, nullptr);
  std::vector<ValueType> types;
  if (received) types.push_back(*received);
  types.push_back({DType::Bool, {0}});
  const Node* node =
      site.part->graph.add_node(TransferCall{std::make_shared<Transfer>(transfer)}, inputs, types, origin);
  site.chain = node->outputs.back();
  return node->outputs.front();
}

Value* Devices::send(Value* value, int32_t from, int32_t to) {
  if (from == to) return value;
  Transfer transfer{.kind = Transfer::Kind::Send,
                    .devices = {std::min(from, to), std::max(from, to)},
                    .dtype = value->dtype(),
                    .is_constant = from == kHostDevice && value->is_const};
  add_transfer(from, transfer, value, std::nullopt);
  transfer.kind = Transfer::Kind::Receive;
  return add_transfer(to, transfer, nullptr, value->type);
}

Value* Devices::change_piece(const Line& line, Value* piece) {
  using enum Transfer::Kind;
  Builder& builder = on(line.device);
  const auto finish = [&](Value* value) {
    return window(builder, value, ValueBox::whole(line.wants.shape), line.dtype);
  };
  if (element_count(line.shared) == 0) return empty(builder, {line.dtype, line.wants.shape});
  if (line.from == kReplicate && line.to == kPartial && line.device != line.devices[0]) {
    return finish(builder.constant(Tensor({line.dtype, {0}})));
  }
  if (line.from == kReplicate || line.to == kPartial) {
    return window(builder, piece, relative_to(line.wants, line.had), line.dtype);
  }

  // Every device sends blocks of one size, so the short ones are padded.
  const int64_t count = std::ssize(line.devices);
  Dims block = line.shared;
  for (const int axis : {line.from, line.to}) {
    if (axis >= 0) block[axis] = ceil_div(block[axis], count);
  }
  DType dtype = line.from == kPartial ? summable(piece->dtype()) : piece->dtype();
  // Blocks are put side by side as bytes.
  if (!is_multiple(element_count(block) * bits_of(dtype), 8)) dtype = widened(dtype);
  Value* sent = line.to >= 0 ? stack_blocks(builder, piece, block, count, line.to, dtype)
                             : window(builder, piece, ValueBox::whole(block), dtype);
  const auto exchange = [&](Transfer::Kind kind, const Dims& shape) {
    return add_transfer(line.device, {kind, line.devices, dtype}, sent, ValueType{dtype, shape});
  };
  if (line.from == kPartial) return finish(exchange(line.to >= 0 ? ReduceScatter : AllReduce, block));
  const Transfer::Kind kind = line.to >= 0 ? AllToAll : AllGather;
  if (is_stacked(line.wants.shape, block, count, line.from)) return finish(exchange(kind, line.wants.shape));
  return finish(unstack_blocks(builder, exchange(kind, joined({count}, block)), line.wants.shape, line.from));
}

Spread Devices::change_layout(const ValueType& type, Spread spread, const Layout& to) {
  const Mesh& mesh = *spread.distribution.mesh;
  for (const Layout& layout : layouts_between(spread.distribution.layout, to)) {
    const Distribution before = std::exchange(spread.distribution, {&mesh, layout});
    const int axis = static_cast<int>(std::ranges::mismatch(before.layout, layout).in2 - layout.begin());
    Distribution together = before;
    together.layout[axis] = kReplicate;
    for (int position = 0; position < mesh.size(); ++position) {
      const ValueBox shared = together.box(type.shape, position);
      Line line{.device = mesh.devices[position],
                .from = before.layout[axis],
                .to = layout[axis],
                .shared = shared.shape,
                .had = relative_to(before.box(type.shape, position), shared),
                .wants = relative_to(spread.distribution.box(type.shape, position), shared),
                .dtype = spread.distribution.is_partial() ? widened(type.dtype) : type.dtype};
      for (const int other : mesh.line(position, axis)) line.devices.push_back(mesh.devices[other]);
      spread.pieces[position] = change_piece(line, spread.pieces[position]);
    }
  }
  return spread;
}

Spread Devices::change_mesh(const ValueType& type, const Spread& spread, const Distribution& to) {
  const Distribution& source = spread.distribution;
  std::vector<std::vector<Piece>> received(to.mesh->size());
  for (const auto& [sender, receiver, box] : deliveries(type.shape, source, to)) {
    const int32_t device = source.mesh->devices[sender];
    Value* sent =
        window(on(device), spread.pieces[sender], relative_to(box, source.box(type.shape, sender)), type.dtype);
    received[receiver].push_back({send(sent, device, to.mesh->devices[receiver]), box.start});
  }
  Spread moved{to};
  for (int position = 0; position < to.mesh->size(); ++position) {
    Builder& builder = on(to.mesh->devices[position]);
    moved.pieces.push_back(received[position].empty() ? empty(builder, {type.dtype, to.box(type.shape, position).shape})
                                                      : assemble(builder, received[position]));
  }
  return moved;
}

Spread Devices::move(const ValueType& type, Spread spread, const Distribution& to) {
  if (spread.distribution.mesh != to.mesh) {
    const Layout summed = spread.distribution.summed().layout;
    spread = change_mesh(type, change_layout(type, std::move(spread), summed), to.summed());
  }
  return change_layout(type, std::move(spread), to.layout);
}

std::vector<std::shared_ptr<DeviceGraph>> Devices::finish(const std::vector<Requirement>& requirements) && {
  std::vector<std::shared_ptr<DeviceGraph>> parts;
  for (auto& [device, site] : sites_) {
    site.part->part.device = device;
    site.part->graph.add_output("transfers", site.chain ? site.chain : on(device).constant(Tensor({DType::Bool, {0}})));
    for (const Requirement& requirement : requirements) site.part->graph.require(requirement);
    remove_dead_nodes(site.part->graph);
    parts.push_back(site.part);
  }
  return parts;
}

}  // namespace heddle::placement
