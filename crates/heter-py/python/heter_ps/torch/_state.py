"""A table's entries in a `state_dict`, and how `torch.distributed.checkpoint` saves them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from heter_ps._store import ONLY_A_SHARE
from heter_ps._table import Table
from heter_ps.torch._ranks import TorchRanks, ranks_of

#: The entries that every table has, whatever its rule and its life cycle.
_NEEDED = ("clock", "share", "keys", "weights", "admission.keys")
#: The entries that are the same on all ranks, and the one that says whose rows the others hold.
_COMMON, _SHARE = ("clock", "eviction"), "share"

#: What the name of any entry starts with.
_KINDS = {*_NEEDED, *_COMMON, "admission", "state", "usage", "ctr", "scalar"}

_DENSE_ONLY = ContextVar("dense_only", default=False)


@contextmanager
def dense_only() -> Iterator[None]:
    """Leaves the tables out of `state_dict` and `load_state_dict`."""
    token = _DENSE_ONLY.set(True)
    try:
        yield
    finally:
        _DENSE_ONLY.reset(token)


def entries(table: Table) -> dict[str, Tensor]:
    if _DENSE_ONLY.get():
        return {}
    ranks, found = ranks_of(table._store), {}
    for name, array in table._store.state(table.name).items():
        entry = torch.from_numpy(array)
        found[name] = entry if name in _COMMON else Entry.of(entry, ranks, name == _SHARE)
    return found


def whole(value: Tensor) -> Tensor:
    """`value` with the shards of FSDP2 gathered."""
    return value.full_tensor() if hasattr(value, "full_tensor") else value


def is_entry(name: str) -> bool:
    return name.partition(".")[0] in _KINDS


def missing(found: Mapping[str, Any]) -> list[str]:
    return [name for name in _NEEDED if name not in found and not _DENSE_ONLY.get()]


def load(table: Table, found: Mapping[str, Any]) -> None:
    if found:
        arrays = {name: torch.as_tensor(entry).numpy(force=True) for name, entry in found.items()}
        table._store.load_state(table.name, arrays)


class AnyAttribute:
    """Has every attribute that an entry's name can hold."""

    def __getattr__(self, name: str) -> AnyAttribute:
        if name.startswith("__") or name == "_fqn_modifiers":
            raise AttributeError(name)
        return self


class _Size(tuple[int, ...]):
    """A size that says what to do where a planner prints it as a mismatch."""

    def numel(self) -> int:
        return torch.Size(self).numel()

    def __format__(self, spec: str) -> str:
        remedy = "to resize a table, pass planner=heter_ps.torch.LoadPlanner()"
        return f"{torch.Size(self)} ({remedy})"


class Entry(Tensor):
    """An array whose length follows the table's. It is pickled as a plain tensor.

    Under ranks it holds one rank's rows. It then refuses to be written alone, and takes its place
    in a distributed checkpoint after those of the ranks before it.
    """

    ranks: TorchRanks | None
    is_share: bool

    @staticmethod
    def of(values: Tensor, ranks: TorchRanks | None, is_share: bool) -> Entry:
        entry = values.as_subclass(Entry)
        entry.ranks, entry.is_share = ranks, is_share
        return entry

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            if func in _COPIES and isinstance(args[0], cls) and args[0].ranks:
                return cls.of(result, args[0].ranks, args[0].is_share)
            if func in _WRITES and args[0].ranks:
                raise RuntimeError(ONLY_A_SHARE)
            return _Size(result) if func is Tensor.size and isinstance(result, tuple) else result

    def plain(self) -> Tensor:
        return self.as_subclass(Tensor)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return Entry.of(self.plain().clone(), self.ranks, self.is_share)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.ranks:
            raise RuntimeError(ONLY_A_SHARE)
        return self.plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __get_tensor_shard__(self, index: object) -> Tensor:
        # The checkpoint holds the rows of all ranks: the only share of one.
        return torch.tensor([0, 1]) if self.is_share and self.ranks else self.plain()

    def __create_write_items__(self, fqn: str, _: object) -> list[Any]:
        from torch.distributed.checkpoint import metadata, planner

        (own, *widths), rank, lengths = self.shape, 0, [len(self)]
        if self.ranks and not self.is_share:
            rank, lengths = self.ranks.rank, self.ranks.gather("a checkpoint's plan", own)
        # An empty chunk would pass for a copy of the next, which starts at the same place.
        if not own and (rank or any(lengths)):
            return []
        start = torch.Size([sum(lengths[:rank]), *(0 for _ in widths)])
        data = planner.TensorWriteData(
            chunk=metadata.ChunkStorageMetadata(start, self.shape),
            properties=metadata.TensorProperties(self.dtype),
            size=torch.Size([sum(lengths), *widths]),
        )
        index = metadata.MetadataIndex(fqn, start)
        return [planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=data)]


_COPIES = {Tensor.clone, Tensor.detach, Tensor.to, Tensor.cpu, Tensor.contiguous}
#: How safetensors reaches a tensor's bytes.
_WRITES = {Tensor.data_ptr, Tensor.untyped_storage}
