#include <algorithm>
#include <map>
#include <new>
#include <utility>

#include "runtime/include/heddle/heddle.h"
#include "runtime/plugin/plugins.h"
#include "runtime/program/binding.h"
#include "runtime/program/file.h"
#include "runtime/program/inspect.h"
#include "runtime/session.h"
#include "runtime/state_file.h"
#include "runtime/steps.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"
#include "runtime/tensor/elements.h"

namespace heddle {
namespace {

static_assert(HEDDLE_F64 == static_cast<int>(DType::F64));

thread_local std::string last_error;

heddle_status record(heddle_status status, const Error& error) {
  last_error = (error.location ? to_string(error.location) + ": " : "") + error.message;
  for (const Note& note : error.notes) last_error += "\nnote: " + note.message;
  return status;
}

// No exception may cross into C.
template <class Work>
heddle_status guard(Work work) noexcept {
  try {
    work();
    return HEDDLE_OK;
  } catch (const InputError& error) {
    return record(HEDDLE_BAD_INPUT, error);
  } catch (const RunError& error) {
    return record(HEDDLE_RUN_FAILED, error);
  } catch (const std::bad_alloc&) {
    return record(HEDDLE_RUN_FAILED, Error("out of memory"));
  } catch (const std::exception& error) {
    return record(HEDDLE_BUG, Error(error.what()));
  }
}

template <class T>
T* given(T* pointer, const char* parameter) {
  if (!pointer) fail_input("'{}' is null", parameter);
  return pointer;
}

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
std::vector<Port> variables_of(const Program& program) {
  std::vector<Port> ports;
  for (const StateVariable& variable : program.variables) {
    if (variable.name != kClockName) ports.push_back({variable.name, program.type_of(variable)});
  }
  return ports;
}

Bytes borrowed(const void* data, size_t bytes) { return {nullptr, {static_cast<const std::byte*>(data), bytes}}; }

void check_buffer(const TensorType& type, std::string_view noun, const char* name, const void* data, size_t bytes) {
  if (bytes != type.bytes()) {
    fail_input("the {} {}: expected {} for {}, found {}", noun, quote(name), plural(type.bytes(), "byte"),
               to_string(type), bytes);
  }
  if (bytes > 0) given(data, "data");
}

}  // namespace
}  // namespace heddle

using namespace heddle;

struct heddle_session {
  heddle_session(Program program, const Device& device)
      : session(std::move(program), device),
        inputs(session.program().inputs),
        outputs(session.program().outputs),
        variable_ports(variables_of(session.program())),
        variables(variable_ports) {}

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

  Session session;
  Described inputs, outputs;
  std::vector<Port> variable_ports;
  Described variables;
  std::vector<NamedTensor> streams;
  std::map<size_t, std::span<std::byte>> collected;  // By output, for the next run.
};

const char* heddle_version() { return HEDDLE_VERSION; }

const char* heddle_last_error() { return last_error.c_str(); }

heddle_status heddle_load_plugin(const char* path) {
  return guard([&] { load_plugin(given(path, "path")); });
}

heddle_status heddle_load(const char* path, const char* device, int threads, heddle_session** session) {
  return guard([&] {
    *given(session, "session") = nullptr;
    if (threads < 0) fail_input("expected zero or more threads, found {}", threads);
    Program program = read_program(given(path, "path"));
    const Device found = find_device_for(program, device ? device : "auto", threads);
    *session = new heddle_session(std::move(program), found);  // NOLINT(bugprone-unhandled-exception-at-new)
  });
}

void heddle_free(heddle_session* session) { delete session; }

const heddle_port* heddle_input(const heddle_session* session, size_t index) {
  return session ? session->inputs.at(index) : nullptr;
}

const heddle_port* heddle_output(const heddle_session* session, size_t index) {
  return session ? session->outputs.at(index) : nullptr;
}

heddle_status heddle_bind_input(heddle_session* session, const char* name, const void* data, size_t bytes) {
  return guard([&] { given(session, "session")->bind(name, session->input_type(name), data, bytes); });
}

heddle_status heddle_bind_shaped_input(heddle_session* session, const char* name, size_t rank, const int64_t* shape,
                                       const void* data, size_t bytes) {
  return guard([&] { given(session, "session")->bind(name, session->input_type(name, rank, shape), data, bytes); });
}

