"""Turns the tensors that modules take into keys and bags."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heter_ps import _native
from heter_ps._arrays import Floats, Keys, Shape, as_keys, empty_rows
from heter_ps._store import Request
from heter_ps._table import Table

Mode = Literal["sum", "mean"]

#: From so many floats on, it pays to align rows and to copy them with torch's threads.
LARGE_FLOATS = 1 << 16


class Feature(NamedTuple):
    """One table's part of a forward pass, as the caller gave it."""

    table: Table
    keys: Any
    offsets: Any = None
    weights: Any = None
    #: Without one, each key gives a row.
    mode: Mode | None = None
    padding: int | None = None
    #: Whether the offsets end with the number of keys.
    has_last: bool = False
    #: Which of how many equal runs of the bags are its own, as in a `KeyedJaggedTensor`.
    part: tuple[int, int] | None = None
    #: What errors call it.
    name: str | None = None


@dataclass(slots=True)
class Read:
    """A `Feature` as a table takes it. Its keys may be the caller's own, until it is `kept`."""

    table: Table
    keys: Keys
    #: One more than there are bags. Without them, each key gives a row.
    offsets: NDArray[np.int64] | None = None
    mode: Mode = "sum"
    #: A factor for each key.
    weights: Tensor | None = None

    @property
    def shape(self) -> Shape:
        """The shape of the result."""
        rows = self.keys.shape if self.offsets is None else (len(self.offsets) - 1,)
        return (*rows, self.table.dim)

    def kept(self) -> Read:
        """This read for a later push, before which the caller may reuse its tensors."""
        self.keys = self.keys.copy()
        return self

    def request(self, rows: Floats | None = None) -> Request:
        """The push of the gradients in `rows`, or a pull that has new ones to fill."""
        table, keys, offsets, weights = self.table, self.keys, self.offsets, self.weights
        if rows is None:
            shape = (*keys.shape, table._dim) if offsets is None else (len(offsets) - 1, table._dim)
            is_small = math.prod(shape) < LARGE_FLOATS
            rows = np.empty(shape, np.float32) if is_small else empty_rows(shape)
        if offsets is None:
            return Request(table._name, keys, rows)
        factors = None if weights is None else weights.numpy()
        bounds = offsets.view(np.uint64)
        return Request(table._name, keys, rows, bounds, self.mode == "mean", factors)

    def push_of(self, grad: Tensor) -> Request:
        """The push of a copy of `grad`."""
        is_plain = grad.is_cpu and not grad.requires_grad and not grad.is_neg()
        return self.request(grad.numpy(force=not is_plain).copy())

    def without(self, padding: int) -> Read:
        """This read as if the key `padding` had never been in it."""
        return self._with(self.keys.reshape(-1) != as_keys(padding))

    def only(self, kept: Tensor) -> Read:
        """A read whose gradients reach the `kept` keys as those of this one do, and no others."""
        if self.offsets is None or self.mode == "sum":
            return self._with(kept.numpy())
        lengths = np.diff(self.offsets)
        shares = torch.from_numpy(1 / np.repeat(lengths, lengths).astype(np.float32))
        return replace(self, mode="sum", weights=shares)._with(kept.numpy())

    def bags(self) -> Tensor:
        """The bag of each key."""
        assert self.offsets is not None
        return torch.from_numpy(np.repeat(np.arange(self.shape[0]), np.diff(self.offsets)))

    def _with(self, kept: NDArray[np.bool_]) -> Read:
        # Without bags, each key is one, which is left empty.
        offsets = np.concatenate([[0], kept.cumsum()])
        offsets = offsets if self.offsets is None else offsets[self.offsets]
        weights = None if self.weights is None else self.weights[torch.from_numpy(kept)]
        return replace(self, keys=self.keys.reshape(-1)[kept], offsets=offsets, weights=weights)


def read_of(feature: Feature) -> Read:
    table, keys, offsets, weights, mode, padding, has_last, part, name = feature
    try:
        own = keys_of(keys)
        if mode is None:
            read = Read(table, own)
        else:
            check_bags(own.shape, offsets)
            factors = weights_of(weights, own.shape, mode)
            if offsets is None:
                starts = np.arange(len(own) + 1, dtype=np.int64) * own.shape[1]
                read = Read(table, own.reshape(-1), starts, mode, factors)
            else:
                read = Read(table, own, offsets_of(offsets, len(own), has_last), mode, factors)
        if part is not None:
            bounds = read.offsets
            if bounds is None:
                bounds = offsets_of(offsets, read.keys.size, has_last=True)
            read = _part_of(read, bounds, *part)
    except (TypeError, ValueError) as error:
        name_feature(error, name)
        raise
    return read if padding is None else read.without(padding)


