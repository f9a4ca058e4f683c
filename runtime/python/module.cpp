// heddle._native: the C API's functions, one for one. _native.pyi describes them, and the package makes them safe.
#include <bit>

#include <unistd.h>

#include "runtime/python/calls.h"
#include "runtime/python/dlpack.h"
#include "runtime/tensor/dtype.h"

namespace heddle::python {
namespace {

struct Buffer : Py_buffer {
  Buffer() : Py_buffer{} {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }
  Py_buffer* view() { return this; }
};

// A list of what `item` makes of 0, 1 and so on.
template <class Item>
PyObject* list_of(size_t count, Item item) {
  PyObject* list = PyList_New(static_cast<Py_ssize_t>(count));
  for (size_t i = 0; list && i < count; ++i) {
    PyObject* made = item(i);
    if (!made || PyList_SetItem(list, static_cast<Py_ssize_t>(i), made) < 0) Py_CLEAR(list);
  }
  return list;
}

// Only the main thread handles signals.
int is_interrupted(void*) {
  if (gettid() != getpid()) return 0;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool has_raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
  PyGILState_Release(state);
  return has_raised;
}

PyObject* version(PyObject*, PyObject*) { return PyUnicode_FromString(heddle_version()); }

PyObject* dtypes(PyObject*, PyObject*) {
  return list_of(kDTypes.size(), [](size_t i) {
    const DTypeFacts& facts = facts_of(kDTypes[i]);
    const DType held = facts.npy_code.empty() ? facts.computed_in : facts.dtype;
    return Py_BuildValue("s#s#ii", facts.name.data(), facts.name.size(), facts.numpy_name.data(),
                         facts.numpy_name.size(), facts.bits, static_cast<int>(held));
  });
}

PyObject* convert(PyObject*, PyObject* arguments) {
  int from = 0, to = 0;
  Buffer data, result;
  Py_ssize_t count = 0;
  if (!PyArg_ParseTuple(arguments, "iy*iw*n", &from, data.view(), &to, result.view(), &count)) return nullptr;
  return outcome_of(copying(count, [&] {
    return heddle_convert(static_cast<heddle_dtype>(from), data.buf, static_cast<heddle_dtype>(to), result.buf, count);
  }));
}

PyObject* load_plugin(PyObject*, PyObject* path) {
  const char* text = PyBytes_AsString(path);
  return text ? outcome_of(heddle_load_plugin(text)) : nullptr;
}

PyObject* load(PyObject*, PyObject* arguments) {
  const char *path = nullptr, *device = nullptr;
  int threads = 0;
  if (!PyArg_ParseTuple(arguments, "ysi", &path, &device, &threads)) return nullptr;
  heddle_session* session = nullptr;
  KeptContext::look_for_driver();
  const KeptContext kept;
  const heddle_status status = without_gil([&] { return heddle_load(path, device, threads, &session); });
  KeptContext::look_for_driver();
  if (status != HEDDLE_OK) return outcome_of(status);
  heddle_set_interrupt(session, is_interrupted, nullptr);
  return capsule_of(session);
}

PyObject* close_session(PyObject*, PyObject* capsule) {
  free_session(capsule);
  return Py_NewRef(Py_None);
}

template <auto port_at>
PyObject* ports(PyObject*, PyObject* capsule) {
  heddle_session* session = nullptr;
  if (!to_session(capsule, &session)) return nullptr;
  size_t count = 0;
  while (port_at(session, count)) ++count;
  return list_of(count, [&](size_t i) {
    const heddle_port& port = *port_at(session, i);
    PyObject* names = list_of(port.rank, [&](size_t axis) { return Py_BuildValue("y", port.dims[axis].name); });
    return Py_BuildValue("yiNN", port.name, static_cast<int>(port.dtype), tuple_of({port.shape, port.rank}), names);
  });
}

PyObject* gpu(PyObject*, PyObject* capsule) {
  heddle_session* session = nullptr;
  if (!to_session(capsule, &session)) return nullptr;
  return Py_BuildValue("iN", heddle_gpu(session), PyLong_FromVoidPtr(heddle_stream(session)));
}

PyObject* check_shapes(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  PyObject* pairs = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&O!", to_session, &session, &PyTuple_Type, &pairs)) return nullptr;
  std::vector<Integers> lengths(PyTuple_Size(pairs));
  std::vector<heddle_shape> shapes;
  for (Integers& own : lengths) {
    const char* name = nullptr;
    if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, std::ssize(shapes)), "yO&", &name, to_integers, &own)) return nullptr;
    shapes.push_back({name, own.size(), own.data()});
  }
  return outcome_of(heddle_check_shapes(session, shapes.size(), shapes.data()));
}

