"""The calls on tables that all ranks make together, also those that are out of data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel

from heter_ps import _native
from heter_ps._arrays import as_keys, empty_rows
from heter_ps._optimizers import Optimizer
from heter_ps._store import Absent, Request, Store
from heter_ps._table import Table
from heter_ps.torch._inputs import Read
from heter_ps.torch._ranks import Job, ranks_of


def no_keys(table: str) -> Request:
    return Request(table, as_keys([]), empty_rows((0,)))


def fetch(reads: Sequence[Read], absent: Absent) -> list[torch.Tensor]:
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
    results = [empty_rows(read.shape) for read in reads]
    store.native.pull([read.request(to) for read, to in zip(reads, results, strict=True)], absent)
    return list(map(torch.from_numpy, results))


def _fetch_nothing(job: Job, store: int, tables: list[str], absent: Absent) -> None:
    job.stores[store].native.pull(list(map(no_keys, tables)), absent)


class Step(NamedTuple):
    """One table's part of a step."""

    table: Table
    #: The hyperparameters of this step alone.
    rule: Optimizer
    requests: list[Request]


def push(steps: Sequence[Step]) -> None:
    """Applies all of `steps`, or none."""
    shared = [(ranks, step) for step in steps if (ranks := ranks_of(step.table._store))]
    if shared:
        rules = [(ranks.number, step.table.name, step.rule) for ranks, step in shared]
        shared[0][0].announce(_push_nothing, rules)
    _push(steps)


def _push_nothing(job: Job, rules: list[tuple[int, str, Optimizer]]) -> None:
    _push(
        [Step(Table._of(job.stores[at], name), rule, [no_keys(name)]) for at, name, rule in rules]
    )


def _push(steps: Sequence[Step]) -> None:
    pushes: dict[Store, list[Request]] = {}
    for table, _, requests in steps:
        pushes.setdefault(table._store, []).extend(requests)
    # What a scheduler sets is not the table's own, and must not be saved with it.
    changed = [(table, rule) for table, rule, _ in steps if rule is not table.optimizer]
    try:
        for table, rule in changed:
            table._use(rule)
        _native.push_together([(store.native, requests) for store, requests in pushes.items()])
    finally:
        for table, _ in changed:
            table._use(table.optimizer)
