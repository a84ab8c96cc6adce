#include "python/import.h"

#include <cstring>

namespace hotloop {
namespace {

// The leading fields of NumPy's structs, which 1.x and 2.x share. Mirrored so that one build serves both.
struct NumpyDescr {
  PyObject_HEAD
  PyTypeObject* scalar_type;
  char kind, letter, byte_order;
};
struct NumpyArray {
  PyObject_HEAD
  const char* data;
  int ndim;
  const Py_ssize_t *shape, *strides;
  PyObject* base;
  NumpyDescr* descr;
};

// The parts of the DLPack 1.x ABI that are used here.
struct DlTensor {
  const char* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};
struct DlVersionedTensor {
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  DlTensor tensor;
};
struct DlExchangeApi {
  uint32_t major, minor;
  void *previous, *allocate, *export_managed, *import_managed;
  int (*view)(void* object, DlTensor* out);
};
enum DlCode : uint8_t { kDlInt = 0, kDlUInt = 1, kDlFloat = 2, kDlBfloat = 4, kDlBool = 6 };
constexpr int32_t kDlCpu = 1;

PyObject *numpy_type, *numpy_bfloat16;

bool set_dtype(int code, int bits, Array& out) {
  const int step = bits == 8 ? 0 : bits == 16 ? 1 : bits == 32 ? 2 : bits == 64 ? 3 : -1;
  if (step < 0) return false;
  if (code == kDlInt) out.dtype = DType(int(DType::i8) + step);
  else if (code == kDlUInt) out.dtype = DType(int(DType::u8) + step);
  else if (code == kDlFloat && step > 0) out.dtype = step == 1 ? DType::f16 : step == 2 ? DType::f32 : DType::f64;
  else if (code == kDlBfloat && bits == 16) out.dtype = DType::bf16;
  else if (code == kDlBool && bits == 8) out.dtype = DType::boolean;
  else return false;
  return true;
}

bool set_numpy_dtype(const NumpyDescr* descr, Array& out) {
  if (reinterpret_cast<const PyObject*>(descr) == numpy_bfloat16) return set_dtype(kDlBfloat, 16, out);
  if (descr->byte_order == '>') return false;
  const int integer = descr->kind == 'i' ? kDlInt : descr->kind == 'u' ? kDlUInt : -1;
  const int real = descr->kind == 'f' ? kDlFloat : -1;
  switch (descr->letter) {
    case 'f': return set_dtype(real, 32, out);
    case 'd': return set_dtype(real, 64, out);
    case 'e': return set_dtype(real, 16, out);
    case 'l': case 'L': return set_dtype(integer, 8 * sizeof(long), out);
    case 'q': case 'Q': return set_dtype(integer, 64, out);
    case 'i': case 'I': return set_dtype(integer, 32, out);
    case 'h': case 'H': return set_dtype(integer, 16, out);
    case 'b': case 'B': return set_dtype(integer, 8, out);
    case '?': return set_dtype(descr->kind == 'b' ? kDlBool : -1, 8, out);
    default: return false;
  }
}

bool import_numpy(const NumpyArray& array, Array& out) {
  if (array.ndim > kMaxAxes || !set_numpy_dtype(array.descr, out)) return false;
  out.data = array.data;
  out.ndim = array.ndim;
  for (int d = 0; d < array.ndim; ++d) out.shape[d] = array.shape[d], out.strides[d] = array.strides[d];
  return true;
}

template <class T>
bool import_number(T value, DType dtype, Array& out) {
  std::memcpy(out.number, &value, sizeof value);
  out.data = out.number, out.dtype = dtype, out.ndim = 0;
  return !PyErr_Occurred();
}

// Only torch's own two types: a subclass may hold other values than its memory does.
struct Torch {
  PyObject *tensor = nullptr, *parameter = nullptr, *is_neg = nullptr, *storage_offset = nullptr,
           *untyped_storage = nullptr, *nbytes = nullptr;
  const DlExchangeApi* api = nullptr;

  bool owns(PyTypeObject* type) {
    if (!tensor && has_torchs_name(type)) find();
    return api && (reinterpret_cast<PyObject*>(type) == tensor || reinterpret_cast<PyObject*>(type) == parameter);
  }

  static bool has_torchs_name(PyTypeObject* type) {
    PyObject* name = PyObject_GetAttrString(reinterpret_cast<PyObject*>(type), "__name__");
    const auto is = [&](const char* text) { return PyUnicode_CompareWithASCIIString(name, text) == 0; };
    const bool found = name && PyUnicode_Check(name) && (is("Tensor") || is("Parameter"));
    Py_XDECREF(name);
    return found;
  }

