"""The calls on tables that all ranks make together, also those that are out of data."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel

from heter_ps import _native
from heter_ps._arrays import as_keys, empty_rows
from heter_ps._optimizers import Optimizer
from heter_ps._store import Absent, Request, Store
from heter_ps._table import Table
from heter_ps.torch import _cuda
from heter_ps.torch._cuda import TensorRequest
from heter_ps.torch._ranks import Job, ranks_of
from heter_ps.torch._tensor_inputs import AnyRead


def no_keys(store: Store, table: str) -> Request | TensorRequest:
    request = Request(table, as_keys([]), empty_rows((0,)))
    device = _cuda.memory_of(store)
    return request if device is None else _cuda.as_tensors(request, _empty((0,), device))


def _empty(shape: Sequence[int], device: torch.device) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float32, device=device)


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
    device = _cuda.memory_of(store)
    results: list[Any] = [
        empty_rows(read.shape) if device is None else _empty(read.shape, device) for read in reads
    ]
    _pull(store, [read.request(to) for read, to in zip(reads, results, strict=True)], absent)
    return list(map(torch.from_numpy, results)) if device is None else results


def _pull(store: Store, requests: list[Any], absent: Absent) -> None:
    if store.placement.gpu is None:
        return store.native.pull(requests, absent)
    with _cuda.lend(store, requests) as call:
        store.native.pull_on_device(call, absent)


def _fetch_nothing(job: Job, number: int, tables: list[str], absent: Absent) -> None:
    store = job.stores[number]
    _pull(store, [no_keys(store, table) for table in tables], absent)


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
    parts = [(job.stores[at], name, rule) for at, name, rule in rules]
    _push([Step(Table._of(own, name), rule, [no_keys(own, name)]) for own, name, rule in parts])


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
                if store.placement.gpu is None
                else (store.native, [], lent.enter_context(_cuda.lend(store, own)))
                for store, own in pushes.items()
            ]
            _native.push_together(calls)
    finally:
        for table, _ in changed:
            table._use(table.optimizer)
