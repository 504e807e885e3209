"""What the modules share: the link from tables to autograd and to `state_dict`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from heter_ps._options import as_flag
from heter_ps._store import Absent
from heter_ps._table import Table
from heter_ps.torch import _calls, _cuda, _ops, _state
from heter_ps.torch._anchor import Anchor
from heter_ps.torch._gradients import Gradients
from heter_ps.torch._inputs import Feature, device_of
from heter_ps.torch._ranks import in_a_job
from heter_ps.torch._tensor_inputs import AnyRead, read_of

_NO_WEIGHT = (
    "a heter-ps module has no weight: its rows are in its table, which has keys(), lookup(keys) "
    "and assign(keys, rows)"
)


class _Pull(torch.autograd.Function):
    """What the operators do, at a fraction of their cost in eager code."""

    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor, owner: Anchor, reads: list[AnyRead], absent: Absent
    ) -> Any:
        ctx.call = anchor, owner, [read.kept() for read in reads], absent == "create"
        # A result that the loss does not use must not be pushed: zeros move a row under Adam.
        ctx.set_materialize_grads(False)
        return tuple(_calls.fetch(reads, absent))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor, None, None, None]:
        anchor, owner, reads, creates = ctx.call
        owner.collect(reads, grads, creates)
        return torch.zeros_like(anchor), None, None, None


class TableModule(nn.Module):
    """A module over tables that share one store."""

    #: Whether the tables go where the module is moved.
    _follows = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._distributed = options.get("distributed", True)
        self._follows = as_flag("follow_device", options.get("follow_device", True))
        device = options.get("device")
        # TorchRec builds on the meta device to spare memory, which empty tables need not.
        device = None if device is None or torch.device(device).type == "meta" else device
        if device is not None:
            _cuda.check_available(torch.device(device))
        #: Stands for the tables among the model's parameters. It is always zero.
        self.anchor = nn.Parameter(torch.zeros(1, device=device))
        self._anchor = Anchor(self)

    @property
    def tables(self) -> Mapping[str, Table]:
        """The module's tables, by name."""
        raise NotImplementedError

    def _place_for(self, device: torch.device) -> str:
        """Where the tables of a module on `device` lie."""
        return str(device) if self._follows and device.type == "cuda" else "cpu"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        with torch.no_grad():
            device = fn(torch.empty(0, device=self.anchor.device)).device
        # The tables go first, since they may not fit.
        if self._follows and device != self.anchor.device and device.type != "meta":
            for table in self.tables.values():
                table.to(self._place_for(device))
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def reset_parameters(self) -> None:
        """Gives the anchor its zero, as after `to_empty`. The rows stay as they are."""
        nn.init.zeros_(self.anchor)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients that this module's tables have collected."""
        for table in self.tables.values():
            Gradients.of(table).clear()
        super().zero_grad(set_to_none)

    def _read(
        self, features: Sequence[Feature], device: torch.device | None = None
    ) -> list[Tensor]:
        """The result of each of `features`, from one call."""
        anchor, collects = self.anchor, torch.is_grad_enabled()
        is_compiling = torch.compiler.is_compiling()
        if not is_compiling and (torch._C._is_tracing() or isinstance(anchor, torch.fx.Proxy)):
            raise RuntimeError("a trace cannot follow a table: use torch.export or torch.compile")
        absent: Absent = "zeros"
        if self.training and anchor.requires_grad:
            absent = "create" if collects else "first"
        if absent == "create" and self._distributed and not features[0].table._store.ranks:
            _check_alone()
        device = device or device_of(features[0].keys)
        if is_compiling:
            results = _ops.read(anchor, self._key(), features, absent)
            return [rows.to(device, anchor.dtype) for rows in results]
        reads, pull, is_plain = [], self._pull, anchor.dtype is torch.float32
        for feature in features:
            reads.append(read_of(feature))
            if feature.weights is not None:
                pull = self._pull_weighted
            if feature.mode is None and feature.padding is not None:
                is_plain = False
        results = pull(reads, anchor, absent)
        if is_plain and results[0].device == device:
            return results
        for at, feature in enumerate(features):
            if feature.mode is None and feature.padding is not None:
                results[at] = results[at].view(*np.shape(feature.keys), feature.table.dim)
        return [rows.to(device, anchor.dtype) for rows in results]

    def _key(self) -> str:
        if not torch.compiler.is_exporting():
            return self._anchor.key
        if self.training:
            raise RuntimeError("call eval() before an export: its tables are only read")
        return self._anchor.lasting_key

    def _pull_weighted(self, reads: list[AnyRead], anchor: Tensor, absent: Absent) -> list[Tensor]:
        # The gradient of a weight needs its key's own row, so torch pools such bags.
        learned = [read.weights is not None and read.weights.requires_grad for read in reads]
        plain = [
            replace(read, offsets=None, weights=None) if unpooled else read
            for read, unpooled in zip(reads, learned, strict=True)
        ]
        # Finding the bags checks them, which must come before any row is created.
        bags = [read.bags() if own else None for read, own in zip(reads, learned, strict=True)]
        results = self._pull(plain, anchor, absent)
        return [
            rows if own is None else _pool(read, own, rows)
            for read, rows, own in zip(reads, results, bags, strict=True)
        ]

    def _pull(self, reads: list[AnyRead], anchor: Tensor, absent: Absent) -> list[Tensor]:
        if anchor.requires_grad and torch.is_grad_enabled():
            return list(_Pull.apply(anchor, self._anchor, reads, absent))
        return _calls.fetch(reads, absent)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "weight":
                raise AttributeError(_NO_WEIGHT)
            return super().__getattr__(name)

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "weight":
                raise AttributeError(_NO_WEIGHT)
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        # Tables are pickled as if in host memory, and then go where the anchor is loaded.
        on_gpu = any(table.device != "cpu" for table in self.tables.values())
        return {**{k: v for k, v in state.items() if k != "_anchor"}, "_was_on_gpu": on_gpu}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "anchor" not in self._parameters:
            # Release 0.1 pickled these two in place of the parameter.
            zero = torch.zeros(1, dtype=vars(self).pop("_dtype"))
            self.anchor = nn.Parameter(zero, requires_grad=vars(self).pop("_trainable"))
        if vars(self).pop("_was_on_gpu", False) and self.anchor.is_cuda:
            for table in self.tables.values():
                table.to(self.anchor.device)
        self._anchor = Anchor(self)

    def _prefix_of(self, table: Table) -> str:
        """What comes before the names of the table's entries in `state_dict`."""
        return f"tables.{table.name}."

    def _fqn_modifiers(self) -> dict[str, str]:
        # `torch.distributed.checkpoint` follows each name of a `state_dict` through attributes.
        return {"table": "_entries", "tables": "_entries"}

    _entries = _state.AnyAttribute()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for table in self.tables.values():
            for name, entry in _state.entries(table).items():
                destination[prefix + self._prefix_of(table) + name] = entry

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        rest = {prefix + "anchor": self.anchor.detach(), **state_dict}
        # The longest first, since a table's name may have a dot.
        for table in sorted(self.tables.values(), key=lambda table: -len(table.name)):
            own = prefix + self._prefix_of(table)
            names = [key[len(own) :] for key in rest if key.startswith(own)]
            found = {name: rest.pop(own + name) for name in filter(_state.is_entry, names)}
            missing_keys += [own + name for name in _state.missing(found)]
            try:
                _state.load(table, found)
            except (TypeError, ValueError, RuntimeError) as error:
                # Every rank goes on to the next table, whether the error is its own or another's.
                error_msgs.append(f"{own}*: {error}")
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def modules_of(model: nn.Module) -> Iterator[TableModule]:
    return (module for module in model.modules() if isinstance(module, TableModule))


def tables_of(model: nn.Module) -> list[Table]:
    return list(dict.fromkeys(t for module in modules_of(model) for t in module.tables.values()))


def dense_parameters(model: nn.Module) -> list[nn.Parameter]:
    """`model.parameters()` without the `anchor` that stands for each module's tables."""
    anchors = {id(module.anchor) for module in modules_of(model)}
    return [parameter for parameter in model.parameters() if id(parameter) not in anchors]


def _check_alone() -> None:
    if in_a_job():
        raise RuntimeError(
            "this module's tables are not sharded, so each rank would train its own: build "
            "it after init_process_group, or with distributed=False"
        )


def _pool(read: AnyRead, bags: Tensor, rows: Tensor) -> Tensor:
    """The weighted sum of each bag of `read`, from the bag and the row of each key."""
    assert read.weights is not None
    return rows.new_zeros(read.shape).index_add(0, bags, rows * read.weights[:, None])
