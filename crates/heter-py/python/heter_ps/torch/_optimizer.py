"""`SparseOptimizer`: applies the gradients that a model's tables have collected."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from heter_ps._optimizers import Optimizer
from heter_ps._table import Table
from heter_ps.torch import _calls
from heter_ps.torch._calls import Step
from heter_ps.torch._gradients import Gradients
from heter_ps.torch._module import TableModule, dense_parameters, modules_of, tables_of
from heter_ps.torch._sparse_grad import SparseGrad, total_norm
from heter_ps.torch._state import whole


class SparseOptimizer(torch.optim.Optimizer):
    """Steps every heter-ps table in `model`, each by its own rule, and with them `dense`.

    A backward pass only collects gradients. `step()` gives each key one update, on the sum of all
    that was collected for it, and uses the gradients up. `zero_grad()` drops them.

    `param_groups` has those of `dense`, and then one for each table with the hyperparameters of its
    rule, so schedulers and `GradScaler` work as usual. A rule's state lives with the rows, in the
    model's `state_dict`.

    Args:
        model: A module that is or contains those of `heter_ps.torch`.
        lr: A learning rate for all tables, in place of their own.
        dense: The optimizer of the model's other parameters. The anchors are taken out of it.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float | None = None,
        *,
        dense: torch.optim.Optimizer | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"SparseOptimizer takes the model itself, not a {type(model).__name__}")
        if isinstance(dense, SparseOptimizer) or not isinstance(
            dense, torch.optim.Optimizer | None
        ):
            raise TypeError(f"dense must be an optimizer of torch, not a {type(dense).__name__}")
        self._modules, self._tables = list(modules_of(model)), tables_of(model)
        if not self._tables:
            raise ValueError(f"this {type(model).__name__} has no module of heter_ps.torch")
        chosen: dict[str, Any] = {} if lr is None else {"lr": lr}
        settings = [table.optimizer._with(chosen)._settings() for table in self._tables]
        groups = [
            {"params": [_stand_in(table)], **own}
            for table, own in zip(self._tables, settings, strict=True)
        ]
        # Schedulers look here for what they may change in every group.
        all_own = settings if dense is None else [*settings, dense.defaults]
        defaults = {k: v for k, v in settings[0].items() if all(k in own for own in all_own)}
        # Those that cycle a momentum set it in all groups. A rule without one passes it over.
        for key in () if dense is None else dense.defaults.keys() & {"betas", "momentum"}:
            defaults[key] = all_own[-1][key]
        #: The optimizer of the other parameters, if there is one.
        self.dense, self._first, self._is_built = dense, 0, False
        super().__init__(groups, defaults)
        if dense is not None:
            _take_anchors(dense, self._modules)
            self.param_groups[:0], self.state = dense.param_groups, dense.state
            self._first = len(dense.param_groups)
        self._meet_tables()

    def _meet_tables(self) -> None:
        self._gradients = list(map(Gradients.of, self._tables))
        #: The rule that each table had at the last step, with its settings.
        self._rules = [(table.optimizer, table.optimizer._settings()) for table in self._tables]
        self._is_built = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the collected gradients. Under `torchrun`, every rank must call it.

        Raises:
            ValueError: If a gradient is NaN, infinite or above 1e15. No table has then changed, and
                no dense parameter.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for module in self._modules:
            module._anchor.settle()
        try:
            _calls.push(self._steps())
        finally:
            self._clear()
        if self.dense is not None:
            self.dense.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the collected gradients, and those of `dense`."""
        self._clear()
        for module in self._modules:
            module.anchor.grad = None
        if self.dense is not None:
            self.dense.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds a group to `dense`. The tables are those of the model at construction."""
        if not self._is_built:
            return super().add_param_group(param_group)
        if self.dense is None:
            raise TypeError("without dense=, a SparseOptimizer steps only the tables of its model")
        self.dense.add_param_group(param_group)
        _take_anchors(self.dense, self._modules)
        self.param_groups.append(self.dense.param_groups[-1])

    def _clear(self) -> None:
        for gradients in self._gradients:
            gradients.clear()
        for module in self._modules:
            module._anchor.forget()

    def _steps(self) -> list[Step]:
        """Where only other ranks have gradients for a table, this one's push is empty."""
        collected = self._gradients
        used = [bool(own.passes) for own in collected]
        if ranks := next((own.ranks for own in collected if own.ranks), None):
            anywhere = map(any, zip(*ranks.gather("SparseOptimizer.step", used), strict=True))
            used = [
                some if own.ranks else bool(own.passes)
                for own, some in zip(collected, anywhere, strict=True)
            ]
        return [
            (table, rule, collected[at].requests() or [_calls.no_keys(table._store, table.name)])
            for at, table in enumerate(self._tables)
            if used[at] and (rule := self._rule(at))
        ]

    def _rule(self, at: int) -> Optimizer | None:
        """The table's rule under its group's hyperparameters, unless those change nothing."""
        table, group = self._tables[at], self.param_groups[self._first + at]
        rule, (known, settings) = table.optimizer, self._rules[at]
        if rule is not known:
            before, settings = settings, rule._settings()
            self._rules[at] = rule, settings
            if rule is table._store.assigned.get(table.name):
                group.update({k: v for k, v in settings.items() if v != before[k]})
        if settings.items() <= group.items():
            return rule
        changed = {k: group[k] for k, v in settings.items() if group.get(k, v) != v}
        try:
            return rule._with(changed) if changed else rule
        except ValueError:
            # A warm-up starts from a rate of zero, which a rule such as FTRL divides by.
            if changed.get("lr") == 0:
                return None
            raise

    def __getstate__(self) -> dict[str, Any]:
        own = range(self._first, self._first + len(self._tables))
        groups = [
            {**group, "params": []} if at in own else group
            for at, group in enumerate(self.param_groups)
        ]
        kept = {name: vars(self)[name] for name in ("_tables", "_modules", "_first", "dense")}
        return {**super().__getstate__(), "param_groups": groups, **kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `load_state_dict` comes here too. A pickle of release 0.1 has only its tables.
        vars(self).update({"_modules": [], "_first": 0, "dense": None, **vars(self)})
        super().__setstate__(state)
        self._meet_tables()
        groups = list(self.param_groups)
        for table in self._tables:
            groups.pop(self._first)["params"] = [_stand_in(table)]
        if self.dense is not None:
            self.dense.__setstate__({"state": self.state, "param_groups": groups})


def _stand_in(table: Table) -> Tensor:
    """What stands for `table` in `param_groups`. Only its `.grad` has a meaning."""
    gradients = Gradients.of(table)
    gradients.claimed = True

    def settled() -> list[Gradients]:
        for anchor in {one.anchor for one in gradients.passes}:
            anchor.settle()  # type: ignore[attr-defined]
        return [gradients]

    parameter = torch.zeros(1, dtype=torch.float32, device="cpu")
    parameter.grad = SparseGrad.over(torch.zeros_like(parameter), settled)
    return parameter


def _take_anchors(dense: torch.optim.Optimizer, modules: list[TableModule]) -> None:
    anchors = {id(module.anchor) for module in modules}
    for group in dense.param_groups:
        kept = [id(parameter) not in anchors for parameter in group["params"]]
        for key in group.keys() & {"params", "param_names"}:
            group[key][:] = [one for one, is_kept in zip(group[key], kept, strict=True) if is_kept]
    for module in modules:
        dense.state.pop(module.anchor, None)


@torch.no_grad()
def clip_grad_norm_(model: nn.Module, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Scales the dense and the sparse gradients of `model` down to one norm, and gives the norm.

    A table's gradients count as `nn.Embedding`'s would: summed by key, and averaged over the ranks,
    which all call it. It also takes a model under FSDP2.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"clip_grad_norm_ takes the model itself, not a {type(model).__name__}")
    for module in modules_of(model):
        module._anchor.settle()
    tables, order = list(map(Gradients.of, tables_of(model))), float(norm_type)
    parameters = [one for one in dense_parameters(model) if one.grad is not None]
    dense = nn.utils.get_total_norm([one.grad for one in parameters], order)  # type: ignore[misc]
    dense = whole(dense).to(torch.promote_types(dense.dtype, torch.float32))
    both = torch.stack([dense, dense.new_tensor(total_norm(tables, order))])
    norm: Tensor = torch.linalg.vector_norm(both, order)
    factor = float((max_norm / (norm + 1e-6)).clamp(max=1))
    for gradients in tables:
        gradients.scale(factor)
    for parameter in parameters if factor != 1 else ():
        parameter.grad.mul_(factor)  # type: ignore[union-attr]
    return norm
