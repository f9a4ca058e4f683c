// What the functions of the extension share: their arguments, the GIL, and errors.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <Python.h>

#include "runtime/include/heddle/heddle.h"

namespace heddle::python {

using Integers = std::vector<int64_t>;

// Converters for PyArg_ParseTuple's "O&". None gives no integers.
int to_session(PyObject* capsule, heddle_session** session);
int to_integers(PyObject* tuple, Integers* integers);

PyObject* tuple_of(std::span<const int64_t> integers);

// The capsule frees the session, but not in a child of a fork, which lacks its threads.
PyObject* capsule_of(heddle_session* session);

// Frees the session now, after which the capsule is of no use.
void free_session(PyObject* capsule);

// The C API leaves its CUDA context current, which would change the device that PyTorch and its like use on this
// thread. This puts the earlier one back.
class KeptContext {
 public:
  KeptContext();
  ~KeptContext();
  KeptContext(const KeptContext&) = delete;
  KeptContext& operator=(const KeptContext&) = delete;

  // It does nothing until this has found the driver loaded.
  static void look_for_driver();

 private:
  void* context_ = nullptr;
};

// None, or null with an exception set. One that a signal's handler has raised stands.
PyObject* outcome_of(heddle_status status);

template <class Call>
heddle_status without_gil(Call call) {
  PyThreadState* state = PyEval_SaveThread();
  const heddle_status status = call();
  PyEval_RestoreThread(state);
  return status;
}

// Taking the GIL back from a busy thread takes far longer than a small copy.
template <class Call>
heddle_status copying(Py_ssize_t bytes, Call call) {
  constexpr Py_ssize_t kLarge = 1 << 20;
  return bytes < kLarge ? call() : without_gil(call);
}

}  // namespace heddle::python
