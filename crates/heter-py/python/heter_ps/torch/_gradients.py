"""The gradients that a table has collected since its last step."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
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
from heter_ps.torch._inputs import LARGE_FLOATS, Read
from heter_ps.torch._ranks import ranks_of
from heter_ps.torch._tensor_inputs import AnyRead

#: A table that no optimizer has claimed warns after this many backward passes.
_UNCLAIMED_PASSES = 64

_COLLECTED: WeakKeyDictionary[Table, Gradients] = WeakKeyDictionary()

UNCLAIMED = (
    "table {!r} collects gradients that nothing applies: step a heter_ps.torch.SparseOptimizer, "
    "or freeze its module with requires_grad_(False)"
)


@dataclass(eq=False, slots=True)
class Pass:
    """The gradients of one read."""

    #: Their push. It has a copy: autograd hands one tensor to consumers who may change it in place.
    request: Request | TensorRequest
    #: The module's anchor, and the backward pass that brought them.
    anchor: object
    task: int
    #: The buffer of that copy, if it is large and in host memory.
    room: Floats | None = None
    #: Whether another optimizer has stepped since, whose `zero_grad` must then leave them.
    is_sealed: bool = False
    #: Whether a `GradScaler` has unscaled them.
    is_unscaled: bool = False

    @property
    def values(self) -> Tensor:
        """The gradients, to be changed in place."""
        rows = self.request.rows
        return rows if isinstance(rows, Tensor) else torch.from_numpy(rows)


class Gradients:
    """The passes of one table, in the order of their arrival."""

    def __init__(self, table: Table) -> None:
        self.name, self.dim, self.ranks = table.name, table.dim, ranks_of(table._store)
        self.claimed = False
        self.passes: list[Pass] = []
        self._store = table._store
        #: The buffers of the last step, since new pages cost as much as the copy into them.
        self._spares: list[Floats] = []

    @staticmethod
    def of(table: Table) -> Gradients:
        return _COLLECTED.get(table) or _COLLECTED.setdefault(table, Gradients(table))

    def add(self, read: AnyRead, grad: Tensor, anchor: object, task: int) -> None:
        floats = grad.numel()
        if isinstance(read, Read) and (floats >= LARGE_FLOATS or type(grad) is not Tensor):
            room = self._room(floats)
            own = Pass(read.request(room[:floats]), anchor, task, room)
            own.values.view(grad.shape).copy_(grad.detach())
        else:
            own = Pass(read.push_of(grad), anchor, task)
        if self.ranks is not None:
            # The table sums over ranks, and DistributedDataParallel takes the mean.
            own.values.div_(self.ranks.size)
        self.passes.append(own)
        if len(self.passes) == _UNCLAIMED_PASSES and not self.claimed:
            warnings.warn(UNCLAIMED.format(self.name), stacklevel=1)

    def _room(self, floats: int) -> Floats:
        with suppress(IndexError):
            spare = self._spares.pop(0)
            # What one huge batch needed is not kept for ordinary ones.
            if floats <= len(spare) <= 8 * floats:
                return spare
        return empty_rows((floats,))

    def requests(self) -> list[Request | TensorRequest]:
        """The pushes that apply these gradients, where the table lies now."""
        if self._store.placement.gpu is None:
            return [_cuda.as_arrays(one.request) for one in self.passes]
        return [self._as_tensors(one) for one in self.passes]

    def _as_tensors(self, one: Pass) -> TensorRequest:
        return _cuda.as_tensors(one.request, _cuda.memory_of(self._store) or _cuda.CPU)

    def clear(self) -> None:
        if passes := self.passes:
            self.passes, self._spares = [], [one.room for one in passes if one.room is not None]

    def drop(self, is_dropped: Callable[[Pass], bool]) -> None:
        self.passes = [one for one in self.passes if not is_dropped(one)]

    def scale(self, factor: float) -> None:
        for one in self.passes if factor != 1 else ():
            one.values.mul_(factor)

    def unscale(self, factor: float) -> bool:
        """Scales what no earlier call has, and says whether that is finite."""
        scaled = [one.values.mul_(factor) for one in self.passes if not one.is_unscaled]
        for one in self.passes:
            one.is_unscaled = True
        return all(bool(values.isfinite().all()) for values in scaled)

    def norm(self, order: float) -> float:
        """The norm of the gradients, once they are summed by key over all ranks."""
        pushes = map(self._as_tensors, self.passes)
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
