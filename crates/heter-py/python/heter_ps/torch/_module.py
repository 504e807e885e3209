"""What the modules share: the link from tables to autograd and to `state_dict`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from heter_ps._arrays import empty_rows
from heter_ps._table import Table
from heter_ps.torch._gradients import Gradients
from heter_ps.torch._inputs import Read
from heter_ps.torch._ranks import in_a_job


def _fetch(reads: Sequence[Read], *, create: bool) -> tuple[torch.Tensor, ...]:
    results = [empty_rows(read.shape) for read in reads]
    requests = [read.request(rows) for read, rows in zip(reads, results, strict=True)]
    reads[0].table._store.native.pull(requests, create)
    return tuple(map(torch.from_numpy, results))


#: The arrays of a table that a state_dict of format version 1 lacks.
_OPTIONAL = ("eviction", "admission.step", "admission.day")


class _Pull(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reads: Sequence[Read], _anchor: torch.Tensor) -> Any:
        ctx.reads = reads
        # A result that the loss does not use must not be pushed: zeros move a row under Adam.
        ctx.set_materialize_grads(False)
        return _fetch(reads, create=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[None, None]:
        for read, grad in zip(ctx.reads, grads, strict=True):
            if grad is not None:
                Gradients.of(read.table).add(read, grad)
        return None, None


class TableModule(nn.Module):
    """A module over tables that share one store."""

    def __init__(self, *, distributed: bool) -> None:
        super().__init__()
        self._distributed = distributed
        self._trainable = True
        self._dtype = torch.float32

    @property
    def tables(self) -> Mapping[str, Table]:
        """The module's tables, by name."""
        raise NotImplementedError

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws the tables. A frozen module creates no rows and collects nothing.

        Call it on this module: a parent's `requires_grad_` sees only parameters.
        """
        self._trainable = requires_grad
        return super().requires_grad_(requires_grad)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that this module's tables have collected."""
        for table in self.tables.values():
            Gradients.of(table).clear()
        super().zero_grad(set_to_none)

    def _read(self, reads: Sequence[Read], device: torch.device) -> list[torch.Tensor]:
        """The result of each of `reads`, from one call."""
        # The gradient of a weight needs its key's own row, so torch pools such bags.
        learned = [read.weights is not None and read.weights.requires_grad for read in reads]
        plain = [
            replace(read, offsets=None, weights=None) if unpooled else read
            for read, unpooled in zip(reads, learned, strict=True)
        ]
        if self.training and self._trainable and torch.is_grad_enabled():
            if self._distributed and not reads[0].table._store.ranks and in_a_job():
                raise RuntimeError(
                    "this module's tables are not sharded, so each rank would train its own: build "
                    "it after init_process_group, or with distributed=False"
                )
            # Autograd runs a backward pass only towards something that requires a gradient.
            anchor = torch.empty(0, dtype=torch.float32, device="cpu", requires_grad=True)
            results = _Pull.apply(plain, anchor)
        else:
            results = _fetch(plain, create=False)
        return [
            (_pool(read, rows) if unpooled else rows).to(device, self._dtype)
            for read, rows, unpooled in zip(reads, results, learned, strict=True)
        ]

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        # `.double()` and its kin choose the type of the results. Rows stay float32.
        self._dtype = fn(torch.empty(0, dtype=self._dtype, device="cpu")).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _prefix_of(self, table: Table) -> str:
        """What comes before the names of the table's entries in `state_dict`."""
        return f"tables.{table.name}."

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for table in self.tables.values():
            if table._store.ranks:
                warnings.warn(
                    "the state_dict of a sharded table has only this rank's rows: save it on every "
                    "rank, or call the table's save on every rank",
                    stacklevel=1,
                )
            for name, array in table._store.state(table.name).items():
                destination[prefix + self._prefix_of(table) + name] = torch.from_numpy(array)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        rest = dict(state_dict)
        for table in self.tables.values():
            own = prefix + self._prefix_of(table)
            names = table._store.state_names(table.name)
            found = {name: rest.pop(own + name) for name in names if own + name in rest}
            missing_keys += [own + name for name in names if name not in {*found, *_OPTIONAL}]
            if not found:
                continue
            try:
                arrays = {name: torch.as_tensor(v).numpy(force=True) for name, v in found.items()}
                table._store.load_state(table.name, arrays)
            except (TypeError, ValueError, RuntimeError) as error:
                # Every rank goes on to the next table, whether the error is its own or another's.
                error_msgs.append(f"{own}*: {error}")
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def _pool(read: Read, rows: torch.Tensor) -> torch.Tensor:
    """The weighted sum of each bag of `read`, from the row of each key."""
    assert read.offsets is not None and read.weights is not None
    bags = np.repeat(np.arange(read.shape[0]), np.diff(read.offsets))
    weighted = rows * read.weights[:, None]
    return rows.new_zeros(read.shape).index_add(0, torch.from_numpy(bags), weighted)
