"""`Table`: trainable rows under raw ids, on NumPy arrays."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from heter_ps import _batch, _native
from heter_ps._arrays import Floats, Keys, as_floats, as_keys
from heter_ps._batch import BatchOptions
from heter_ps._device import FLOATS, INTEGERS, as_gpu
from heter_ps._optimizers import Optimizer
from heter_ps._options import (
    DEFAULT_NAME,
    StorageOptions,
    TableOptions,
    as_count,
    as_flag,
    as_rule,
    describe_storage,
    describe_table,
)
from heter_ps._rule import from_rule
from heter_ps._saving import PendingSave, SaveOptions, conclude
from heter_ps._store import Placement, Store

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Counters:
    """What a table has done and holds in this process. Lookups and refusals count nothing."""

    #: Keys pulled, duplicates included.
    pulled_keys: int
    #: Those that were answered from a row that was there.
    hits: int
    #: Keys pushed, duplicates included.
    pushed_keys: int
    #: Pushes applied.
    pushes: int
    #: Pushes skipped for their gradients.
    skipped_pushes: int
    #: Updates that overflowed, so that their rows kept their values.
    overflows: int
    #: Rows created.
    inserts: int
    #: Rows removed at the limit or by `shrink`.
    evictions: int
    pull_seconds: float
    push_seconds: float
    #: The table's size in host memory, and on its GPU.
    host_bytes: int
    device_bytes: int
    #: The size of its files: rows beyond its budget, and offloaded state.
    file_bytes: int


class Table:
    """A growing map from 64-bit keys to trainable rows of floats. No two keys share a row.

    Keys are integers in an array or list of any shape. A negative key is the unsigned one of the
    same bits. Contiguous 64-bit keys and float32 values are not copied. A table on a GPU also takes
    and fills arrays there, with `__cuda_array_interface__` or DLPack, and copies none of them.

    Calls release the GIL. Threads may share a table: lookups run side by side, and other calls take
    turns. A forked process gets a whole copy of its own, but for rows on a disk or a GPU. A call
    that raises changes nothing.

    Args:
        dim: The width of a row, from 1 to 1,024.
        optimizer: The rule that `push` applies. The default is `Adagrad(lr=0.05)`.
        seed: With `name` and the key, it decides a row's first value.
        shards: The parts in which the rows are kept. One is the fastest.
        threads: Those that share a large call. The default is one for each core. Results have the
            same bits at any number of threads and shards.
        device: Where the rows lie: "cpu", or a GPU such as "cuda:0".
        capacity: The rows to expect. It is only a hint.
        name: What errors, checkpoints and exports call the table.
        **options: See `TableOptions`.
    """

    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        seed: int = 0,
        shards: int = 1,
        threads: int | None = None,
        device: object = "cpu",
        capacity: int = 0,
        name: str = DEFAULT_NAME,
        **options: Unpack[TableOptions],
    ) -> None:
        description = describe_table(name, dim, optimizer, options)
        placement = Placement.checked(shards, threads, device=device)
        self._bind(Store.build([description], placement, seed, capacity), name)

    def _bind(self, store: Store, name: str) -> Self:
        self._store, self._name, self._dim = store, name, store.native.width(name)
        return self

    @classmethod
    def _of(cls, store: Store, name: str) -> Self:
        return cls.__new__(cls)._bind(store, name)

    @classmethod
    def load(
        cls,
        dir: StrPath,
        *,
        shards: int = 1,
        threads: int | None = None,
        device: object = "cpu",
        name: str | None = None,
        **storage: Unpack[StorageOptions],
    ) -> Self:
        """The table of the newest checkpoint in `dir`, with its optimizer and options.

        `dir` may also be an export, whose table can only be read.

        It loads on any device and number of shards, however many shards or ranks saved it. If the
        checkpoint has several tables, all are loaded and `name` says which to give.

        `storage` may give it another dtype, and budgets, which a checkpoint does not keep.

        Raises:
            FileNotFoundError: If there is no checkpoint.
            ValueError: If it is damaged.
        """
        store = open_store(dir, Placement.checked(shards, threads, device=device), **storage)
        names = store.native.names()
        if name is None and len(names) != 1:
            raise ValueError(f"{dir} holds the tables {names}: choose one with name=")
        return cls._of(store, names[0] if name is None else name)

    @property
    def name(self) -> str:
        """What errors, checkpoints and exports call the table."""
        return self._name

    @property
    def dim(self) -> int:
        """The width of a row."""
        return self._dim

    @property
    def dtype(self) -> str:
        """The type of the stored weights: "float32", "bfloat16" or "float16"."""
        return str(self._option("dtype"))

    def _option(self, name: str) -> object:
        return json.loads(self._store.native.describe(self._name)["options"])[name]

    @property
    def device(self) -> str:
        """Where the rows lie: "cpu", or a GPU such as "cuda:0"."""
        gpu = self._store.placement.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"

    def to(self, device: object) -> Self:
        """Moves the rows with their state, and those of the other tables of a collection.

        Under ranks, all call it. No other thread may use the table meanwhile.

        Raises:
            RuntimeError: If there is no such GPU.
            MemoryError: If the rows do not fit. They are then where they were.
        """
        self._store.move(as_gpu(device))
        return self

    @property
    def optimizer(self) -> Optimizer:
        """The rule that `push` applies. Assign one of the same kind to change its settings."""
        known = self._store.optimizers
        if self._name not in known:
            known[self._name] = from_rule(*self._store.native.describe(self._name)["optimizer"])
        return known[self._name]

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        if as_rule(optimizer)[0] != self.optimizer._rule()[0]:
            own, other = self.optimizer._name, optimizer._name
            other = "another rule of that name" if other == own else other
            raise ValueError(
                f"table {self._name!r} holds the state of {own}, and cannot use {other}"
            )
        self._use(optimizer)
        self._store.optimizers[self._name] = self._store.assigned[self._name] = optimizer

    def _use(self, optimizer: Optimizer) -> None:
        self._store.native.set_hyperparameters(self._name, optimizer._rule()[1])

    @property
    def _writable(self) -> _native.Store:
        if self._store.is_read_only:
            raise RuntimeError(f"table {self._name!r} comes from an export, and can only be read")
        return self._store.native

    @property
    def frozen(self) -> bool:
        """While this is set, pulls create no rows and pushes change none."""
        return bool(self._option("frozen"))

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        self._writable.set_frozen(self._name, as_flag("frozen", frozen))

    @overload
    def pull(
        self, keys: ArrayLike, out: Floats | None = None, **batch: Unpack[BatchOptions]
    ) -> Floats: ...
    @overload
    def pull(self, keys: Any, out: Any = None, **batch: Unpack[BatchOptions]) -> Any: ...
    def pull(self, keys: Any, out: Any = None, **batch: Unpack[BatchOptions]) -> Any:
        """The row of each key, in a new last dimension. Unknown keys get their rows.

        Args:
            keys: The keys.
            out: A float32 array to fill and return, in place of a new one. Keys on a GPU need one
                there, unless they are torch's.
            **batch: Bags, and a stream. See `BatchOptions`.

        Raises:
            TableFullError: If the new rows do not fit under the table's limit.
        """
        return _batch.read(self._store.native, self._name, self._dim, keys, out, "create", batch)

    @overload
    def lookup(
        self, keys: ArrayLike, out: Floats | None = None, **batch: Unpack[BatchOptions]
    ) -> Floats: ...
    @overload
    def lookup(self, keys: Any, out: Any = None, **batch: Unpack[BatchOptions]) -> Any: ...
    def lookup(self, keys: Any, out: Any = None, **batch: Unpack[BatchOptions]) -> Any:
        """As `pull`, but changes nothing: an unknown key gives zeros."""
        return _batch.read(self._store.native, self._name, self._dim, keys, out, "zeros", batch)

    def push(self, keys: Any, grads: Any, **batch: Unpack[BatchOptions]) -> bool:
        """Updates each distinct key once, on the sum of its gradients. Unknown keys get their rows.

        Args:
            keys: The keys.
            grads: The gradients, in the shape that `pull(keys)` gives.
            **batch: As for that pull.

        Returns:
            False if `skip_bad_pushes` made the table skip this push.

        Raises:
            ValueError: If a key's sum is NaN, infinite or above 1e15.
            TableFullError: If the new rows do not fit under the table's limit.
        """
        return _batch.push(self._writable, self._name, self._dim, keys, grads, batch)

    def prefetch(self, keys: Any) -> None:
        """Starts to ready the step on `keys`, and returns. It changes no result.

        It brings rows from the disk or to the GPU's cache. For a table that is all in this
        process's memory, it finds the rows and the duplicates. Call it with the next batch, once
        this one is pulled. Under ranks, all call it.
        """
        self._store.native.prefetch(self._name, self._keys(keys))

    def assign(self, keys: Any, values: Any) -> None:
        """Sets the row of each key, and keeps its optimizer state. Of duplicates the last stays."""
        own, rows = self._keys(keys), _batch.copied(self._store.native, "values", values, FLOATS)
        self._writable.assign(self._name, own, as_floats("values", rows, (*own.shape, self._dim)))

    def _keys(self, given: Any) -> Keys:
        return as_keys(_batch.copied(self._store.native, "keys", given, INTEGERS))

    def erase(self, keys: Any) -> int:
        """Removes the rows of `keys`, and says how many there were."""
        return self._writable.erase(self._name, self._keys(keys))

    def keys(self, dtype: DTypeLike = np.uint64) -> NDArray[Any]:
        """Every key that has a row, in rising order: as uint64, or as int64 of the same bits."""
        if np.dtype(dtype) not in (np.uint64, np.int64):
            raise TypeError(f"keys come as uint64 or int64, not {np.dtype(dtype)}")
        keys = self._store.native.keys(self._name)
        # The negative ones are the last.
        return keys if keys.dtype == dtype else np.roll(keys.view(dtype), np.sum(keys >= 2**63))

    def __contains__(self, key: Any) -> bool:
        """Whether `key` has a row. Of a table that is sharded over ranks, on this rank."""
        if (keys := self._keys(key)).ndim:
            raise TypeError(f"'in' takes one key, not {keys.size}: use lookup or keys() for many")
        return self._store.native.contains(self._name, int(keys))

    def __len__(self) -> int:
        """The number of rows. Of a table that is sharded over ranks, those of this rank."""
        return self._store.native.rows(self._name)

    def counters(self) -> Counters:
        """What the table has done since it was built or loaded, and the bytes that it holds."""
        return Counters(**self._store.native.counters(self._name))

    def advance_days(self, days: int = 1) -> None:
        """Lets days pass, for `expire_after_days`. Nothing else does."""
        self._store.native.advance_days(as_count("days", days, bits=32))

    def shrink(self) -> int:
        """Removes the rows that have expired, in all tables of a collection, and says how many."""
        return sum(map(self._store.native.shrink, self._store.native.names()))

    def take_evicted(self) -> Keys:
        """The keys that were evicted or shrunk away since the last call, under `report_evicted`."""
        return self._store.native.take_evicted(self._name)

    def offload(self, dir: StrPath | None = None) -> None:
        """Moves the optimizer's state to a file in `dir`, or in the system's temporary folder.

        That of a table on a GPU goes to pinned host memory. Pulls and lookups go on working. The
        next push reloads the state.
        """
        self._store.native.offload(dir)

    def reload(self) -> None:
        """Brings offloaded optimizer state back."""
        self._store.native.reload()

    @property
    def offloaded(self) -> bool:
        """Whether the optimizer's state is offloaded."""
        return self._store.native.is_offloaded(self._name)

    @overload
    def save(
        self,
        dir: StrPath,
        *,
        delta: bool = False,
        keep: int = 1,
        overwrite: bool = False,
        wait: Literal[True] = True,
    ) -> Path: ...
    @overload
    def save(
        self,
        dir: StrPath,
        *,
        delta: bool = False,
        keep: int = 1,
        overwrite: bool = False,
        wait: Literal[False],
    ) -> PendingSave: ...
    def save(
        self,
        dir: StrPath,
        *,
        delta: bool = False,
        keep: int = 1,
        overwrite: bool = False,
        wait: bool = True,
    ) -> Path | PendingSave:
        """Writes a checkpoint in the folder `dir`, and gives its own folder in there.

        If the save fails, the last checkpoint is still whole.

        Args:
            dir: A folder without checkpoints, or one that this table was saved to or loaded from.
            delta: Whether to write only what changed since the last save there or load from there.
                It needs `track_changes`. After 64 deltas a save is a full one.
            keep: How many of the newest checkpoints stay, with those that they build on.
            overwrite: Whether to save in place of whatever checkpoints `dir` holds.
            wait: Whether to wait for the commit. Without that, it gives a `PendingSave` at once,
                and the checkpoint still holds the rows as of this call.

        Raises:
            FileExistsError: If `dir` holds another table's checkpoint, or one with tables, dense
                tensors or metadata that this save would drop.
        """
        options, native = SaveOptions.checked(delta, keep, overwrite, wait), self._writable
        return conclude(_native.save([(native, native.names())], dir, options, {}, None), options)

    def restore(self, dir: StrPath) -> None:
        """Replaces rows, state and hyperparameters with those of the newest checkpoint in `dir`.

        Raises:
            FileNotFoundError: If there is no checkpoint.
            ValueError: If it is damaged, or has other names, dims or kinds of optimizer.
        """
        self._writable.restore(dir)
        self._store.optimizers.clear()

    def __copy__(self) -> Self:
        # Gradients are collected by table, so two objects must not stand for the same rows.
        return self

    def __repr__(self) -> str:
        device = "" if self.device == "cpu" else f", device={self.device!r}"
        return f"Table(name={self._name!r}, dim={self._dim}{device})"


