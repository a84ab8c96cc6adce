// Lets Python read a Growing array where it lies, through the buffer protocol.
#pragma once

#include <Python.h>

#include "engine/growing.h"
#include "python/inner_type.h"

namespace hotloop {

struct SharedBytes {
  PyObject_HEAD
  std::shared_ptr<const void> owner;
  const void* data;
  Py_ssize_t size;

  // Null if memory is short. A few bytes are copied, which leaves a small batch's room free for the next one.
  template <class T>
  static PyObject* of(const Growing<T>& items) {
    constexpr Py_ssize_t kFewBytes = 1 << 12;
    const Py_ssize_t size = items.size() * sizeof(T);
    if (size < kFewBytes) return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(items.data()), size);
    PyTypeObject* type = ready_type();
    auto* made = reinterpret_cast<SharedBytes*>(type ? PyType_GenericAlloc(type, 0) : nullptr);
    if (made) new (&made->owner) auto(items.share()), made->data = items.data(), made->size = size;
    return reinterpret_cast<PyObject*>(made);
  }

 private:
  static PyTypeObject* ready_type() {
    static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                                  {Py_bf_getbuffer, reinterpret_cast<void*>(expose)},
                                  {}};
    static PyTypeObject* type = nullptr;
    return type ? type : type = inner_type("hotloop._core.SharedBytes", sizeof(SharedBytes), slots);
  }

  static void destroy(PyObject* self) {
    reinterpret_cast<SharedBytes*>(self)->owner.reset();
    free_instance(self);
  }

  static int expose(PyObject* self, Py_buffer* view, int flags) {
    const SharedBytes& bytes = *reinterpret_cast<SharedBytes*>(self);
    return PyBuffer_FillInfo(view, self, const_cast<void*>(bytes.data), bytes.size, /*readonly=*/1, flags);
  }
};

}  // namespace hotloop
