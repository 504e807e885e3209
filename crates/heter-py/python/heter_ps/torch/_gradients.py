"""The gradients that a table has collected since its last step."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch

from heter_ps._arrays import Floats, empty_rows
from heter_ps._store import Request
from heter_ps._table import Table
from heter_ps.torch._inputs import Read

#: A table that no optimizer has claimed warns after this many backward passes.
_UNCLAIMED_PASSES = 64

#: A buffer of this size is kept in any case.
_KEPT_FLOATS = 1 << 20

_COLLECTED: WeakKeyDictionary[Table, Gradients] = WeakKeyDictionary()


class Gradients:
    """Gradients end to end in one buffer, which torch sees as the `.grad` of `parameter`.

    They are copies: autograd hands one tensor to several consumers, who may change it in place.
    """

    def __init__(self, table: Table) -> None:
        self.claimed = False
        #: Stands for the table in an optimizer's `param_groups`. Only its `.grad` has a meaning.
        self.parameter = torch.empty(0, dtype=torch.float32, device="cpu")
        self.ranks = table._store.ranks
        self._lock = threading.Lock()
        self._buffer = empty_rows((0,))
        self._requests: list[Request] = []
        self._show(0)

    @staticmethod
    def of(table: Table) -> Gradients:
        return _COLLECTED.get(table) or _COLLECTED.setdefault(table, Gradients(table))

    @property
    def values(self) -> Floats:
        return self._buffer[: self._used]

    def add(self, read: Read, grad: torch.Tensor) -> None:
        with self._lock:
            end = self._used + grad.numel()
            if end > len(self._buffer):
                larger = empty_rows((max(end, 2 * self._used),))
                larger[: self._used] = self.values
                self._buffer = larger
            copy = torch.from_numpy(self._buffer[self._used : end]).view(grad.shape)
            if self.ranks is None:
                copy.copy_(grad)
            else:
                # The table sums over ranks, and DistributedDataParallel takes the mean.
                torch.div(grad, self.ranks.size, out=copy)
            self._requests.append(read.request(self._buffer[self._used : end]))
            self._show(end)
        if len(self._requests) == _UNCLAIMED_PASSES and not self.claimed:
            warnings.warn(
                f"table {read.table.name!r} collects gradients that nothing applies: step a "
                "SparseOptimizer, or freeze its module with requires_grad_(False)",
                stacklevel=1,
            )

    def requests(self) -> list[Request]:
        """The pushes that apply these gradients."""
        pushes, start = [], 0
        for request in self._requests:
            pushes.append(request._replace(rows=self._buffer[start : start + request.rows.size]))
            start += request.rows.size
        return pushes

    def clear(self) -> None:
        with self._lock:
            if self._requests:
                self._requests = []
                # What one huge batch needed is not kept for ordinary ones.
                if len(self._buffer) > max(_KEPT_FLOATS, 8 * self._used):
                    self._buffer = empty_rows((0,))
                self._show(0)

    def _show(self, used: int) -> None:
        self._used = used
        grad = torch.from_numpy(self.values).as_subclass(_Grad)
        grad.owner = ref(self)
        self.parameter.data = self.parameter.new_zeros(()).expand(used)
        self.parameter.grad = grad


class _Grad(torch.Tensor):
    """A gradient that takes part in `GradScaler`'s check for overflow.

    The scaler decides on each rank alone, and does not tell an optimizer that it skips. But ranks
    must skip together and keep one scale, and overflowed gradients must not reach the next step.
    """

    owner: ref[Gradients]

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        checking = func is torch._amp_foreach_non_finite_check_and_unscale_
        if checking and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            # The scaler copies its scale to the host without waiting for it.
            torch.cuda.synchronize()
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
        if checking:
            grads, overflowed, _ = args
            owners = [owner for g in grads if isinstance(g, cls) and (owner := g.owner())]
            for ranks in dict.fromkeys(owner.ranks for owner in owners if owner.ranks):
                overflowed.fill_(*ranks.group.max("GradScaler", [bool(overflowed)]))
            if overflowed:
                for owner in owners:
                    owner.clear()
        return result
