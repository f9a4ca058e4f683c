// The C API for tensors in host memory.
#include "runtime/c_api/session.h"
#include "runtime/plugin/plugins.h"
#include "runtime/program/file.h"
#include "runtime/state_file.h"
#include "runtime/steps.h"
#include "runtime/support/binary.h"

using namespace heddle;

static_assert(HEDDLE_F64 == static_cast<int>(DType::F64));

const char* heddle_version() { return HEDDLE_VERSION; }

const char* heddle_last_error() { return last_error.c_str(); }

heddle_status heddle_load_plugin(const char* path) {
  return guard([&] { load_plugin(given(path, "path")); });
}

heddle_status heddle_load(const char* path, const char* device, int threads, heddle_session** session) {
  return guard([&] {
    *given(session, "session") = nullptr;
    if (threads < 0) fail_input("expected zero or more threads, found {}", threads);
    const Bytes bytes = read_file(given(path, "path"));
    Program program = within_file(path, [&] { return parse_program(bytes); });
    Device found = find_device_for(program, device ? device : "auto", threads);
    found.weights_key = identity_of_program(bytes);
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

heddle_status heddle_check_shapes(heddle_session* session, size_t count, const heddle_shape* shapes) {
  return guard([&] {
    given(session, "session");
    std::vector<NamedType> types;
    for (const auto& [name, rank, lengths] : std::span(count > 0 ? given(shapes, "shapes") : shapes, count))
      types.push_back({given(name, "name"), session->input_type(name, rank, lengths)});
    session->session.check_inputs(types);
  });
}

heddle_status heddle_unbind_input(heddle_session* session, const char* name) {
  return guard([&] {
    given(session, "session")->session.forget_input(given(name, "name"));
    session->end_stream(name);
  });
}

heddle_status heddle_carry(heddle_session* session, const char* output, const char* input) {
  return guard([&] { given(session, "session")->session.carry(given(output, "output"), given(input, "input")); });
}

heddle_status heddle_drop_carry(heddle_session* session, const char* input) {
  return guard([&] { given(session, "session")->session.drop_carry(given(input, "input")); });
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
    session->session.wait();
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
  return guard([&] {
    given(session, "session");
    refuse_to_replace_other_than_state(given(path, "path"));
    save_state(session->session.snapshot(), path);
  });
}

heddle_status heddle_load_state(heddle_session* session, const char* path) {
  return guard([&] { load_state(given(session, "session")->session, given(path, "path")); });
}

heddle_status heddle_convert(heddle_dtype from, const void* data, heddle_dtype to, void* result, size_t count) {
  return guard([&] {
    for (const size_t number : {from, to}) {
      if (number >= kDTypes.size()) fail_input("there is no dtype {}", number);
    }
    if (count > kMaxElements) fail_input("expected at most {} elements, found {}", kMaxElements, count);
    if (count == 0) return;
    const TensorType type{kDTypes[from], {static_cast<int64_t>(count)}};
    const Tensor converted = Tensor(type, borrowed(given(data, "data"), type.bytes())).to(kDTypes[to]);
    std::ranges::copy(converted.bytes().span, static_cast<std::byte*>(given(result, "result")));
  });
}
