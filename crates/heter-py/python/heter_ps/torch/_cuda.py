"""Lends CUDA tensors to the tables on their GPU, on torch's current stream.

All that the modules ask of `torch.cuda` is here. The rest works on tensors of any device.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heter_ps._device import DeviceCall, DeviceRequest, Span
from heter_ps._store import Request, Store

CPU = torch.device("cpu")


class TensorRequest(NamedTuple):
    """A `Request` of contiguous tensors: int64 keys and offsets, and float32 rows and weights."""

    table: str
    keys: Tensor
    rows: Tensor
    offsets: Tensor | None = None
    mean: bool = False
    weights: Tensor | None = None


def memory_of(store: Store) -> torch.device | None:
    """The device of the tensors that the store's tables take, unless they take NumPy arrays."""
    gpu = store.placement.gpu
    return None if gpu is None else torch.device("cuda", gpu)


@contextmanager
def lend(store: Store, requests: Sequence[TensorRequest]) -> Iterator[DeviceCall]:
    """The call on `requests`, whose tensors lie in the `memory_of` the store."""
    stream = torch.cuda.current_stream(memory_of(store))

    def span(tensor: Tensor) -> Span:
        # It may have been made on another stream, and be freed before this one is done with it.
        tensor.record_stream(stream)
        return tensor.data_ptr(), tensor.numel()

    def spans(own: TensorRequest) -> DeviceRequest:
        offsets, weights = (
            None if one is None else span(one) for one in (own.offsets, own.weights)
        )
        return DeviceRequest(own.table, span(own.keys), span(own.rows), offsets, own.mean, weights)

    yield DeviceCall(list(map(spans, requests)), stream.cuda_stream)


def check_available(device: torch.device) -> None:
    """Raises for a GPU that torch cannot use, and names the cause."""
    if device.type == "cuda" and not torch.cuda.is_available():
        is_built = torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
        cause = (
            "torch finds no GPU or no driver" if is_built else "this torch is built without CUDA"
        )
        raise RuntimeError(f"a module cannot lie on {device}: {cause}")


def synchronize() -> None:
    """Waits for each GPU on which torch has tensors, whichever is the current one."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        for gpu in filter(torch.cuda.memory_reserved, range(torch.cuda.device_count())):
            torch.cuda.synchronize(gpu)


def as_tensors(request: Request | TensorRequest, device: torch.device) -> TensorRequest:
    """`request` on `device`."""

    def moved(values: Tensor | np.ndarray) -> Tensor:
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(
                values.view(np.int64) if values.dtype == np.uint64 else values
            )
        return values.to(device)

    table, keys, rows, offsets, mean, weights = request
    bounds, factors = (None if own is None else moved(own) for own in (offsets, weights))
    return TensorRequest(table, moved(keys), moved(rows), bounds, mean, factors)


def as_arrays(request: Request | TensorRequest) -> Request:
    """`request` in host memory."""
    if isinstance(request, Request):
        return request
    table, keys, rows, offsets, mean, weights = as_tensors(request, CPU)
    bounds = None if offsets is None else offsets.numpy().view(np.uint64)
    factors = None if weights is None else weights.numpy()
    return Request(table, keys.numpy().view(np.uint64), rows.numpy(), bounds, mean, factors)