  // The references are kept for the life of the process.
  void find() {
    const auto attribute = [](PyObject* owner, const char* name) {
      PyObject* value = owner ? PyObject_GetAttrString(owner, name) : nullptr;
      PyErr_Clear();
      return value;
    };
    PyObject* modules = PyImport_GetModuleDict();
    tensor = attribute(PyDict_GetItemString(modules, "torch"), "Tensor");
    parameter = attribute(PyDict_GetItemString(modules, "torch.nn"), "Parameter");
    is_neg = attribute(tensor, "is_neg");
    storage_offset = attribute(tensor, "storage_offset");
    untyped_storage = attribute(tensor, "untyped_storage");
    nbytes = attribute(attribute(PyDict_GetItemString(modules, "torch"), "UntypedStorage"), "nbytes");
    PyObject* capsule = attribute(tensor, "__dlpack_c_exchange_api__");
    if (!is_neg || !storage_offset || !untyped_storage || !nbytes) return;
    if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return;
    const auto* table = static_cast<const DlExchangeApi*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    if (table->major == 1 && table->view) api = table;
  }

  static PyObject* call(PyObject* method, PyObject* object) { return PyObject_Vectorcall(method, &object, 1, nullptr); }

  // -1 on an error.
  static long long ask(PyObject* method, PyObject* object) {
    PyObject* answer = call(method, object);
    const long long value = answer ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    return value;
  }

  bool import(PyObject* object, Array& out) const {
    DlTensor view;
    // The exchange API ignores the negative-view bit, and gives a null pointer for fake and zero tensors.
    if (ask(is_neg, object) != 0 || api->view(object, &view) != 0) return false;
    if (!view.data || !view.strides || view.device_type != kDlCpu || view.lanes != 1) return false;
    if (view.ndim > kMaxAxes || !set_dtype(view.code, view.bits, out)) return false;
    const int size = view.bits / 8;
    out.data = view.data + view.byte_offset;
    out.ndim = view.ndim;
    for (int d = 0; d < view.ndim; ++d) out.shape[d] = view.shape[d], out.strides[d] = view.strides[d] * size;
    return lies_in_storage(object, out, size);
  }

  // Storage can be resized under its views. Freed storage, as FSDP leaves it, shows as a bare offset for an
  // address. Asking for the size would double a small update's time, so only large views are checked against it.
  bool lies_in_storage(PyObject* object, const Array& view, int size) const {
    constexpr int64_t kLargeView = 1 << 16;
    const auto address = reinterpret_cast<uintptr_t>(view.data);
    int64_t extent = size;
    for (int d = 0; d < view.ndim; ++d) extent += (view.shape[d] - 1) * view.strides[d];
    if (extent < kLargeView && address >= uint64_t{1} << 40) return true;
    const long long offset = ask(storage_offset, object) * size;
    if (offset < 0 || address == uint64_t(offset)) return false;
    if (extent < kLargeView) return true;
    PyObject* storage = call(untyped_storage, object);
    const bool fits = storage && offset + extent <= ask(nbytes, storage);
    Py_XDECREF(storage);
    return fits;
  }
} torch;

}  // namespace

void register_numpy(PyObject* ndarray_type, PyObject* bfloat16) {
  numpy_type = Py_NewRef(ndarray_type);
  numpy_bfloat16 = Py_NewRef(bfloat16);
}

bool import_array(PyObject* object, Array& out) {
  PyTypeObject* type = Py_TYPE(object);
  if (reinterpret_cast<PyObject*>(type) == numpy_type) return import_numpy(*reinterpret_cast<NumpyArray*>(object), out);
  if (type == &PyFloat_Type) return import_number(PyFloat_AsDouble(object), DType::f64, out);
  if (type == &PyLong_Type && import_number(PyLong_AsLongLong(object), DType::i64, out)) return true;
  if (type != &PyLong_Type && torch.owns(type) && torch.import(object, out)) return true;
  PyErr_Clear();
  return false;
}

bool disguise_bfloat16(PyObject* capsule) {
  DlTensor* tensor = nullptr;
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    tensor = static_cast<DlTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    auto* versioned = static_cast<DlVersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (versioned->major == 1) tensor = &versioned->tensor;
  }
  if (!tensor || tensor->code != kDlBfloat || tensor->bits != 16) return false;
  tensor->code = kDlUInt;
  return true;
}

}  // namespace hotloop
