"""Keys and bags for a table on a GPU: what `_inputs.py` does in NumPy, done on their device.

The host learns sizes only. The table checks the bags that reach it; torch, whose failures on a GPU
end the process, is given only bags that were checked here.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heter_ps._arrays import Shape, as_keys
from heter_ps._table import Table
from heter_ps.torch import _cuda, _inputs
from heter_ps.torch._cuda import TensorRequest
from heter_ps.torch._inputs import Feature, Mode, Read


@dataclass(frozen=True)
class TensorRead:
    """The twin of `Read`. Its tensors are its own, contiguous, and on the table's device."""

    table: Table
    keys: Tensor
    offsets: Tensor | None = None
    mode: Mode = "sum"
    weights: Tensor | None = None

    @property
    def shape(self) -> Shape:
        """The shape of the result."""
        rows = self.keys.shape if self.offsets is None else (len(self.offsets) - 1,)
        return (*rows, self.table.dim)

    def kept(self) -> TensorRead:
        """This read for a later push."""
        return self

    def request(self, rows: Tensor) -> TensorRequest:
        """The pull that fills `rows`, or the push of the gradients in `rows`."""
        name, mean = self.table.name, self.mode == "mean"
        return TensorRequest(name, self.keys, rows, self.offsets, mean, self.weights)

    def push_of(self, grad: Tensor) -> TensorRequest:
        """The push of a copy of `grad`."""
        return self.request(_copy(grad.detach(), self.keys.device, torch.float32))

    def without(self, padding: int | None) -> TensorRead:
        """This read as if the key `padding` had never been in it."""
        if padding is None:
            return self
        return self._with(self.keys.reshape(-1) != int(as_keys(padding).view(np.int64)))

    def only(self, kept: Tensor) -> TensorRead:
        """A read whose gradients reach the `kept` keys as those of this one do, and no others."""
        if self.offsets is None or self.mode == "sum":
            return self._with(kept)
        shares = 1 / self.offsets.diff()[self.bags()].to(torch.float32)
        return replace(self, mode="sum", weights=shares)._with(kept)

    def bags(self) -> Tensor:
        """The bag of each key."""
        assert self.offsets is not None
        lengths = _checked(self.offsets, len(self.keys)).diff()
        return torch.repeat_interleave(lengths, output_size=len(self.keys))

    def _with(self, kept: Tensor) -> TensorRead:
        # Without bags, each key is one, which is left empty.
        offsets = torch.nn.functional.pad(kept.cumsum(0), (1, 0))
        if self.offsets is not None:
            offsets = offsets[_checked(self.offsets, len(kept))]
        weights = None if self.weights is None else self.weights[kept]
        return replace(self, keys=self.keys.reshape(-1)[kept], offsets=offsets, weights=weights)


AnyRead = Read | TensorRead


def read_of(feature: Feature) -> AnyRead:
    """`feature` as its table takes it, wherever that lies."""
    device = _cuda.memory_of(feature.table._store)
    if device is None:
        return _inputs.read_of(feature)
    try:
        return _read_on(device, feature).without(feature.padding)
    except (TypeError, ValueError) as error:
        _inputs.name_feature(error, feature.name)
        raise


def _read_on(device: torch.device, feature: Feature) -> TensorRead:
    table, given, offsets, weights, mode, _, has_last, part, _ = feature
    keys = integers("keys", given, device)
    if mode is None:
        read = TensorRead(table, keys)
    else:
        _inputs.check_bags(tuple(keys.shape), offsets)
        if offsets is None:
            bounds = torch.arange(len(keys) + 1, device=device) * keys.shape[1]
        else:
            bounds = offsets_of(offsets, keys, has_last=has_last)
        weights = _inputs.weights_of(weights, tuple(keys.shape), mode, device)
        read = TensorRead(table, keys.reshape(-1), bounds, mode, weights)
    if part is None:
        return read
    bounds = offsets_of(offsets, keys, has_last=True) if read.offsets is None else read.offsets
    (number, parts), (bags, extra) = part, divmod(len(bounds) - 1, part[1])
    if extra:
        raise ValueError(f"{len(bounds) - 1} bags do not divide among {parts} features")
    start, end = cuts_of(bounds, [number * bags, (number + 1) * bags], len(keys))
    if read.offsets is None:
        places = torch.arange(len(keys), device=device)
        return read._with((start <= places) & (places < end))
    own = bounds[number * bags : (number + 1) * bags + 1] - start
    weights = None if read.weights is None else read.weights[start:end]
    return replace(read, keys=keys[start:end], offsets=own, weights=weights)


def integers(name: str, values: Any, device: torch.device) -> Tensor:
    """A private, contiguous copy of `values` on `device`, as int64 of the same bits."""
    if not isinstance(values, Tensor):
        if name != "keys" and (array := np.asarray(values)).size and array.dtype.kind not in "iu":
            raise TypeError(f"{name} must be integers, not {array.dtype}")
        values = torch.tensor(_inputs.keys_of(values).view(np.int64))
    is_real = values.is_floating_point() or values.is_complex() or values.dtype == torch.bool
    if is_real and values.numel():
        raise TypeError(f"{name} must be integers, not {values.dtype}")
    signed = values.view(torch.int64) if values.dtype == torch.uint64 else values.detach()
    return _copy(signed, device, torch.int64)


def _copy(values: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    return values.to(device, dtype, copy=True, memory_format=torch.contiguous_format)


def offsets_of(values: Any, keys: Tensor, *, has_last: bool) -> Tensor:
    """The starts of bags over `keys`, followed by the end of the last. They are not checked yet."""
    starts = integers("offsets", values, keys.device)
    if starts.ndim != 1:
        raise ValueError(f"offsets must have one dimension, not shape {tuple(starts.shape)}")
    if has_last:
        return starts if len(starts) else _checked(starts, len(keys))
    return torch.nn.functional.pad(starts, (0, 1), value=len(keys))


def cuts_of(offsets: Tensor, bags: list[int], keys: int) -> list[int]:
    """Where each of `bags` starts. They rise, and the offsets are those of `keys` keys."""
    places = [0, *bags, len(offsets) - 1]
    cuts: list[int] = torch.stack([offsets[place] for place in places]).tolist()
    if cuts[0] or cuts[-1] != keys or cuts != sorted(cuts):
        _checked(offsets, keys)
    return cuts[1:-1]


def _checked(offsets: Tensor, keys: int) -> Tensor:
    """Waits for the check. Only offsets that fail it come to the host, which says what is wrong."""
    if (
        not len(offsets)
        or not (offsets[0] == 0) & (offsets[-1] == keys) & (offsets.diff() >= 0).all()
    ):
        _inputs.offsets_of(offsets, keys, has_last=True)
    return offsets
