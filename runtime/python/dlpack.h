// DLPack's capsules, in and out. _native.pyi describes these functions.
#pragma once

#include "runtime/python/calls.h"

namespace heddle::python {

PyObject* unpack(PyObject* module, PyObject* capsule);
PyObject* keep_output(PyObject* module, PyObject* arguments);
PyObject* pack(PyObject* module, PyObject* arguments);

}  // namespace heddle::python
