"""A set of tables that share threads, ranks and checkpoints."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from heter_ps import _native
from heter_ps._arrays import Floats, Keys
from heter_ps._device import as_gpu
from heter_ps._optimizers import Optimizer
from heter_ps._options import Description, as_count

os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)

State = dict[str, NDArray[Any]]

#: What becomes of an unknown key: it gets a row, or reads as its first value, zeros or NaN.
Absent = Literal["create", "first", "zeros", "nan"]

ONLY_A_SHARE = (
    "a sharded table has only this rank's rows here, and the file would lack the others: call "
    "heter_ps.torch.save(dir, model, optimizer) on every rank"
)


class Request(NamedTuple):
    """One table's share of a pull or a push. Every array is contiguous."""

    table: str
    keys: Keys
    #: Where the results go, or the gradients.
    rows: Floats
    #: One more than there are bags. Without them, each key has a row.
    offsets: NDArray[np.uint64] | None = None
    mean: bool = False
    weights: Floats | None = None


class Ranks(Protocol):
    """The processes over which a store is sharded."""

    rank: int
    size: int

    def group_for(self, gpu: int | None) -> _native.Group:
        """What joins them for tables on that GPU, or in host memory. All call it together."""

    def attach(self, store: Store) -> None:
        """Is told the one store that it serves."""


class Placement(NamedTuple):
    """Where a store's rows lie, and who works on them."""

    shards: int
    threads: int | None
    ranks: Ranks | None
    #: The GPU that holds the rows, in place of the `shards` in host memory.
    gpu: int | None = None

    @classmethod
    def checked(
        cls, shards: int, threads: int | None, ranks: Ranks | None = None, device: object = "cpu"
    ) -> Placement:
        threads = None if threads is None else as_count("threads", threads)
        placement = cls(as_count("shards", shards), threads, ranks, as_gpu(device))
        if placement.gpu is not None and shards != 1:
            raise ValueError(f"shards is for host memory: a table on {device} has one")
        return placement

    @property
    def group(self) -> _native.Group | None:
        return self.ranks.group_for(self.gpu) if self.ranks else None


class Store:
    """A native store that can be pickled and copied."""

    def __init__(self, native: _native.Store, placement: Placement) -> None:
        self.native = native
        self.placement = placement
        #: The rules that were last read or set, by table, so that a step need not ask for them.
        self.optimizers: dict[str, Optimizer] = {}
        #: Those of them that the user has assigned.
        self.assigned: dict[str, Optimizer] = {}
        #: Whether its rows are those of an export, which has no optimizer state.
        self.is_read_only = False
        if placement.ranks:
            placement.ranks.attach(self)

    @classmethod
    def build(
        cls, tables: Sequence[Description], placement: Placement, seed: int = 0, capacity: int = 0
    ) -> Store:
        counts = as_count("seed", seed), as_count("capacity", capacity)
        return cls(_native.Store(tables, *counts, placement), placement)

    @property
    def ranks(self) -> Ranks | None:
        return self.placement.ranks

    def move(self, gpu: int | None) -> None:
        """Moves all its tables to that GPU or to host memory, or raises and leaves them."""
        if gpu != self.placement.gpu:
            placement = self.placement._replace(gpu=gpu)
            self.native, self.placement = self.native.moved(placement), placement

    def state(self, table: str) -> State:
        """A copy of everything that the table's future depends on, but for its settings."""
        return self.native.state(table)

    def load_state(self, table: str, state: Mapping[str, NDArray[Any]]) -> None:
        """Replaces the table's contents, or raises and leaves them."""
        arrays = {name: np.require(array, None, ["C", "A"]) for name, array in state.items()}
        self.native.load_state(table, arrays)

    def _contents(self, placement: Placement) -> tuple[Any, ...]:
        names = self.native.names()
        tables = [self.native.describe(name) for name in names]
        return tables, placement, [self.state(name) for name in names], self.is_read_only

    def __deepcopy__(self, memo: Any) -> Store:
        return _rebuild(*self._contents(copy.deepcopy(self.placement)))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.ranks:
            raise RuntimeError(ONLY_A_SHARE)
        # A pickle must open on a machine without that GPU.
        return _rebuild, self._contents(self.placement._replace(gpu=None))


def _rebuild(
    tables: Sequence[Description],
    placement: Placement,
    states: Sequence[State],
    is_read_only: bool = False,
) -> Store:
    try:
        # A pickle of release 0.1 has no budgets.
        store = Store.build([{**own, "tiers": own.get("tiers", "{}")} for own in tables], placement)
    except OSError as error:
        # A pickle must open on a machine without that folder, too.
        warnings.warn(f"all rows stay in memory: {error}", RuntimeWarning, stacklevel=2)
        store = Store.build([{**own, "tiers": "{}"} for own in tables], placement)
    store.is_read_only = is_read_only
    for table, state in zip(tables, states, strict=True):
        store.load_state(table["name"], state)
    return store
