// The devices' graphs while they are being built, and the moves of values between them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compiler/builder/builder.h"
#include "compiler/ir/device_graph.h"
#include "passes/placement/mesh.h"

namespace heddle::placement {

// A tensor as its devices hold it. Terms of a sum of half floats are f32, so that they are rounded once.
struct Spread {
  Distribution distribution;
  Values pieces;  // By position.
};

// Transfers take their places in the order in which they are added, on every device, so none waits for a later one.
class Devices {
 public:
  // Of the nodes that are made from now on.
  Origin origin;

  Builder& on(int32_t device);
  DeviceGraph& part(int32_t device);

  Value* send(Value* value, int32_t from, int32_t to);
  // The type is the whole tensor's.
  Spread move(const ValueType& type, Spread spread, const Distribution& to);

  // Ends each chain of transfers, and gives each graph the requirements. The graphs have no targets yet.
  std::vector<std::shared_ptr<DeviceGraph>> finish(const std::vector<Requirement>& requirements) &&;

 private:
  struct Site {
    std::shared_ptr<DeviceGraph> part = std::make_shared<DeviceGraph>();
    Builder builder{part->graph};
    Value* chain = nullptr;
  };
  struct Line;

  Value* add_transfer(int32_t device, const Transfer& transfer, Value* sent, const std::optional<ValueType>& received);
  Spread change_layout(const ValueType& type, Spread spread, const Layout& to);
  Value* change_piece(const Line& line, Value* piece);
  Spread change_mesh(const ValueType& type, const Spread& spread, const Distribution& to);

  std::map<int32_t, Site> sites_;
};

}  // namespace heddle::placement
