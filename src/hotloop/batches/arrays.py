"""Turns whatever the user passes into a NumPy array, sharing its memory wherever that is possible."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import numpy as np

from hotloop import extension
from hotloop.batches.dtypes import BFLOAT16, Array

_DLPACK_CPU = 1
_TORCH_TYPES = {
    f"torch.{name}": np.dtype(name).str
    for name in "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split()  # noqa: SIM905
} | {"torch.bfloat16": np.dtype(np.uint16).str}


def as_array(value: Any, name: str) -> Array:
    """`value` as a plain ndarray of a dtype that the kernels read. `name` is for error messages."""
    return _with_known_dtype(value if type(value) is np.ndarray else _convert(value, name), name)


def _convert(value: Any, name: str) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _view_tensor(plain_tensor(value, name).cpu())
    if isinstance(value, np.ndarray):
        return _from_numpy_subclass(value, name)
    package = type(value).__module__.partition(".")[0]
    if package in ("jax", "jaxlib"):
        return _from_sequence(value, name)  # shares memory on the CPU, and is quicker than DLPack
    if hasattr(value, "to_dlpack_for_read"):
        return _from_mxnet(value)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, name)
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if isinstance(value, list | tuple) and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))):
        value = [_from_numpy_subclass(row, name) for row in value]
    return _from_sequence(value, name)


def _from_numpy_subclass(value: Array, name: str) -> Array:
    if np.any(getattr(value, "mask", False)):
        raise ValueError(
            f"{name} is a masked array with masked entries. Pass {name}.filled(0) with weight=~{name}.mask, "
            "or fill the target with ignore_index."
        )
    return np.asarray(value)


def _from_sequence(value: Any, name: str) -> Array:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{name} ({type(value).__name__}) cannot be read as one array: {error}\n"
            "Pass a concrete array or tensor, or lists of equal length."
        ) from error


class _Memory:
    """Shows NumPy a tensor's memory. Unlike `Tensor.numpy`, this leaves its storage resizable."""

    def __init__(self, tensor: Any, typestr: str) -> None:
        self.owner = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), True),
            "typestr": typestr,
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * tensor.element_size() for stride in tensor.stride()),
        }


def plain_tensor(tensor: Any, name: str) -> Any:
    """A torch tensor whose memory holds its values, in a dtype that the kernels read. It stays on its device."""
    torch = sys.modules["torch"]
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor. Pad it, and use ignore_index or weight for the padding.")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} has layout {tensor.layout}. Pass {name}.to_dense().")
    if tensor.is_quantized:
        raise TypeError(f"{name} is a quantized tensor. Pass {name}.dequantize().")
    if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = "meta tensor" if tensor.is_meta else type(tensor).__name__
        raise TypeError(
            f"{name} is a {kind}, which has no plain values to read. Pass an ordinary tensor "
            "(from a DTensor, .to_local() or .full_tensor())."
        )
    try:
        return _resolved(tensor.detach(), name).as_subclass(torch.Tensor)
    except RuntimeError as error:
        raise TypeError(
            f"{name} has no memory that can be read: {error}\nUpdate the metric outside vmap, grad and tracing."
        ) from error


def _resolved(tensor: Any, name: str) -> Any:
    if tensor._is_zerotensor():
        tensor = tensor.clone()
    if tensor.numel():
        last = tensor.storage_offset() + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.untyped_storage().nbytes() < (last + 1) * tensor.element_size() or not tensor.data_ptr():
            raise ValueError(
                f"{name} has no values in memory: its storage was freed, or it is being traced. "
                "Update the metric while the tensor holds its values."
            )
    tensor = tensor.resolve_neg()
    if str(tensor.dtype).startswith("torch.float8"):
        tensor = tensor.float()
    if str(tensor.dtype) not in _TORCH_TYPES:
        raise TypeError(f"{name} has dtype {tensor.dtype}. Convert it to a real float, integer or bool dtype.")
    return tensor


def _view_tensor(tensor: Any) -> Array:
    dtype = str(tensor.dtype)
    typestr = _TORCH_TYPES[dtype]
    array = np.asarray(_Memory(tensor, typestr)) if tensor.numel() else np.empty(tuple(tensor.shape), typestr)
    return array.view(BFLOAT16) if dtype == "torch.bfloat16" else array


class _Exporter:
    """Stands between NumPy and a DLPack producer, to let bfloat16 through."""

    def __init__(self, export: Any) -> None:
        self.export = export
        self.is_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.export(**options)
        self.is_bfloat16 = extension.HAS_EXTENSION and extension.core.disguise_bfloat16(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def array(self) -> Array:
        array: Array = np.from_dlpack(self)
        return array.view(BFLOAT16) if self.is_bfloat16 else array


def _from_dlpack(value: Any, name: str) -> Array:
    try:
        if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] == _DLPACK_CPU:
            return _Exporter(value.__dlpack__).array()
        if hasattr(value, "get"):  # CuPy
            return np.asarray(value.get())
        return _Exporter(lambda **_: value.__dlpack__(dl_device=(_DLPACK_CPU, 0), max_version=(1, 0))).array()
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        if hasattr(value, "__array__"):
            return _from_sequence(value, name)
        raise TypeError(f"{name} cannot be read through DLPack: {error}\nCopy it to a NumPy array first.") from error


def _from_mxnet(value: Any) -> Array:
    # MXNet 1.x exports no bool or empty array.
    exportable = value.stype == "default" and value.size > 0 and value.dtype != np.bool_
    if exportable and str(value.context).startswith("cpu("):
        return _Exporter(lambda **_: value.to_dlpack_for_read()).array()
    return np.asarray(value.asnumpy())


def _with_known_dtype(array: Array, name: str) -> Array:
    dtype = array.dtype
    if dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name:
        if dtype.name == "bfloat16":
            return array.view(BFLOAT16)
        return array.astype(np.int8 if "int" in dtype.name else np.float32)
    if dtype.kind in "fiub":
        return array.astype(np.float64 if dtype.char == "g" else dtype.newbyteorder("="), copy=False)
    if dtype == BFLOAT16:
        return array.view(BFLOAT16)
    if dtype.kind == "O":  # pandas gives these for mixed or nullable columns
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy 1.23 on ragged lists, which are refused below
            array = _from_sequence(array.tolist(), name)
        if array.dtype.kind in "fiub":
            return _with_known_dtype(array, name)
    example = next((f", such as {item!r:.60}" for item in array.flat if not isinstance(item, bool | float)), "")
    raise TypeError(
        f"{name} must hold real numbers, but has dtype {array.dtype}{example}. "
        "Give a metric of classes their names as classes=, or encode them as integers from 0; and drop or fill "
        "missing values."
    )
