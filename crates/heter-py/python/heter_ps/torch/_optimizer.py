"""`SparseOptimizer`: applies the gradients that a model's tables have collected."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from typing import Any

import torch
from torch import nn

from heter_ps import _native
from heter_ps._arrays import as_keys, empty_rows
from heter_ps._store import Request, Store
from heter_ps._table import Table
from heter_ps.torch._gradients import Gradients
from heter_ps.torch._module import TableModule


class SparseOptimizer(torch.optim.Optimizer):
    """Steps every heter-ps table in `model`, each by its own rule.

    A backward pass only collects gradients. `step()` gives each key one update, on the sum of all
    that was collected for it, and uses the gradients up. `zero_grad()` drops them.

    There is one of `param_groups` for each table, with the hyperparameters of its rule, so
    schedulers and `GradScaler` work as usual. The rule's state lives with the rows, in the
    model's `state_dict`.

    Args:
        model: A module that is or contains those of `heter_ps.torch`.
        lr: A learning rate for all tables, in place of their own.
    """

    def __init__(self, model: nn.Module, lr: float | None = None) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"SparseOptimizer takes the model itself, not a {type(model).__name__}")
        modules = (module for module in model.modules() if isinstance(module, TableModule))
        self._tables = list(dict.fromkeys(t for m in modules for t in m.tables.values()))
        if not self._tables:
            raise ValueError(f"this {type(model).__name__} has no module of heter_ps.torch")
        chosen: dict[str, Any] = {} if lr is None else {"lr": lr}
        settings = [asdict(replace(table.optimizer, **chosen)) for table in self._tables]
        groups = [
            {"params": [self._claim(table)], **own}
            for table, own in zip(self._tables, settings, strict=True)
        ]
        # Schedulers look here for what they may change in every group.
        defaults = {k: v for k, v in settings[0].items() if all(k in own for own in settings)}
        super().__init__(groups, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the collected gradients. Under `torchrun`, every rank must call it.

        Raises:
            ValueError: If a gradient is NaN, infinite or above 1e15. No table has then changed.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        pushes: dict[Store, list[Request]] = {}
        collected = _collected(self._tables)
        for table, group, requests in zip(self._tables, self.param_groups, collected, strict=True):
            if requests:
                _follow(group, table)
                pushes.setdefault(table._store, []).extend(requests)
        try:
            _native.push_together([(store.native, requests) for store, requests in pushes.items()])
        finally:
            self.zero_grad()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the collected gradients."""
        for table in self._tables:
            Gradients.of(table).clear()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Refused: the tables are those of the model at construction."""
        if len(self.param_groups) == len(self._tables):
            raise TypeError("a SparseOptimizer steps only the tables of its model")
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        groups = [{**group, "params": []} for group in self.param_groups]
        return {**super().__getstate__(), "param_groups": groups, "_tables": self._tables}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for table, group in zip(self._tables, self.param_groups, strict=True):
            group["params"] = [self._claim(table)]

    @staticmethod
    def _claim(table: Table) -> torch.Tensor:
        gradients = Gradients.of(table)
        gradients.claimed = True
        return gradients.parameter


def _collected(tables: list[Table]) -> list[list[Request]]:
    """The pushes of each table. Where only other ranks have gradients, this one's are empty."""
    pushes = [Gradients.of(table).requests() for table in tables]
    for ranks in dict.fromkeys(table._store.ranks for table in tables):
        if ranks:
            shared = [at for at, table in enumerate(tables) if table._store.ranks is ranks]
            used = ranks.group.max("SparseOptimizer.step", [len(pushes[at]) for at in shared])
            for at in itertools.compress(shared, used):
                pushes[at] = pushes[at] or [Request(tables[at].name, as_keys([]), empty_rows((0,)))]
    return pushes


def _follow(group: dict[str, Any], table: Table) -> None:
    """Gives `table` the hyperparameters of `group`, if a scheduler or the user has changed them."""
    rule = table.optimizer
    wanted = {field.name: group[field.name] for field in fields(rule) if field.name in group}
    if any(getattr(rule, name) != value for name, value in wanted.items()):
        table.optimizer = replace(rule, **wanted)
