"""Device arrays of another library, made with the driver's own functions.

The tests in this folder also go into the GPU bundle, and so use nothing of pytest.
"""

import ctypes
import os
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np

CUDA = ctypes.CDLL(os.environ.get("HETER_CUDA", "libcuda.so.1"))


def call(name, *args):
    assert (status := getattr(CUDA, name)(*args)) == 0, f"{name} failed with {status}"


@contextmanager
def refused(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} with {text!r}")


def bytes_on_host():
    """What the stand-in has read from host memory and written there, since the last call."""
    call("heterSimTakeCounts", counts := (c_uint64 * 4)())
    return counts[2], counts[3]


class Stream:
    def __init__(self, gpu=0):
        self.context, self.handle = c_void_p(), c_void_p()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", byref(self.context), gpu)
        self.call("cuStreamCreate", byref(self.handle), 1)
        self.ptr = self.handle.value

    def call(self, name, *args):
        call("cuCtxSetCurrent", self.context)
        call(name, *args)

    def wait(self):
        self.call("cuStreamSynchronize", self.handle)


class Memory:
    """A copy of `values`, which is queued on `stream` and may not have arrived."""

    def __init__(self, stream, values):
        self.stream, self.like, self.address = stream, np.array(values, order="C"), c_uint64()
        stream.call("cuMemAlloc_v2", byref(self.address), c_size_t(self.like.nbytes or 1))
        self.set(self.like)

    def set(self, values):
        values = np.ascontiguousarray(values, self.like.dtype)
        self._copy("cuMemcpyHtoDAsync_v2", self.address, c_void_p(values.ctypes.data))

    def get(self):
        values = np.empty_like(self.like)
        self._copy("cuMemcpyDtoHAsync_v2", c_void_p(values.ctypes.data), self.address)
        self.stream.wait()
        return values

    def _copy(self, function, to, source):
        if self.like.size:
            self.stream.call(function, to, source, c_size_t(self.like.nbytes), self.stream.handle)


class Array(Memory):
    """As CuPy's: it has `__cuda_array_interface__`, with the entries of `changes`."""

    def __init__(self, stream, values, **changes):
        super().__init__(stream, values)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": self.like.shape,
            "typestr": self.like.dtype.str,
            "data": (self.address.value, False),
            "stream": stream.ptr,
            **changes,
        }


class Packed(Memory):
    """It has DLPack alone. NumPy writes the capsule, for an array that claims the GPU's address."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **version):
        self.stream.call("cuEventCreate", byref(event := c_void_p()), 2)
        self.stream.call("cuEventRecord", event, self.stream.handle)
        self.stream.call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        self.__array_interface__ = {
            **self.like.__array_interface__,
            "data": (self.address.value, not self.like.flags.writeable),
        }
        claimed = np.asarray(self)
        del self.__array_interface__
        return claimed.__dlpack__(**version)


class OldPacked(Packed):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)
