"""The calls on tables that all ranks make together, also those that are out of data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

import torch
from torch.nn.parallel import DistributedDataParallel

from heter_ps import _native
from heter_ps._arrays import Keys, Shape, as_keys, empty_rows
from heter_ps._optimizers import Optimizer
from heter_ps._store import Absent, Request, Store
from heter_ps._table import Table
from heter_ps.torch import _cuda
from heter_ps.torch._cuda import TensorRequest
from heter_ps.torch._ranks import Job, ranks_of
from heter_ps.torch._tensor_inputs import AnyRead

_CPU = torch.device("cpu")
_LARGE_FLOATS = 1 << 18


def _nothing(table: str) -> Request:
    """For a rank without data. It is on the host, since DDP's stand-ins hold torch's stream."""
    return Request(table, as_keys([]), empty_rows((0,)))


def no_keys(store: Store, table: str) -> Request | TensorRequest:
    """A request of the kind that the store's others are."""
    request = _nothing(table)
    device = _cuda.memory_of(store)
    return request if device is None else _cuda.as_tensors(request, _empty((0,), device))


def _empty(shape: Sequence[int], device: torch.device) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float32, device=device)


def _empty_on_host(shape: Shape) -> torch.Tensor:
    # Torch allocates faster, and NumPy asks for huge pages.
    is_small = math.prod(shape) < _LARGE_FLOATS
    return _empty(shape, _CPU) if is_small else torch.from_numpy(empty_rows(shape))


def fetch(reads: Sequence[AnyRead], absent: Absent) -> list[torch.Tensor]:
    """The result of each of `reads`, whose tables share a store."""
    store = reads[0].table._store
    if store.ranks and (ranks := ranks_of(store)):
        wrapper = DistributedDataParallel._get_active_ddp_module()  # type: ignore[no-untyped-call]
        if wrapper is not None and wrapper._join_config.enable and not ranks.job.is_joining:
            raise RuntimeError(
                "under DDP's join() a rank without data stops serving its rows: use "
                "heter_ps.torch.join(model, optimizer) in its place"
            )
        ranks.announce(_fetch_nothing, ranks.number, [read.table.name for read in reads], absent)
    device, own = _cuda.memory_of(store), cast("Sequence[Any]", reads)
    if device is None:
        rows = [_empty_on_host(read.shape) for read in own]
        requests = [read.request(to.numpy()) for read, to in zip(own, rows, strict=True)]
        store.native.pull(requests, absent)
        return rows
    rows = [_empty(read.shape, device) for read in own]
    requests = [read.request(to) for read, to in zip(own, rows, strict=True)]
    with _cuda.lend(store, requests) as call:
        store.native.pull_on_device(call, absent)
    return rows


def _fetch_nothing(job: Job, store: int, tables: list[str], absent: Absent) -> None:
    job.stores[store].native.pull(list(map(_nothing, tables)), absent)


def prefetch(table: Table, keys: Keys) -> None:
    if ranks := ranks_of(table._store):
        ranks.announce(_prefetch_nothing, ranks.number, table.name)
    table.prefetch(keys)


def _prefetch_nothing(job: Job, store: int, table: str) -> None:
    job.stores[store].native.prefetch(table, as_keys([]))


class Step(NamedTuple):
    """One table's part of a step."""

    table: Table
    #: The hyperparameters of this step alone.
    rule: Optimizer
    requests: Sequence[Request | TensorRequest]


def push(steps: Sequence[Step]) -> None:
    """Applies all of `steps`, or none."""
    shared = [(ranks, step) for step in steps if (ranks := ranks_of(step.table._store))]
    if shared:
        rules = [(ranks.number, step.table.name, step.rule) for ranks, step in shared]
        shared[0][0].announce(_push_nothing, rules)
    _push(steps)


def _push_nothing(job: Job, rules: list[tuple[int, str, Optimizer]]) -> None:
    _push(
        [Step(Table._of(job.stores[at], name), rule, [_nothing(name)]) for at, name, rule in rules]
    )


def _push(steps: Sequence[Step]) -> None:
    pushes: dict[Store, list[Any]] = {}
    for table, _, requests in steps:
        pushes.setdefault(table._store, []).extend(requests)
    # What a scheduler sets is not the table's own, and must not be saved with it.
    changed = [(table, rule) for table, rule, _ in steps if rule is not table.optimizer]
    try:
        for table, rule in changed:
            table._use(rule)
        with ExitStack() as lent:
            calls = [
                (store.native, own, None)
                if isinstance(own[0], Request)
                else (store.native, [], lent.enter_context(_cuda.lend(store, own)))
                for store, own in pushes.items()
            ]
            _native.push_together(calls)
    finally:
        for table, _ in changed:
            table._use(table.optimizer)
