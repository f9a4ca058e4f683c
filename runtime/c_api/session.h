// A session with what the C API keeps beside it.
#pragma once

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/c_api/guard.h"
#include "runtime/program/binding.h"
#include "runtime/program/inspect.h"
#include "runtime/session.h"
#include "runtime/support/text.h"
#include "runtime/tensor/elements.h"

namespace heddle {

// Ports as C sees them. They point into the originals.
struct Described {
  explicit Described(const std::vector<Port>& originals) {
    for (const Port& port : originals) {
      const Shape& shape = port.type.shape;
      std::vector<heddle_dim>& own = dims.emplace_back();
      for (size_t axis = 0; axis < shape.size(); ++axis)
        own.push_back({port.is_fixed(axis) ? nullptr : port.dims[axis].text.c_str(), port.low(axis), shape[axis]});
      ports.push_back({port.name.c_str(), static_cast<heddle_dtype>(port.type.dtype), shape.size(), shape.data(),
                       static_cast<size_t>(port.type.bytes()), own.data()});
    }
  }

  const heddle_port* at(size_t index) const { return index < ports.size() ? &ports[index] : nullptr; }

  std::vector<heddle_port> ports;
  std::vector<std::vector<heddle_dim>> dims;
};

// The clock is Heddle's own.
inline std::vector<Port> variables_of(const Program& program) {
  std::vector<Port> ports;
  for (const StateVariable& variable : program.variables) {
    if (variable.name != kClockName) ports.push_back({variable.name, program.type_of(variable)});
  }
  return ports;
}

inline Bytes borrowed(const void* data, size_t bytes) {
  return {nullptr, {static_cast<const std::byte*>(data), bytes}};
}

inline void check_buffer(const TensorType& type, std::string_view noun, const char* name, const void* data,
                         size_t bytes) {
  if (bytes != type.bytes()) {
    fail_input("the {} {}: expected {} for {}, found {}", noun, quote(name), plural(type.bytes(), "byte"),
               to_string(type), bytes);
  }
  if (bytes > 0) given(data, "data");
}

struct CallersSession {
  CallersSession(Program program, const Device& device)
      : session(std::move(program), device),
        inputs(session.program().inputs),
        outputs(session.program().outputs),
        variable_ports(variables_of(session.program())),
        variables(variable_ports),
        gpu(device.kind == DeviceKind::Cuda && session.device_access() ? device.ordinal : -1) {}

  // Its position in the program.
  size_t match_variable(const char* name, const void* data, size_t bytes) const {
    const Port& port = variable_ports[find_port(variable_ports, given(name, "name"), "variable")];
    check_buffer(port.type, "variable", name, data, bytes);
    const std::vector<StateVariable>& all = session.program().variables;
    return std::ranges::find(all, name, &StateVariable::name) - all.begin();
  }

  size_t find_output(const char* name) const {
    return find_port(session.program().outputs, given(name, "name"), "output");
  }

  // At its capacity.
  const TensorType& input_type(const char* name) const {
    const std::vector<Port>& ports = session.program().inputs;
    return ports[find_port(ports, given(name, "name"), "input")].type;
  }

  TensorType input_type(const char* name, size_t rank, const int64_t* shape) const {
    const TensorType& most = input_type(name);
    if (rank != most.shape.size())
      fail_input("the input {}: expected rank {}, found {}", quote(name), most.rank(), rank);
    if (rank > 0) given(shape, "shape");
    TensorType type{most.dtype, {shape, shape + rank}};
    match_input(session.program(), name, type);
    return type;
  }

  void bind(const char* name, const TensorType& type, const void* data, size_t bytes) {
    check_buffer(type, "input", name, data, bytes);
    session.set_input(name, Tensor(type, borrowed(data, bytes)));
    end_stream(name);
  }

  void stream(const char* name, const TensorType& type, const void* data, size_t bytes) {
    const size_t each = type.bytes(), count = each == 0 ? 1 : bytes / each;
    if (count == 0 || count * each != bytes) {
      fail_input("the input {}: expected one or more values of {} for {}, found {}", quote(name), plural(each, "byte"),
                 to_string(type), plural(bytes, "byte"));
    }
    if (bytes > 0) given(data, "data");
    Tensor stack = stack_of(type, static_cast<int64_t>(count), borrowed(data, bytes));
    end_stream(name);
    streams.push_back({name, std::move(stack)});
  }

  // Writes the last step's output at the start of the room that is left, and takes that much of it.
  void collect(size_t index, std::span<std::byte>& room) const {
    const size_t bytes = session.output_type(index).bytes();
    if (bytes > room.size()) {
      fail_run("the output {} of step {} has {}, and there is room left to collect {}",
               quote(outputs.ports[index].name), session.steps_taken(), plural(bytes, "byte"), room.size());
    }
    session.read_output(index, room.first(bytes));
    room = room.subspan(bytes);
  }

  void end_stream(std::string_view name) {
    std::erase_if(streams, [&](const NamedTensor& stream) { return stream.name == name; });
  }

  mutable Session session;  // Reading an output waits for the steps that are queued.
  Described inputs, outputs;
  std::vector<Port> variable_ports;
  Described variables;
  std::vector<NamedTensor> streams;
  std::map<size_t, std::span<std::byte>> collected;  // By output, for the next run.
  int gpu;
};

}  // namespace heddle

struct heddle_session : heddle::CallersSession {
  using CallersSession::CallersSession;
};
