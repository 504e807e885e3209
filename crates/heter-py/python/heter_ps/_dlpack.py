"""Reads where the array of a DLPack capsule lies, without taking it over."""

from __future__ import annotations

import ctypes
from typing import Any

#: The kinds of device whose memory a GPU owns: CUDA's own, and managed memory.
ON_A_GPU = (2, 13)

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY_OR_COPIED = 1 | 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_valid = _function("PyCapsule_IsValid", ctypes.c_int)
_pointer = _function("PyCapsule_GetPointer", ctypes.c_void_p)


def export(array: Any, stream: int) -> tuple[object, dict[str, Any]]:
    """A capsule of `array`, ready for work on `stream`, and its `__cuda_array_interface__`.

    The memory stays valid while the capsule lives, which gives it back when it goes.
    """
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    if _is_valid(capsule, b"dltensor_versioned"):
        versioned = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        if versioned.version[0] != 1:
            raise TypeError(f"its DLPack has version {versioned.version[0]}, and 1 was asked for")
        tensor, is_read_only = versioned.tensor, bool(versioned.flags & _READ_ONLY_OR_COPIED)
    else:
        tensor, is_read_only = _Tensor.from_address(_pointer(capsule, b"dltensor")), False
    lanes = "" if tensor.lanes == 1 else f"x{tensor.lanes}"
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return capsule, {
        "data": (tensor.data + tensor.byte_offset, is_read_only),
        "shape": tensor.shape[: tensor.ndim],
        "strides": strides and [stride * tensor.bits // 8 for stride in strides],
        "typestr": f"{_KINDS.get(tensor.code, 'other')}{tensor.bits}{lanes}",
    }
