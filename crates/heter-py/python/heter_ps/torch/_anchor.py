"""Ties the gradients of a module's tables to the `.grad` of its one parameter.

Torch knows gradients only as `.grad`. So each module has a parameter of one zero, its anchor, and
what happens to that parameter's gradient happens to those of the tables.
"""

from __future__ import annotations

import functools
import itertools
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol
from weakref import WeakValueDictionary, ref

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from heter_ps._table import Table
from heter_ps.torch import _calls
from heter_ps.torch._gradients import UNCLAIMED, Gradients, Pass
from heter_ps.torch._sparse_grad import SparseGrad, guard
from heter_ps.torch._tensor_inputs import AnyRead

#: What the operators of compiled and exported graphs reach their tables through, by key.
ANCHORS: WeakValueDictionary[str, Anchor] = WeakValueDictionary()
_NUMBERS = itertools.count()
_ENGINE: Any = torch.autograd.Variable._execution_engine


class Anchored(Protocol):
    anchor: nn.Parameter

    @property
    def tables(self) -> Mapping[str, Table]: ...


class Anchor:
    """Follows the parameter of one module."""

    def __init__(self, module: Anchored) -> None:
        self._module = ref(module)
        #: The first repeats from run to run, so that compiled code is found in its cache. The
        #: second is for exports, which must not find another process's tables.
        self.key, self.lasting_key = str(next(_NUMBERS)), uuid.uuid4().hex
        ANCHORS[self.key] = ANCHORS[self.lasting_key] = self
        self._task = -1
        #: The parameter, once a backward pass has given it a gradient.
        self._parameter: Tensor | None = None
        #: Whether an optimizer has stepped on that gradient.
        self._is_sealed = False

    def tables(self) -> list[Table]:
        module = self._module()
        return [] if module is None else list(module.tables.values())

    def collect(
        self, reads: Sequence[AnyRead], grads: Sequence[Tensor | None], creates: bool
    ) -> None:
        """Keeps the gradient of each read. Unless it `creates` rows, only known keys get theirs."""
        task = torch._C._current_graph_task_id()
        if task != self._task:
            self.settle()
            self._task = task
            # Each has a callback of its own, which then follows that of its FSDP2 root.
            _ENGINE.queue_callback(functools.partial(self._after_backward, task, self._version()))
        if not creates:
            found = _calls.fetch(
                [replace(read, offsets=None, weights=None) for read in reads], "nan"
            )
            known = [~rows[..., 0].isnan().reshape(-1) for rows in found]
            reads = [read.only(kept) for read, kept in zip(reads, known, strict=True)]
        for read, grad in zip(reads, grads, strict=True):
            if grad is not None:
                Gradients.of(read.table).add(read, grad, self, task)

    def settle(self) -> None:
        """Drops the tables' gradients if a `zero_grad` has dropped the parameter's."""
        if self._parameter is not None and self._parameter.grad is None:
            self._parameter = None
            self._drop_unsealed(lambda one: one.anchor is self)

    def forget(self) -> None:
        """Follows a step or a `zero_grad` that has used up the tables' gradients."""
        self._parameter = None

    def _drop_unsealed(self, is_chosen: Callable[[Pass], bool]) -> None:
        for table in self.tables():
            Gradients.of(table).drop(lambda one: is_chosen(one) and not one.is_sealed)

    def _version(self) -> int | None:
        """How often the parameter's gradient has changed, if there is one."""
        module = self._module()
        grad = None if module is None else module.anchor.grad
        if grad is None:
            return None
        with torch._C.DisableTorchFunctionSubclass():
            return grad._version

    def _after_backward(self, task: int, before: int | None) -> None:
        module, self._task = self._module(), -1
        if module is None:
            return
        parameter = module.anchor
        grad = parameter.grad
        # FSDP holds a gradient back while it accumulates. Or else `autograd.grad` has taken it.
        is_missed = grad is None or (isinstance(grad, SparseGrad) and self._version() == before)
        if is_missed and not getattr(module, "_is_fsdp_managed_module", False):
            self._drop_unsealed(lambda one: one.task == task)
        if grad is None:
            return
        if type(grad) is Tensor:
            SparseGrad.over(grad, self._led)
        elif not isinstance(grad, SparseGrad):
            guard(grad, self._led)
        self._parameter, self._is_sealed = parameter, False

    def _led(self) -> list[Gradients]:
        """Its tables' gradients. A table of several modules counts for the first that it met."""
        all_own = map(Gradients.of, self.tables())
        return [own for own in all_own if not own.passes or own.passes[0].anchor is self]

    def _seal(self) -> None:
        self.settle()
        self._is_sealed = True
        for gradients in map(Gradients.of, self.tables()):
            own = [one for one in gradients.passes if one.anchor is self]
            if not gradients.claimed and own and own[0].is_sealed and not own[-1].is_sealed:
                raise RuntimeError(UNCLAIMED.format(gradients.name))
            for one in own:
                one.is_sealed = True


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A loop may zero a dense optimizer's gradients before it steps the sparse one."""
    # A list of references, since another thread may be building a module.
    anchors = filter(None, (own() for own in ANCHORS.valuerefs()))
    showing = [own for own in anchors if own._parameter is not None and not own._is_sealed]
    if showing:
        stepped = {id(one) for group in optimizer.param_groups for one in group["params"]}
        for anchor in dict.fromkeys(showing):
            if id(anchor._parameter) in stepped:
                anchor._seal()


register_optimizer_step_post_hook(_after_step)
