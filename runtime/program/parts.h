// Questions about a program for several devices.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/program.h"
#include "runtime/support/error.h"

namespace heddle {

inline constexpr size_t kTransferKinds = static_cast<size_t>(Transfer::Kind::AllToAll) + 1;
// GPUs' numbers are below this.
inline constexpr int32_t kMaxDevices = 256;

std::string device_name(int32_t device);          // "gpu:1" or "cpu".
std::string_view name_of(Transfer::Kind kind);    // "all_reduce"
std::string to_string(const Transfer& transfer);  // "all_reduce<f32, gpu:0 gpu:1>"

// Whether they are two devices' sides of one transfer.
bool is_match(const Transfer& a, const Transfer& b);
// Whether its two slices have the sizes that its kind asks for, and something to move.
bool sizes_fit(const Transfer& transfer);
// At some sizes a transfer has nothing to move, on any of its devices.
inline bool is_empty(const Transfer& transfer) { return transfer.from.bytes == 0 && transfer.to.bytes == 0; }
// What leaves the device, if a collective goes round a ring.
int64_t bytes_sent(const Transfer& transfer);

// The programs that have the instructions: the parts', or else this one.
std::vector<const Program*> device_programs(const Program& program);
// Of one device's step.
std::vector<const Transfer*> transfers_of(const Program& program);
// The distinct sets of devices that take part in transfers, sorted.
std::vector<std::vector<int32_t>> groups_of(const Program& program);
// By kind. One that runs along several lines of a mesh at once counts once.
std::array<int64_t, kTransferKinds> count_transfers(const Program& program);
// What one device keeps for its steps: constants, what `prepare` makes of them, and variables.
int64_t weight_bytes(const Program& program);

// These take Input, Output or Variable.
const std::vector<DevicePart::Piece>& pieces_of(const DevicePart& part, Storage storage);
const Port* port_of(const Program& program, Storage storage, size_t index);  // Null for a variable.
const TensorType& type_of(const Program& program, Storage storage, size_t index);

// The first piece or transfer that is out of place, or that a device would wait for in vain. It takes the rest of each
// part for sound.
Flaw find_flaw_between_parts(const Program& program);

}  // namespace heddle
