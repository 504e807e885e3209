"""Arrays in GPU memory that other libraries own, and the streams that order the work on them."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from heter_ps import _dlpack, _native
from heter_ps._arrays import Shape
from heter_ps._options import as_count

#: The address of a contiguous array, and its number of elements.
Span = tuple[int, int]

#: How both interfaces, and the driver, name the legacy default stream.
_DEFAULT_STREAM = 1

INTEGERS, FLOATS = ("int64", "uint64"), ("float32",)


class DeviceRequest(NamedTuple):
    """A `Request` whose arrays lie on a GPU."""

    table: str
    keys: Span
    rows: Span
    offsets: Span | None = None
    mean: bool = False
    weights: Span | None = None


class DeviceCall(NamedTuple):
    """Requests that act as work on `stream`. Whoever makes the call keeps the arrays alive."""

    requests: Sequence[DeviceRequest]
    stream: int
    #: Streams that have written the arrays, and will use them again.
    others: Sequence[int] = ()
    #: Whether the host waits for the work, since some array's stream is unknown.
    waits: bool = False


def as_gpu(device: object) -> int | None:
    """The number of the GPU that `device` names, or None for host memory."""
    if not (match := re.fullmatch(r"cpu|cuda(?::(\d{1,9}))?", str(device))):
        raise ValueError(f"device must be 'cpu' or like 'cuda:0', not {device!r}")
    return None if match[0] == "cpu" else int(match[1] or 0)


def is_on_device(array: Any) -> bool:
    if array is None or type(array) is np.ndarray:
        return False
    if _is_tensor(array):
        return bool(array.is_cuda)
    if hasattr(array, "__cuda_array_interface__"):
        return True
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _dlpack.ON_A_GPU


def _is_tensor(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


class View(NamedTuple):
    span: Span
    shape: Shape
    dtype: np.dtype[Any]


class Borrowing:
    """The arrays of one call. Its stream is the one given, or else that of the first array."""

    def __init__(self, stream: Any) -> None:
        self._stream = None if stream is None else _handle(stream)
        self._is_given = stream is not None
        self._others: set[int] = set()
        self._waits = False
        self._capsules: list[object] = []

    def view(self, name: str, array: Any, dtypes: Sequence[str], *, writes: bool = False) -> View:
        if not is_on_device(array):
            raise TypeError(f"{name} lies in host memory, and the other arrays on a GPU")
        interface = self._interface(array)
        dtype, shape = _dtype_name(interface["typestr"]), tuple(map(int, interface["shape"]))
        if dtype not in dtypes:
            raise TypeError(f"{name} on a GPU must be {' or '.join(dtypes)}, not {dtype}")
        address, is_read_only = interface["data"]
        if writes and is_read_only:
            raise ValueError(f"{name} is read-only")
        strides = interface.get("strides")
        if interface.get("mask") is not None or not _is_contiguous(shape, strides, dtype):
            raise ValueError(f"{name} on a GPU must be contiguous, and have no mask")
        return View((address or 0, math.prod(shape)), shape, np.dtype(dtype))

    def _interface(self, array: Any) -> dict[str, Any]:
        """Its `__cuda_array_interface__`, once the call follows its stream."""
        interface: dict[str, Any] | None
        if _is_tensor(array):
            # Torch's interface names no stream: its work is on the current one.
            current = sys.modules["torch"].cuda.current_stream(array.device)
            interface = {**array.detach().__cuda_array_interface__, "stream": _handle(current)}
        elif (interface := getattr(array, "__cuda_array_interface__", None)) is None:
            self._stream = self._stream or _DEFAULT_STREAM
            capsule, interface = _dlpack.export(array, self._stream)
            self._capsules.append(capsule)
        if (own := interface.get("stream")) is None:
            self._waits = not self._is_given
        elif self._stream is None:
            self._stream = _handle(own)
        elif _handle(own) != self._stream:
            self._others.add(_handle(own))
        return interface

    def call(self, request: DeviceRequest) -> DeviceCall:
        stream = self._stream or _DEFAULT_STREAM
        return DeviceCall([request], stream, sorted(self._others), self._waits)


def to_host(store: _native.Store, name: str, array: Any, dtypes: Sequence[str]) -> NDArray[Any]:
    """A copy of `array`, for the calls outside a step."""
    borrowing = Borrowing(None)
    (address, size), shape, dtype = borrowing.view(name, array, dtypes)
    data = store.download((address, size * dtype.itemsize), borrowing._stream or _DEFAULT_STREAM)
    return data.view(dtype).reshape(shape)


def empty_beside(keys: Any, shape: Shape) -> Any:
    """An array for the rows of `keys`, on their GPU."""
    if not _is_tensor(keys):
        raise TypeError(f"keys on a GPU need out=, a float32 array of shape {shape} on that GPU")
    return keys.new_empty(shape, dtype=sys.modules["torch"].float32)


def overlap(a: View, b: View) -> bool:
    ends = [own.span[0] + own.span[1] * own.dtype.itemsize for own in (a, b)]
    return max(a.span[0], b.span[0]) < min(ends)


def _handle(stream: Any) -> int:
    """The `CUstream` of a stream of torch, CuPy or cuda.core, or of its number."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return as_count("stream", handle) or _DEFAULT_STREAM


def _dtype_name(typestr: str) -> str:
    try:
        return str(np.dtype(typestr))
    except TypeError:
        return typestr


def _is_contiguous(shape: Shape, strides: Sequence[int] | None, dtype: str) -> bool:
    if not strides or 0 in shape:
        return True
    dense = [np.dtype(dtype).itemsize * math.prod(shape[at + 1 :]) for at in range(len(shape))]
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