PyObject* bind_input(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char* name = nullptr;
  Integers shape;
  Buffer data;
  if (!PyArg_ParseTuple(arguments, "O&yO&y*", to_session, &session, &name, to_integers, &shape, data.view()))
    return nullptr;
  return outcome_of(copying(data.len, [&] {
    return heddle_bind_shaped_input(session, name, shape.size(), shape.data(), data.buf, data.len);
  }));
}

PyObject* bind_device_input(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char* name = nullptr;
  Integers shape, strides;
  unsigned long long address = 0, bytes = 0;
  if (!PyArg_ParseTuple(arguments, "O&yO&O&KK", to_session, &session, &name, to_integers, &shape, to_integers, &strides,
                        &address, &bytes))
    return nullptr;
  return outcome_of(heddle_bind_device_input(session, name, shape.size(), shape.data(),
                                             strides.empty() ? nullptr : strides.data(), std::bit_cast<void*>(address),
                                             bytes));
}

PyObject* bind_device_output(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char* name = nullptr;
  unsigned long long address = 0, bytes = 0;
  if (!PyArg_ParseTuple(arguments, "O&yKK", to_session, &session, &name, &address, &bytes)) return nullptr;
  return outcome_of(heddle_bind_device_output(session, name, std::bit_cast<void*>(address), bytes));
}

// For a function that takes a name or a path.
template <auto function>
PyObject* with_text(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char* text = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&y", to_session, &session, &text)) return nullptr;
  return outcome_of(without_gil([&] { return function(session, text); }));
}

PyObject* carry(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char *output = nullptr, *input = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&yy", to_session, &session, &output, &input)) return nullptr;
  return outcome_of(heddle_carry(session, output, input));
}

PyObject* set_seed(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  unsigned long long seed = 0;
  if (!PyArg_ParseTuple(arguments, "O&K", to_session, &session, &seed)) return nullptr;
  return outcome_of(heddle_set_seed(session, seed));
}

PyObject* step(PyObject*, PyObject* capsule) {
  heddle_session* session = nullptr;
  if (!to_session(capsule, &session)) return nullptr;
  return outcome_of(without_gil([&] { return heddle_step(session); }));
}

PyObject* output_shape(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char* name = nullptr;
  unsigned int rank = 0;
  if (!PyArg_ParseTuple(arguments, "O&yI", to_session, &session, &name, &rank)) return nullptr;
  Integers shape(rank);
  const heddle_status status = heddle_output_shape(session, name, shape.data(), nullptr);
  return status == HEDDLE_OK ? tuple_of(shape) : outcome_of(status);
}

PyObject* read_output(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char* name = nullptr;
  Buffer data;
  if (!PyArg_ParseTuple(arguments, "O&yw*", to_session, &session, &name, data.view())) return nullptr;
  return outcome_of(copying(data.len, [&] { return heddle_read_output(session, name, data.buf, data.len); }));
}

template <PyCFunction function>
constexpr PyMethodDef entry(const char* name, int flags = METH_VARARGS) {
  const PyCFunction keeping_context = [](PyObject* module, PyObject* arguments) {
    const KeptContext kept;
    return function(module, arguments);
  };
  return {name, keeping_context, flags};
}

PyMethodDef functions[] = {{"version", version, METH_NOARGS},
                           {"dtypes", dtypes, METH_NOARGS},
                           {"convert", convert, METH_VARARGS},
                           {"load_plugin", load_plugin, METH_O},
                           {"load", load, METH_VARARGS},
                           {"free", close_session, METH_O},
                           {"inputs", ports<heddle_input>, METH_O},
                           {"outputs", ports<heddle_output>, METH_O},
                           {"gpu", gpu, METH_O},
                           {"pack", pack, METH_VARARGS},
                           {"unpack", unpack, METH_O},
                           entry<check_shapes>("check_shapes"),
                           entry<bind_input>("bind_input"),
                           entry<bind_device_input>("bind_device_input"),
                           entry<bind_device_output>("bind_device_output"),
                           entry<with_text<heddle_unbind_input>>("unbind_input"),
                           entry<with_text<heddle_save_state>>("save_state"),
                           entry<with_text<heddle_load_state>>("load_state"),
                           entry<carry>("carry"),
                           entry<with_text<heddle_drop_carry>>("drop_carry"),
                           entry<set_seed>("set_seed"),
                           entry<step>("step", METH_O),
                           entry<output_shape>("output_shape"),
                           entry<read_output>("read_output"),
                           entry<keep_output>("keep_output"),
                           {}};

PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "heddle._native", .m_methods = functions};

}  // namespace
}  // namespace heddle::python

PyMODINIT_FUNC PyInit__native() { return PyModuleDef_Init(&heddle::python::definition); }
