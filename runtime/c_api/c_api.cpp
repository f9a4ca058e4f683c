#include <new>

#include "runtime/include/heddle/heddle.h"
#include "runtime/plugin/plugins.h"
#include "runtime/program/file.h"
#include "runtime/program/inspect.h"
#include "runtime/session.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

static_assert(HEDDLE_F64 == static_cast<int>(DType::F64) && HEDDLE_F64 + 1 == kDTypes.size());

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

std::vector<heddle_port> describe(const std::vector<Port>& ports) {
  std::vector<heddle_port> described;
  for (const auto& [name, type] : ports) {
    described.push_back({name.c_str(), static_cast<heddle_dtype>(type.dtype), type.shape.size(), type.shape.data(),
                         static_cast<size_t>(type.bytes())});
  }
  return described;
}

// The position of the named port, whose size the caller's buffer must have.
size_t match_port(const std::vector<Port>& ports, std::string_view noun, const char* name, const void* data,
                  size_t bytes) {
  const size_t index = find_port(ports, given(name, "name"), noun);
  if (const TensorType& type = ports[index].type; bytes != type.bytes()) {
    fail_input("the {} {}: expected {} for {}, found {}", noun, quote(name), plural(type.bytes(), "byte"),
               to_string(type), bytes);
  }
  if (bytes > 0) given(data, "data");
  return index;
}

}  // namespace
}  // namespace heddle

using namespace heddle;

struct heddle_session {
  heddle_session(Program program, const Device& device)
      : session(std::move(program), device),
        inputs(describe(session.program().inputs)),
        outputs(describe(session.program().outputs)) {}

  Session session;
  std::vector<heddle_port> inputs, outputs;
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
  return session && index < session->inputs.size() ? &session->inputs[index] : nullptr;
}

const heddle_port* heddle_output(const heddle_session* session, size_t index) {
  return session && index < session->outputs.size() ? &session->outputs[index] : nullptr;
}

heddle_status heddle_bind_input(heddle_session* session, const char* name, const void* data, size_t bytes) {
  return guard([&] {
    const std::vector<Port>& ports = given(session, "session")->session.program().inputs;
    const TensorType& type = ports[match_port(ports, "input", name, data, bytes)].type;
    session->session.set_input(name, Tensor(type, {nullptr, {static_cast<const std::byte*>(data), bytes}}));
  });
}

heddle_status heddle_step(heddle_session* session) {
  return guard([&] { given(session, "session")->session.step(); });
}

heddle_status heddle_read_output(const heddle_session* session, const char* name, void* data, size_t bytes) {
  return guard([&] {
    const size_t index = match_port(given(session, "session")->session.program().outputs, "output", name, data, bytes);
    session->session.read_output(index, {static_cast<std::byte*>(data), bytes});
  });
}