heddle_status heddle_carry(heddle_session* session, const char* output, const char* input) {
  return guard([&] { given(session, "session")->session.carry(given(output, "output"), given(input, "input")); });
}

heddle_status heddle_step(heddle_session* session) { return heddle_run(session, 1, nullptr); }

heddle_status heddle_output_shape(const heddle_session* session, const char* name, int64_t* shape, size_t* bytes) {
  return guard([&] {
    const TensorType& type = given(session, "session")->session.output_type(session->find_output(name));
    if (shape) std::ranges::copy(type.shape, shape);
    if (bytes) *bytes = type.bytes();
  });
}

heddle_status heddle_read_output(const heddle_session* session, const char* name, void* data, size_t bytes) {
  return guard([&] {
    const size_t index = given(session, "session")->find_output(name);
    const Port& port = session->session.program().outputs[index];
    check_buffer(port.is_fixed() ? port.type : session->session.output_type(index), "output", name, data, bytes);
    session->session.read_output(index, {static_cast<std::byte*>(data), bytes});
  });
}

heddle_status heddle_stream_input(heddle_session* session, const char* name, const void* data, size_t bytes) {
  return guard([&] { given(session, "session")->stream(name, session->input_type(name), data, bytes); });
}

heddle_status heddle_stream_shaped_input(heddle_session* session, const char* name, size_t rank, const int64_t* shape,
                                         const void* data, size_t bytes) {
  return guard([&] { given(session, "session")->stream(name, session->input_type(name, rank, shape), data, bytes); });
}

heddle_status heddle_collect_output(heddle_session* session, const char* name, void* data, size_t bytes) {
  return guard([&] {
    const size_t index = given(session, "session")->find_output(name);
    if (bytes > 0) given(data, "data");
    session->collected[index] = {static_cast<std::byte*>(data), bytes};
  });
}

heddle_status heddle_run(heddle_session* session, int64_t steps, const char* until) {
  return guard([&] {
    auto collected = std::exchange(given(session, "session")->collected, {});
    if (steps < 1) fail_input("expected one or more steps, found {}", steps);
    for (const auto& [index, buffer] : collected) {
      const heddle_port& port = session->outputs.ports[index];
      if (!session->session.program().outputs[index].is_fixed() || buffer.size() / steps >= port.bytes) continue;
      fail_input("the output {}: expected room for {} of {}, found {}", quote(port.name), plural(steps, "value"),
                 plural(port.bytes, "byte"), plural(buffer.size(), "byte"));
    }
    StepPlan plan{.steps = steps, .until = until ? until : "", .streams = session->streams};
    if (!collected.empty()) {
      plan.after_each = [&](int64_t) {
        for (auto& [index, room] : collected) session->collect(index, room);
      };
    }
    run_steps(session->session, plan);
  });
}

int64_t heddle_step_count(const heddle_session* session) { return session ? session->session.steps_taken() : 0; }

heddle_status heddle_set_seed(heddle_session* session, uint64_t seed) {
  return guard([&] { given(session, "session")->session.set_seed(seed); });
}

const heddle_port* heddle_variable(const heddle_session* session, size_t index) {
  return session ? session->variables.at(index) : nullptr;
}

heddle_status heddle_read_variable(heddle_session* session, const char* name, void* data, size_t bytes) {
  return guard([&] {
    const size_t index = given(session, "session")->match_variable(name, data, bytes);
    session->session.read_variable(index, {static_cast<std::byte*>(data), bytes});
  });
}

heddle_status heddle_write_variable(heddle_session* session, const char* name, const void* data, size_t bytes) {
  return guard([&] {
    const size_t index = given(session, "session")->match_variable(name, data, bytes);
    const Program& program = session->session.program();
    const TensorType& type = program.type_of(program.variables[index]);
    session->session.write_variable(index, Tensor(type, borrowed(data, bytes)));
  });
}

heddle_status heddle_save_state(heddle_session* session, const char* path) {
  return guard([&] { save_state(given(session, "session")->session.snapshot(), given(path, "path")); });
}

heddle_status heddle_load_state(heddle_session* session, const char* path) {
  return guard([&] { load_state(given(session, "session")->session, given(path, "path")); });
}
