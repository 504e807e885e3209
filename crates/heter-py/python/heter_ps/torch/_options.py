"""The keywords that every module takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch

from heter_ps._options import Description, TableOptions, as_flag
from heter_ps._store import Placement, Store
from heter_ps._table import Table
from heter_ps.torch import _ranks


class ModuleOptions(TableOptions, total=False):
    """The keywords of `heter_ps.TableOptions`, and those that a module's tables share."""

    #: What errors, checkpoints and exports call the table, or what comes before a collection's
    #: names. It also decides the first values.
    name: str | None
    #: Decides the first values of rows. The default is drawn from torch's generator, so that
    #: `torch.manual_seed` fixes it and two modules differ.
    seed: int | None
    #: The parts in which each process keeps its rows. One, the default, is the fastest.
    shards: int
    #: Those that share a large call. The default is `torch.get_num_threads()`.
    threads: int | None
    #: Where the module lies, as for torch's own. On a GPU, so do its tables.
    device: torch.device | str | None
    #: Whether the tables go where the module does, as they do by default. Without that they stay in
    #: host memory, however large, and the rows of each batch cross to the input's device.
    follow_device: bool
    #: The rows to expect in each table. It is only a hint.
    capacity: int
    #: Whether the tables are sharded over the ranks of `torch.distributed`, as they are by default
    #: if it has several. Without that, each process trains tables of its own.
    distributed: bool
    #: The longest wait for another rank. The default is five minutes.
    timeout: timedelta


def split_options(options: Mapping[str, Any], place: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `make_tables` for tables at `place`, and the options of each table."""
    shared = ModuleOptions.__annotations__.keys() - TableOptions.__annotations__.keys()
    for_store = {name: value for name, value in options.items() if name in shared}
    for_store.pop("follow_device", None)
    for_store["device"] = place
    return for_store, {name: value for name, value in options.items() if name not in shared}


def make_tables(
    descriptions: Sequence[Description],
    *,
    seed: int | None = None,
    shards: int = 1,
    threads: int | None = None,
    device: str = "cpu",
    capacity: int = 0,
    distributed: bool = True,
    timeout: timedelta = timedelta(minutes=5),
) -> list[Table]:
    """Empty tables in one store."""
    if not descriptions:
        raise ValueError("a module needs at least one table")
    if not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, not {type(timeout).__name__}")
    if timeout <= timedelta(0):
        raise ValueError(f"timeout is {timeout}, but must be positive")
    ranks = _ranks.of_this_job(timeout) if as_flag("distributed", distributed) else None
    if seed is None:
        seed = int(torch.randint(2**62, (), device="cpu"))
        if ranks:
            # As with DistributedDataParallel's parameters, the first rank's draw counts.
            seed = ranks.gather("drawing the seed", seed)[0]
    threads = torch.get_num_threads() if threads is None else threads
    placement = Placement.checked(shards, threads, ranks, device)
    store = Store.build(descriptions, placement, seed, capacity)
    return [Table._of(store, description["name"]) for description in descriptions]
