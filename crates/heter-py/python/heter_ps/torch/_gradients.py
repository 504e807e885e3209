"""The gradients that a table has collected since its last step."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from heter_ps._arrays import Floats, empty_rows
from heter_ps._store import Request
from heter_ps._table import Table
from heter_ps.torch import _cuda
from heter_ps.torch._cuda import TensorRequest
from heter_ps.torch._inputs import Read
from heter_ps.torch._ranks import ranks_of
from heter_ps.torch._tensor_inputs import AnyRead

#: A table that no optimizer has claimed warns after this many backward passes.
_UNCLAIMED_PASSES = 64

#: A buffer of this size is kept in any case.
_KEPT_FLOATS = 1 << 20

_NO_ROWS = empty_rows((0,))
_NO_FLOATS = torch.from_numpy(_NO_ROWS)

_COLLECTED: WeakKeyDictionary[Table, Gradients] = WeakKeyDictionary()

UNCLAIMED = (
    "table {!r} collects gradients that nothing applies: step a heter_ps.torch.SparseOptimizer, "
    "or freeze its module with requires_grad_(False)"
)


@dataclass(eq=False, slots=True)
class Pass:
    """The gradients of one read."""

    request: Request | TensorRequest
    #: Where they lie in the buffer.
    span: slice
    #: The module's anchor, and the backward pass that brought them.
    anchor: object
    task: int
    #: Whether another optimizer has stepped since, whose `zero_grad` must then leave them.
    is_sealed: bool = False


class Gradients:
    """Gradients end to end in one buffer, on their table's device.

    They are copies: autograd hands one tensor to several consumers, who may change it in place.
    """

    def __init__(self, table: Table) -> None:
        self.name, self.dim, self.ranks = table.name, table.dim, ranks_of(table._store)
        self.claimed = False
        self.passes: list[Pass] = []
        self._lock, self._store = threading.Lock(), table._store
        self._buffer = _NO_FLOATS
        #: The floats in use, and those of them that a `GradScaler` has unscaled.
        self._used = self._unscaled = 0

    @staticmethod
    def of(table: Table) -> Gradients:
        return _COLLECTED.get(table) or _COLLECTED.setdefault(table, Gradients(table))

    def add(self, read: AnyRead, grad: Tensor, anchor: object, task: int) -> None:
        with self._lock:
            span = slice(self._used, self._used + grad.numel())
            self._fit(span.stop)
            copy = self._buffer[span].view(grad.shape)
            if self.ranks is None:
                copy.copy_(grad)
            else:
                # The table sums over ranks, and DistributedDataParallel takes the mean.
                torch.div(grad.to(copy.device), self.ranks.size, out=copy)
            request = read.request(_NO_ROWS) if isinstance(read, Read) else read.request(_NO_FLOATS)
            self.passes.append(Pass(request, span, anchor, task))
            self._used = span.stop
        if len(self.passes) == _UNCLAIMED_PASSES and not self.claimed:
            warnings.warn(UNCLAIMED.format(self.name), stacklevel=1)

    def _fit(self, floats: int) -> None:
        """Makes the buffer hold that many, where the table lies now."""
        device = _cuda.memory_of(self._store)
        is_there = self._buffer.is_cpu if device is None else self._buffer.device == device
        if floats > len(self._buffer) or not is_there:
            size = max(floats, 2 * self._used)
            if device is None:
                larger = torch.from_numpy(empty_rows((size,)))
            else:
                larger = torch.empty(size, dtype=torch.float32, device=device)
            larger[: self._used] = self._buffer[: self._used]
            self._buffer = larger

    def requests(self) -> list[Request | TensorRequest]:
        """The pushes that apply these gradients."""
        self._fit(self._used)
        placed = _cuda.as_arrays if self._store.placement.gpu is None else _cuda.as_tensors
        return [placed(one.request, self._buffer[one.span]) for one in self.passes]

    def clear(self) -> None:
        with self._lock:
            # What one huge batch needed is not kept for ordinary ones.
            if self._used and len(self._buffer) > max(_KEPT_FLOATS, 8 * self._used):
                self._buffer = _NO_FLOATS
            self.passes, self._used, self._unscaled = [], 0, 0

    def drop(self, is_dropped: Callable[[Pass], bool]) -> None:
        kept = [one for one in self.passes if not is_dropped(one)]
        if not kept:
            return self.clear()
        for one in filter(is_dropped, self.passes):
            self._buffer[one.span] = 0
        self.passes = kept

    def scale(self, factor: float) -> None:
        if factor != 1:
            self._buffer[: self._used].mul_(factor)

    def unscale(self, factor: float) -> bool:
        """Scales what no earlier call has, and says whether that is finite."""
        values = self._buffer[self._unscaled : self._used].mul_(factor)
        self._unscaled = self._used
        return bool(values.isfinite().all())

    def norm(self, order: float) -> float:
        """The norm of the gradients, once they are summed by key over all ranks."""
        pushes = [_cuda.as_tensors(one.request, self._buffer[one.span]) for one in self.passes]
        keys, sums = _sum_by_key([_by_key(one, self.dim) for one in pushes], self.dim)
        if self.ranks is None:
            return _norm(sums, order)
        keys, sums = keys.cpu(), sums.cpu()

        def shares(ranks: int) -> list[tuple[np.ndarray, Floats]]:
            # Any rule will do that gives a key to one rank.
            own = [keys % ranks == rank for rank in range(ranks)]
            return [(keys[is_own].numpy(), sums[is_own].numpy()) for is_own in own]

        dealt = self.ranks.deal("the gradients' norm", shares)
        _, sums = _sum_by_key([(torch.tensor(k), torch.tensor(v)) for k, v in dealt], self.dim)
        norms = self.ranks.gather("the gradients' norm", _norm(sums, order))
        return _norm(torch.tensor(norms, dtype=torch.float64), order)


def _norm(values: Tensor, order: float) -> float:
    if not (order > 0 or math.isnan(order)):
        raise ValueError(f"a table's gradients have no norm of order {order}")
    return float(torch.linalg.vector_norm(values, order)) if values.numel() else 0.0


def _by_key(request: TensorRequest, dim: int) -> tuple[Tensor, Tensor]:
    """Each key of a push with its own gradient."""
    keys, rows = request.keys.reshape(-1), request.rows.view(-1, dim)
    if request.offsets is None:
        return keys, rows
    lengths = request.offsets.diff()
    rows = rows / lengths[:, None] if request.mean else rows
    rows = rows.repeat_interleave(lengths, dim=0, output_size=len(keys))
    return keys, rows if request.weights is None else rows * request.weights[:, None]


def _sum_by_key(parts: list[tuple[Tensor, Tensor]], dim: int) -> tuple[Tensor, Tensor]:
    none = torch.empty(0, dtype=torch.int64, device=parts[0][0].device if parts else "cpu")
    keys, places = torch.unique(
        torch.cat([none, *(keys for keys, _ in parts)]), return_inverse=True
    )
    sums = torch.zeros(len(keys), dim, dtype=torch.float32, device=none.device)
    for own, (_, rows) in zip(places.split([len(keys) for keys, _ in parts]), parts, strict=False):
        sums.index_add_(0, own, rows)
    return keys, sums
