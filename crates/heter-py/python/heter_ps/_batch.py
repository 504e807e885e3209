"""The arguments of a `Table`'s pull, lookup or push as a request, on the host or on a GPU."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from heter_ps import _device, _native
from heter_ps._arrays import Shape, as_floats, as_keys, check_out, empty_rows, is_plain
from heter_ps._device import FLOATS, INTEGERS, Borrowing, DeviceRequest, is_on_device
from heter_ps._store import Absent, Request


class BatchOptions(TypedDict, total=False):
    """The keywords of `Table.pull`, `lookup` and `push`. The arrays lie where the keys do."""

    #: Groups keys of one dimension into bags, each of which has one pooled row. Bag `i` holds
    #: `keys[offsets[i]:offsets[i + 1]]`, so they rise from 0 to the number of keys.
    offsets: Any
    #: How a bag is pooled. The default is "sum". An empty one gives zeros.
    mode: Literal["sum", "mean"]
    #: With `offsets`, a factor for the row of each key.
    weights: Any
    #: For arrays on a GPU: the stream on which the call acts, or its handle. The default is that of
    #: the arrays: for torch, the current one. If one names none, the call waits for its end.
    stream: Any


def _bags(options: BatchOptions) -> tuple[Any, bool, Any]:
    """The offsets, whether the pooling is a mean, and the weights."""
    known = BatchOptions.__annotations__
    for option in options.keys() - known.keys():
        raise TypeError(f"there is no option {option!r} (a batch has: {', '.join(known)})")
    offsets, mode, weights = options.get("offsets"), options.get("mode"), options.get("weights")
    if mode not in (None, "sum", "mean"):
        raise ValueError(f"mode must be 'sum' or 'mean', not {mode!r}")
    if offsets is None and (mode is not None or weights is not None):
        raise ValueError("mode and weights are for bags: give offsets too")
    return offsets, mode == "mean", weights


def _shape(keys: Shape, offsets: Shape | None, dim: int) -> Shape:
    """The shape of the rows."""
    if offsets is None:
        return (*keys, dim)
    if len(keys) != 1 or len(offsets) != 1 or not offsets[0]:
        raise ValueError(
            f"bags need keys of one dimension and one more offset than there are bags, but keys "
            f"has shape {keys} and offsets {offsets}"
        )
    return (offsets[0] - 1, dim)


def on_host(name: str, array: Any) -> Any:
    """`array`, or NumPy's view of it if it has nothing but DLPack."""
    if type(array) is np.ndarray:
        return array
    if is_on_device(array):
        raise TypeError(f"{name} lies on a GPU, and the keys in host memory")
    only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
    return np.from_dlpack(array) if only_dlpack else array


_NO_ROWS = empty_rows((0,))


def _host_request(table: str, dim: int, given: Any, options: BatchOptions) -> tuple[Request, Shape]:
    keys = as_keys(on_host("keys", given))
    if not options:
        return Request(table, keys, _NO_ROWS), (*keys.shape, dim)
    offsets, mean, weights = _bags(options)
    if options.get("stream") is not None:
        raise TypeError("stream is for arrays on a GPU, and the keys lie in host memory")
    if offsets is not None:
        offsets = _as_offsets(np.asarray(on_host("offsets", offsets)))
    if weights is not None:
        weights = as_floats("weights", on_host("weights", weights), keys.shape)
    shape = _shape(keys.shape, None if offsets is None else offsets.shape, dim)
    return Request(table, keys, _NO_ROWS, offsets, mean, weights), shape


def _as_offsets(array: NDArray[Any]) -> NDArray[np.uint64]:
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"offsets must be integers, not {array.dtype}")
    return as_keys(array)


def _device_request(
    table: str, dim: int, given: Any, name: str, rows: Any, options: BatchOptions
) -> tuple[Borrowing, DeviceRequest, Any]:
    """Without `rows`, it makes an array for them."""
    offsets, mean, weights = _bags(options)
    arrays = Borrowing(options.get("stream"))
    keys = arrays.view("keys", given, INTEGERS)
    bounds = None if offsets is None else arrays.view("offsets", offsets, INTEGERS)
    factors = None if weights is None else arrays.view("weights", weights, FLOATS)
    if factors and factors.shape != keys.shape:
        raise ValueError(f"weights has shape {factors.shape}, expected {keys.shape}")
    shape = _shape(keys.shape, bounds.shape if bounds else None, dim)
    if rows is None and name == "out":
        rows = _device.empty_beside(given, shape)
    values = arrays.view(name, rows, FLOATS, writes=name == "out")
    if values.shape != shape:
        raise ValueError(f"{name} has shape {values.shape}, expected {shape}")
    for other, view in (("keys", keys), ("offsets", bounds), ("weights", factors)):
        if name == "out" and view and _device.overlap(values, view):
            raise ValueError(f"out overlaps {other}")
    spans = [view.span if view else None for view in (bounds, factors)]
    return arrays, DeviceRequest(table, keys.span, values.span, spans[0], mean, spans[1]), rows


def read(
    store: _native.Store, table: str, dim: int, keys: Any, out: Any, absent: Absent, options: Any
) -> Any:
    """A pull or a lookup, which gives `out` or a new array."""
    if is_on_device(keys):
        arrays, on_device, out = _device_request(table, dim, keys, "out", out, options)
        store.pull_on_device(arrays.call(on_device), absent)
        return out
    request, shape = _host_request(table, dim, keys, options)
    target = None
    if out is not None:
        target = on_host("out", out)
        if not isinstance(target, np.ndarray) and hasattr(target, "__dlpack__"):
            target = np.from_dlpack(target)
        check_out(target, shape, keys if isinstance(keys, np.ndarray) else request.keys)
    rows = target if target is not None and is_plain(target) else empty_rows(shape)
    store.pull([request._replace(rows=rows)], absent)
    if target is not None and target is not rows:
        target[...] = rows
    return rows if out is None else out


def push(store: _native.Store, table: str, dim: int, keys: Any, grads: Any, options: Any) -> bool:
    if is_on_device(keys):
        arrays, on_device, _ = _device_request(table, dim, keys, "grads", grads, options)
        return _native.push_together([(store, [], arrays.call(on_device))])
    request, shape = _host_request(table, dim, keys, options)
    request = request._replace(rows=as_floats("grads", on_host("grads", grads), shape))
    return _native.push_together([(store, [request], None)])


def copied(store: _native.Store, name: str, array: Any, dtypes: tuple[str, ...]) -> Any:
    """`array` in host memory, wherever it lies."""
    if is_on_device(array):
        return _device.to_host(store, name, array, dtypes)
    return on_host(name, array)
