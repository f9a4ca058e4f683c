#include "runtime/python/calls.h"

#include <atomic>
#include <bit>
#include <cstring>

#include <dlfcn.h>
#include <unistd.h>

namespace heddle::python {
namespace {

constexpr const char* kSession = "heddle_session";

void* this_process() { return std::bit_cast<void*>(static_cast<intptr_t>(getpid())); }

std::atomic<int (*)(void**)> get_context = nullptr;
std::atomic<int (*)(void*)> set_context = nullptr;

}  // namespace

KeptContext::KeptContext() {
  if (const auto get = get_context.load()) get(&context_);
}

KeptContext::~KeptContext() {
  const auto get = get_context.load();
  if (void* now = nullptr; get && get(&now) == 0 && now != context_) set_context.load()(context_);
}

void KeptContext::look_for_driver() {
  void* driver = get_context ? nullptr : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver) return;
  set_context = reinterpret_cast<int (*)(void*)>(dlsym(driver, "cuCtxSetCurrent"));
  if (set_context) get_context = reinterpret_cast<int (*)(void**)>(dlsym(driver, "cuCtxGetCurrent"));
}

void free_session(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kSession) || PyCapsule_GetContext(capsule) != this_process()) return;
  auto* session = static_cast<heddle_session*>(PyCapsule_GetPointer(capsule, kSession));
  PyCapsule_SetName(capsule, "freed");
  const KeptContext kept;
  without_gil([&] {
    heddle_free(session);
    return HEDDLE_OK;
  });
}

int to_session(PyObject* capsule, heddle_session** session) {
  *session = static_cast<heddle_session*>(PyCapsule_GetPointer(capsule, kSession));
  return *session != nullptr;
}

int to_integers(PyObject* tuple, Integers* integers) {
  if (tuple == Py_None) return 1;
  const Py_ssize_t count = PyTuple_Size(tuple);
  if (count < 0) return 0;
  integers->resize(count);
  for (Py_ssize_t i = 0; i < count; ++i) (*integers)[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
  return !PyErr_Occurred();
}

PyObject* tuple_of(std::span<const int64_t> integers) {
  PyObject* tuple = PyTuple_New(std::ssize(integers));
  for (Py_ssize_t i = 0; tuple && i < std::ssize(integers); ++i) {
    PyObject* item = PyLong_FromLongLong(integers[i]);
    if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}

PyObject* capsule_of(heddle_session* session) {
  PyObject* capsule = PyCapsule_New(session, kSession, free_session);
  if (capsule) {
    PyCapsule_SetContext(capsule, this_process());
  } else {
    heddle_free(session);
  }
  return capsule;
}

// Py_RETURN_NONE would take no reference if built with the headers of 3.12, and 3.11 needs one.
PyObject* outcome_of(heddle_status status) {
  if (status == HEDDLE_OK) return Py_NewRef(Py_None);
  if (PyErr_Occurred()) return nullptr;
  const char* text = heddle_last_error();
  PyObject* message = PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "backslashreplace");
  PyObject* errors = message ? PyImport_ImportModule("heddle._errors") : nullptr;
  PyObject* type =
      errors ? PyObject_GetAttrString(errors, status == HEDDLE_BAD_INPUT ? "InputError" : "RunError") : nullptr;
  if (type) PyErr_SetObject(type, message);
  for (PyObject* object : {message, errors, type}) Py_XDECREF(object);
  return nullptr;
}

}  // namespace heddle::python
