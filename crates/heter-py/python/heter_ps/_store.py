"""A set of tables that share threads, ranks and checkpoints."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from heter_ps import _native
from heter_ps._arrays import Floats, Keys
from heter_ps._optimizers import Optimizer
from heter_ps._options import Description, as_count

os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)

State = dict[str, NDArray[Any]]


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
    group: _native.Group


class Placement(NamedTuple):
    """Where a store's rows lie, and who works on them."""

    shards: int
    threads: int | None
    ranks: Ranks | None

    @classmethod
    def checked(cls, shards: int, threads: int | None, ranks: Ranks | None = None) -> Placement:
        threads = None if threads is None else as_count("threads", threads)
        return cls(as_count("shards", shards), threads, ranks)


class Store:
    """A native store that can be pickled and copied."""

    def __init__(self, native: _native.Store, placement: Placement) -> None:
        self.native = native
        self.placement = placement
        #: The rules that were last read or set, by table, so that a step need not ask for them.
        self.optimizers: dict[str, Optimizer] = {}

    @classmethod
    def build(
        cls, tables: Sequence[Description], placement: Placement, seed: int = 0, capacity: int = 0
    ) -> Store:
        counts = as_count("seed", seed), as_count("capacity", capacity)
        return cls(_native.Store(tables, *counts, placement), placement)

    @property
    def ranks(self) -> Ranks | None:
        return self.placement.ranks

    def state_names(self, table: str) -> list[str]:
        return self.native.state_names(table)

    def state(self, table: str) -> State:
        """A copy of everything that the table's future depends on, but for its settings."""
        return self.native.state(table)

    def load_state(self, table: str, state: Mapping[str, NDArray[Any]]) -> None:
        """Replaces the table's contents, or raises and leaves them."""
        arrays = {name: np.require(array, None, ["C", "A"]) for name, array in state.items()}
        self.native.load_state(table, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        names = self.native.names()
        tables = [self.native.describe(name) for name in names]
        return _rebuild, (tables, self.placement, [self.state(name) for name in names])


def _rebuild(tables: Sequence[Description], placement: Placement, states: Sequence[State]) -> Store:
    store = Store.build(tables, placement)
    for table, state in zip(tables, states, strict=True):
        store.load_state(table["name"], state)
    return store
