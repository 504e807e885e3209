"""Turns what users pass into the arrays that the native code takes, or says why it cannot."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys = NDArray[np.uint64]
Floats = NDArray[np.float32]
Shape = tuple[int, ...]

_CACHE_LINE_BYTES = 64


def as_keys(keys: ArrayLike) -> Keys:
    """`keys` as contiguous uint64 of the same shape, with no copy if they are 64 bits wide."""
    array = np.asarray(keys)
    if array.dtype.kind not in "iu":
        if hasattr(keys, "dtype") and array.dtype != object and array.size:
            raise TypeError(f"keys must be integers, not {array.dtype}")
        # NumPy makes floats of a list that holds both negative numbers and ones from 2**63 up.
        objects = np.asarray(keys, dtype=object)
        return np.array([_as_key(key) for key in objects.flat], np.uint64).reshape(objects.shape)
    wide = np.int64 if array.dtype.kind == "i" else np.uint64
    return _contiguous(array, wide).view(np.uint64)


def _as_key(key: Any) -> int:
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        raise TypeError(f"keys must be integers, not {type(key).__name__}")
    number = operator.index(key)
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"key {number} does not fit in 64 bits")
    return number % 2**64


def as_floats(name: str, values: ArrayLike, shape: Shape) -> Floats:
    """`values` as contiguous float32 of exactly `shape`, with no copy if they are that."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}")
    if array.shape != shape and not (array.shape == (0,) and 0 in shape):
        raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
    # What overflows becomes infinite, which the table refuses by key.
    with np.errstate(over="ignore"):
        return _contiguous(array, np.float32)


def check_out(out: object, shape: Shape, keys: ArrayLike) -> None:
    """Checks that `out` can take the rows of `keys`."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.dtype != np.float32:
        raise TypeError(f"out must be float32, not {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, expected {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if np.shares_memory(out, keys):
        raise ValueError("out overlaps keys")


def empty_rows(shape: Shape) -> Floats:
    """An array to be filled. It starts on a cache line, so that no row spans more than it must."""
    size = 4 * math.prod(shape)
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(np.float32).reshape(shape)


def is_plain(array: NDArray[Any]) -> bool:
    """Whether the native code can use the memory of `array` as it is."""
    return array.flags.c_contiguous and array.flags.aligned


def _contiguous(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    return array if array.dtype == dtype and is_plain(array) else array.astype(dtype, order="C")
