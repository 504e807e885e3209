"""The calls on tables that all ranks make together, also those that are out of data."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from torch.nn.parallel import DistributedDataParallel

from heter_ps import _native
from heter_ps._arrays import Keys, as_keys, empty_rows
from heter_ps._optimizers import Optimizer
from heter_ps._store import Absent, Request, Store
from heter_ps._table import Table
from heter_ps.torch import _cuda
from heter_ps.torch._cuda import TensorRequest
from heter_ps.torch._ranks import Job, ranks_of
from heter_ps.torch._tensor_inputs import AnyRead


def _nothing(table: str) -> Request:
    """For a rank without data. It is on the host, since DDP's stand-ins hold torch's stream."""
    return Request(table, as_keys([]), empty_rows((0,)))


def no_keys(store: Store, table: str) -> Request | TensorRequest:
    """A request of the kind that the store's others are."""
    request = _nothing(table)
    device = _cuda.memory_of(store)
    return request if device is None else _cuda.as_tensors(request, device)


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
        requests = [read.request() for read in own]
        store.native.pull(requests, absent)
        return [torch.from_numpy(request.rows) for request in requests]
    rows = [torch.empty(read.shape, dtype=torch.float32, device=device) for read in own]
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


#: One table's part of a step: the table, its hyperparameters in this step alone, and its pushes.
Step = tuple[Table, Optimizer, Sequence[Request | TensorRequest]]


def push(steps: Sequence[Step]) -> None:
    """Applies all of `steps`, or none."""
    shared = [(own, table, rule) for table, rule, _ in steps if (own := ranks_of(table._store))]
    if shared:
        rules = [(ranks.number, table.name, rule) for ranks, table, rule in shared]
        shared[0][0].announce(_push_nothing, rules)
    _push(steps)


def _push_nothing(job: Job, rules: list[tuple[int, str, Optimizer]]) -> None:
    _push([(Table._of(job.stores[at], name), rule, [_nothing(name)]) for at, name, rule in rules])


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
