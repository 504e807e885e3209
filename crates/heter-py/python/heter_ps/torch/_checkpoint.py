"""`save` and `load`: one checkpoint of a model's tables, dense weights and optimizer."""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from heter_ps import _native
from heter_ps._saving import PendingSave, SaveOptions, conclude
from heter_ps._store import Store
from heter_ps._table import StrPath
from heter_ps.torch._module import TableModule
from heter_ps.torch._state import dense_only, whole

#: The tensors that hold, as `torch.save` writes them, the optimizer's state and what else of a
#: `state_dict` is no plain tensor. Exports leave the first out.
_OPTIMIZER, _OTHER = "optimizer.torch", "torch.other"

#: What a checkpoint calls each type.
_TYPES = {
    "Bool": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}


@overload
def save(
    dir: StrPath,
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    metadata: Any = None,
    delta: bool = False,
    keep: int = 1,
    overwrite: bool = False,
    wait: Literal[True] = True,
) -> Path: ...
@overload
def save(
    dir: StrPath,
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    metadata: Any = None,
    delta: bool = False,
    keep: int = 1,
    overwrite: bool = False,
    wait: Literal[False],
) -> PendingSave: ...
def save(
    dir: StrPath,
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    metadata: Any = None,
    delta: bool = False,
    keep: int = 1,
    overwrite: bool = False,
    wait: bool = True,
) -> Path | PendingSave:
    """Commits every table, the dense weights and the optimizer together. All ranks call it.

    The rows are streamed. If the save fails, the last checkpoint is still whole.

    Args:
        dir: A folder that the ranks share: an empty one, or one that this model was saved to or
            loaded from.
        model: The model, which may be compiled or under DDP or FSDP2.
        optimizer: Its optimizer.
        metadata: Anything that JSON can hold, such as the epoch. `load` gives it back.
        delta: As for `Table.save`, as are `keep`, `overwrite` and `wait`. Dense weights are always
            whole, and are copied before this returns.

    Returns:
        The checkpoint's own folder, or without `wait` a `heter_ps.PendingSave`.
    """
    options = SaveOptions.checked(delta, keep, overwrite, wait)
    text = json.dumps(metadata, allow_nan=False)
    model, stores = _unwrapped(model), _stores(model)
    with dense_only():
        state = {_plain(name): value for name, value in _whole(model.state_dict()).items()}
    dense = {k: v for k, v in state.items() if type(v) is Tensor and v.dtype in _NAMES}
    if other := {name: value for name, value in state.items() if name not in dense}:
        dense[_OTHER] = _pickled(other)
    if optimizer is not None:
        dense[_OPTIMIZER] = _pickled(_whole(optimizer.state_dict()))
    ranks = stores[0][0].ranks
    tensors = {
        name: (_NAMES[value.dtype], list(value.shape), _bytes(value))
        for name, value in dense.items()
        if not (ranks and ranks.rank)
    }
    parts = [(store.native, names) for store, names in stores]
    return conclude(_native.save(parts, dir, options, tensors, text), options)


def load(dir: StrPath, model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> Any:
    """Loads what `save` wrote, on any number of ranks, and gives its `metadata`.

    Without `optimizer`, a table may have another rule than it was saved with.

    Raises:
        FileNotFoundError: If there is no checkpoint.
        ValueError: If it is damaged or does not fit. Nothing has then changed.
    """
    model, stores = _unwrapped(model), _stores(model)
    saved = _native.Saved(dir, stores[0][0].native)
    state: dict[str, Any] = {name: _tensor(*parts) for name, parts in saved.tensors().items()}
    moments = state.pop(_OPTIMIZER, None)
    if _OTHER in state:
        state.update(_unpickled(state.pop(_OTHER)))
    with dense_only():
        state = _fitted(dir, state, model.state_dict())
    if optimizer is not None:
        moments = _fitted_moments(dir, moments, optimizer)
    saved.fill([(store.native, names) for store, names in stores], optimizer is None)
    with dense_only():
        model.load_state_dict(state)
    if optimizer is not None:
        optimizer.load_state_dict(moments)
    return json.loads(saved.metadata() or "null")


def qualified(path: str, table: str) -> str:
    """The name that a table is saved under where another of its model has the same."""
    return f"{_plain(path)}.{table}" if path else table


def _stores(model: nn.Module) -> list[tuple[Store, list[str]]]:
    """The model's stores, each with the names that its tables are saved under."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected the model itself, not a {type(model).__name__}")
    paths: dict[Store, str] = {}
    for path, module in _unwrapped(model).named_modules():
        for table in module.tables.values() if isinstance(module, TableModule) else ():
            paths.setdefault(table._store, path)
    if not paths:
        raise ValueError(f"this {type(model).__name__} has no module of heter_ps.torch")
    uses = Counter(name for store in paths for name in store.native.names())
    return [
        (store, [qualified(path, own) if uses[own] > 1 else own for own in store.native.names()])
        for store, path in paths.items()
    ]


def _unwrapped(model: nn.Module) -> nn.Module:
    while isinstance(model, DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = next(model.children())
    return model


def _plain(name: str) -> str:
    """`name` as it is without compilation and activation checkpointing."""
    wrappers = ("_orig_mod", "_checkpoint_wrapped_module")
    return ".".join(part for part in name.split(".") if part not in wrappers)


def _whole(state: Any) -> Any:
    return tree_map_only(Tensor, whole, state)


def _sharded(value: Any, like: Any) -> Any:
    """This rank's part of `value`, if `like` is a shard of a tensor of its shape."""
    if not hasattr(like, "placements") or getattr(value, "shape", None) != like.shape:
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value, like.device_mesh, like.placements)


def _fitted(dir: StrPath, saved: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """`saved` as `load_state_dict` takes it, once nothing can make that fail."""
    shapes = [
        {_plain(name): tuple(getattr(value, "shape", ())) for name, value in state.items()}
        for state in (saved, own)
    ]
    for name in sorted({*shapes[0], *shapes[1]}):
        was, now = (state.get(name, "absent") for state in shapes)
        if was != now:
            raise ValueError(f"{dir}: {name!r} is {was} there, and {now} in this model")
    return {name: _sharded(saved[_plain(name)], like) for name, like in own.items()}


def _fitted_moments(dir: StrPath, saved: Tensor | None, optimizer: torch.optim.Optimizer) -> Any:
    if saved is None:
        raise ValueError(f"{dir} was saved without an optimizer")
    state, groups = _unpickled(saved), optimizer.param_groups
    was, now = ([len(one["params"]) for one in all_] for all_ in (state["param_groups"], groups))
    if was != now:
        raise ValueError(f"{dir}: its optimizer has groups of {was} parameters, and this one {now}")
    parameters = [parameter for group in groups for parameter in group["params"]]
    for at, own in state["state"].items():
        own.update({name: _sharded(value, parameters[at]) for name, value in own.items()})
    return state


def _bytes(value: Tensor) -> np.ndarray:
    return value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()


def _tensor(element: str, shape: list[int], data: bytes) -> Tensor:
    values = torch.empty(shape, dtype=_TYPES[element], device="cpu")
    _bytes(values)[:] = np.frombuffer(data, np.uint8)
    return values


def _pickled(value: Any) -> Tensor:
    file = io.BytesIO()
    torch.save(value, file)
    return torch.from_numpy(np.frombuffer(file.getbuffer(), np.uint8))


def _unpickled(data: Tensor) -> Any:
    return torch.load(io.BytesIO(data.numpy().data), map_location="cpu", weights_only=True)