def name_feature(error: Exception, feature: str | None) -> None:
    if feature is not None:
        error.args = (f"feature {feature!r}: {error}",)


def _part_of(read: Read, bounds: NDArray[np.int64], number: int, parts: int) -> Read:
    bags, extra = divmod(len(bounds) - 1, parts)
    if extra:
        raise ValueError(f"{len(bounds) - 1} bags do not divide among {parts} features")
    own = bounds[number * bags : (number + 1) * bags + 1]
    if read.offsets is None:
        places = np.arange(len(read.keys))
        return read._with((own[0] <= places) & (places < own[-1]))
    span = np.s_[own[0] : own[-1]]
    weights = None if read.weights is None else read.weights[span]
    return replace(read, keys=read.keys[span], offsets=own - own[0], weights=weights)


def check_mode(mode: Any) -> Mode:
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be 'sum' or 'mean', not {mode!r}")
    checked: Mode = mode
    return checked


def check_padding(padding_idx: int | None) -> int | None:
    if padding_idx is not None and as_keys(padding_idx).ndim:
        raise TypeError(f"padding_idx must be one key, not {padding_idx!r}")
    return padding_idx


def device_of(values: object) -> torch.device:
    return values.device if isinstance(values, Tensor) else torch.device("cpu")


def keys_of(values: Any) -> Keys:
    """`values` as contiguous keys, which may share their memory."""
    if _is_plain(values):
        array = values.numpy()
        return array.view(np.uint64) if array.flags.carray else as_keys(array)
    return as_keys(_on_host("keys", values))


def named_keys(feature: str, values: Any) -> NDArray[np.int64]:
    try:
        return keys_of(values).astype(np.int64)
    except (TypeError, ValueError) as error:
        name_feature(error, feature)
        raise


def offsets_of(values: Any, keys: int, has_last: bool) -> NDArray[np.int64]:
    """A private copy of the starts of bags over `keys` keys, followed by the end of the last."""
    if _is_plain(values):
        given = starts = values.numpy()
    else:
        given = np.asarray(_on_host("offsets", values))
        if given.dtype.kind not in "iu" and given.size:
            raise TypeError(f"offsets must be integers, not {given.dtype}")
        starts = given.astype(np.int64)
    if starts.ndim != 1:
        raise ValueError(f"offsets must have one dimension, not shape {starts.shape}")
    offsets = _native.rising_offsets(starts, keys, bool(has_last))
    if offsets is None:
        raise ValueError(f"offsets must rise from 0 to {keys}, the number of keys, but are {given}")
    return offsets


def weights_of(
    values: Any, shape: Shape, mode: Mode, device: torch.device | str = "cpu"
) -> Tensor | None:
    """A flat, private copy of per-sample weights, still attached to their graph."""
    if values is None:
        return None
    if mode != "sum":
        raise ValueError(f"per-sample weights need mode='sum', not {mode!r}")
    weights = torch.as_tensor(values)
    if weights.shape != shape:
        raise ValueError(f"the weights have shape {tuple(weights.shape)}, but the keys {shape}")
    return weights.reshape(-1).to(device, torch.float32, copy=True).contiguous()


def check_bags(shape: Shape, offsets: object) -> None:
    if len(shape) != (2 if offsets is None else 1):
        raise ValueError(
            "bags are either a 2-D input, or a 1-D input with offsets; this input has shape "
            f"{shape} and {'no offsets' if offsets is None else 'offsets'}"
        )


def _is_plain(values: Any) -> bool:
    """Whether `values` is the usual tensor, which needs no check and no conversion."""
    return type(values) is Tensor and values.dtype is torch.int64 and values.is_cpu


def _on_host(name: str, values: Any) -> Any:
    if not isinstance(values, Tensor):
        return values
    if not values.numel():
        return np.empty(values.shape, np.int64)
    if values.is_floating_point() or values.is_complex():
        raise TypeError(f"{name} must be integers, not {values.dtype}")
    return values.numpy(force=True)
