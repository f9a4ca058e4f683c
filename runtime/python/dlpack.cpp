#include "runtime/python/dlpack.h"

#include <memory>
#include <utility>

#include <unistd.h>

namespace heddle::python {
namespace {

// The protocol's layouts. Debian's header is older than its versions.
struct View {
  char* data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  View view;
  void* owner;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  uint32_t major = 1, minor = 1;
  void* owner;
  void (*deleter)(Versioned*);
  uint64_t flags;
  View view;
};

constexpr int32_t kCuda = 2;
constexpr const char* kBuffer = "heddle_buffer";
using SharedBuffer = std::shared_ptr<heddle_buffer>;

// It holds nothing of Python's, so a consumer may let it go on any thread, and after the interpreter has ended.
struct Loan {
  SharedBuffer buffer;
  Integers shape, strides;
};

template <class Managed>
Managed* managed_in(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, Managed::kName)) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

template <class Managed>
PyObject* lend(View view, Loan* loan) {
  auto* managed = new Managed{};
  managed->view = view;
  managed->owner = loan;
  managed->deleter = [](Managed* self) {
    delete static_cast<Loan*>(self->owner);
    delete self;
  };
  // A consumer renames the capsule when it takes the tensor over.
  PyObject* capsule = PyCapsule_New(managed, Managed::kName, [](PyObject* self) {
    if (auto* unused = managed_in<Managed>(self)) unused->deleter(unused);
  });
  if (!capsule) managed->deleter(managed);
  return capsule;
}

SharedBuffer* buffer_in(PyObject* capsule) {
  return static_cast<SharedBuffer*>(PyCapsule_GetPointer(capsule, kBuffer));
}

}  // namespace

PyObject* unpack(PyObject*, PyObject* capsule) {
  const View* view = nullptr;
  if (const auto* old = managed_in<Unversioned>(capsule)) view = &old->view;
  if (const auto* managed = managed_in<Versioned>(capsule); managed && managed->major == 1) view = &managed->view;
  if (!view || view->rank < 0) return PyErr_Format(PyExc_BufferError, "it gave no unused capsule of DLPack 0 or 1");
  const size_t rank = view->rank;
  return Py_BuildValue("N(iii)NN", PyLong_FromVoidPtr(view->data + view->byte_offset), view->code, view->bits,
                       view->lanes, tuple_of({view->shape, rank}),
                       view->strides ? tuple_of({view->strides, rank}) : Py_NewRef(Py_None));
}

PyObject* keep_output(PyObject*, PyObject* arguments) {
  heddle_session* session = nullptr;
  const char* name = nullptr;
  if (!PyArg_ParseTuple(arguments, "O&y", to_session, &session, &name)) return nullptr;
  heddle_buffer* buffer = nullptr;
  if (const auto status = without_gil([&] { return heddle_keep_output(session, name, &buffer); }))
    return outcome_of(status);
  // The driver doesn't work in a child of a fork.
  auto* shared = new SharedBuffer(buffer, [process = getpid()](heddle_buffer* own) {
    if (getpid() != process) return;
    const KeptContext kept;
    heddle_buffer_free(own);
  });
  PyObject* capsule = PyCapsule_New(shared, kBuffer, [](PyObject* self) {
    // Freeing it may wait for the GPU.
    without_gil([own = buffer_in(self)] {
      delete own;
      return HEDDLE_OK;
    });
  });
  if (!capsule) delete shared;
  return capsule;
}

PyObject* pack(PyObject*, PyObject* arguments) {
  PyObject* capsule = nullptr;
  View view{.device_type = kCuda, .lanes = 1};
  Integers shape;
  int is_versioned = 0;
  if (!PyArg_ParseTuple(arguments, "OibbO&p", &capsule, &view.device_id, &view.code, &view.bits, to_integers, &shape,
                        &is_versioned))
    return nullptr;
  const SharedBuffer* buffer = buffer_in(capsule);
  if (!buffer) return nullptr;
  Integers strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  auto* loan = new Loan{*buffer, std::move(shape), std::move(strides)};
  view.data = static_cast<char*>(heddle_buffer_data(buffer->get()));
  view.rank = static_cast<int32_t>(loan->shape.size());
  view.shape = loan->shape.data();
  view.strides = loan->strides.data();
  return is_versioned ? lend<Versioned>(view, loan) : lend<Unversioned>(view, loan);
}

}  // namespace heddle::python