def open_store(path: StrPath, placement: Placement, **options: Unpack[StorageOptions]) -> Store:
    """The tables of a checkpoint or an export."""
    storage = describe_storage(options)
    exported = _native.Store.load_export(path, placement, storage)
    store = Store(exported or _native.Store.load(path, placement, storage), placement)
    store.is_read_only = exported is not None
    return store


def hash_ids(ids: Any) -> NDArray[np.int64]:
    """A key for each of `ids`, which are `str` or `bytes` in a list or an array of any shape.

    A key is the 64-bit XXH3, with seed 0, of the id's UTF-8. That never changes. Two ids share a
    key only by chance: among a billion, the odds that any two do are 1 in 37.
    """
    array = np.asarray(ids, dtype=object)
    return _native.hash_ids(array.flat).reshape(array.shape)


def export(
    dir: StrPath,
    to: StrPath,
    *,
    format: Literal["safetensors", "paddle"] = "safetensors",
    dtype: Literal["float32", "float16", "bfloat16", "int8"] = "float32",
    ranks: int = 1,
    overwrite: bool = False,
) -> list[Path]:
    """Exports the newest checkpoint in `dir` for inference, and gives the files.

    Each table becomes the tensors `<name>.keys` (int64) and `<name>.weights`.

    Args:
        dir: The folder that `Table.save` or `heter_ps.torch.save` wrote to.
        to: How the names of the files start: `<to>_dist0.safetensors` and so on.
        format: The format of the files.
        dtype: The type of the weights. int8 comes with `<name>.scales`, a factor for each row.
        ranks: The number of files over which the rows are split.
        overwrite: Whether to replace whatever files of this format have the prefix.

    Raises:
        FileExistsError: If another program's files have it, or an export with other tensors.
    """
    if format not in ("safetensors", "paddle"):
        raise ValueError(f"format must be 'safetensors' or 'paddle', not {format!r}")
    options = as_count("ranks", ranks), as_flag("overwrite", overwrite)
    return _native.export(dir, to, format == "paddle", dtype, *options)
