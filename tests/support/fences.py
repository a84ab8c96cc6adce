"""Arrays that a kernel cannot read past without a crash."""

import ctypes
import mmap

import numpy as np


def fenced(array, at_end):
    """A read-only copy that touches an unreadable page."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    start = page + (size - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    assert protect(memory.ctypes.data, len(memory), 0) == protect(memory.ctypes.data + page, size, mmap.PROT_READ) == 0
    return copy
