// Python types whose instances only C++ makes. They are heap types, since the stable ABI has no others.
#pragma once

#include <Python.h>

namespace hotloop {

// Null on an error. The type is kept for the life of the process.
inline PyTypeObject* inner_type(const char* name, int size, PyType_Slot* slots, unsigned flags = 0) {
  flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE;
  PyType_Spec spec{name, size, 0, flags, slots};
  return reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

// An instance holds a reference to its heap type.
inline void free_instance(PyObject* self) {
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(self));
  PyObject_Free(self);
  Py_DECREF(type);
}

}  // namespace hotloop
