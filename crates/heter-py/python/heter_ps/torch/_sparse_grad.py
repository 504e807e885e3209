"""A `.grad` of one zero, through which torch's clipping and scaling reach a table's gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from heter_ps.torch import _cuda
from heter_ps.torch._gradients import Gradients

Sources = Callable[[], Sequence[Gradients]]

_NORMS = {torch.linalg.vector_norm, torch.linalg.norm, torch.norm, Tensor.norm, torch._foreach_norm}
_PRODUCTS = {Tensor.mul_, Tensor.__imul__, torch._foreach_mul_}
_QUOTIENTS = {Tensor.div_, Tensor.__itruediv__, torch._foreach_div_}
_ZEROES = {Tensor.zero_, torch._foreach_zero_}
_CLAMPS = {Tensor.clamp_, Tensor.clip_, torch._foreach_clamp_min_, torch._foreach_clamp_max_}
_CHANGES = {*_PRODUCTS, *_QUOTIENTS, *_CLAMPS}
_ALIASES = {Tensor.detach, Tensor.data.__get__}  # type: ignore[attr-defined]


class SparseGrad(Tensor):
    """Its norm is that of the gradients that it stands for, and scaling it scales them."""

    sources: Sources

    @staticmethod
    def over(zero: Tensor, sources: Sources) -> SparseGrad:
        """Turns `zero` itself into one."""
        zero.__class__ = SparseGrad
        grad = cast(SparseGrad, zero)
        grad.sources = sources
        return grad

    def __deepcopy__(self, memo: Any) -> Tensor:
        return torch.zeros(1, dtype=self.dtype, device=self.device)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__deepcopy__(None).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
            own = {at: grad for at, grad in enumerate(_targets(args)) if isinstance(grad, cls)}
            if func is torch._amp_foreach_non_finite_check_and_unscale_:
                _unscale([one for grad in own.values() for one in grad.sources()], *args[1:])
            for at, grad in own.items():
                if func in _ALIASES:
                    result = cls.over(result, grad.sources)
                elif func in _NORMS:
                    order = args[1] if len(args) > 1 else kwargs.get("ord", kwargs.get("p"))
                    norm = total_norm(grad.sources(), 2 if order in (None, "fro") else float(order))
                    (result[at] if func is torch._foreach_norm else result).fill_(norm)
                elif func in _PRODUCTS or func in _QUOTIENTS:
                    operand = float(args[1][at] if isinstance(args[1], list | tuple) else args[1])
                    factor = torch.tensor(operand).pow(1 if func in _PRODUCTS else -1)
                    for gradients in grad.sources():
                        gradients.scale(float(factor))
                elif func in _ZEROES:
                    for gradients in grad.sources():
                        gradients.clear()
                elif func in _CLAMPS:
                    raise RuntimeError(
                        "a table's gradients cannot be clipped by value: clip their norm, or give "
                        "the table clip= and pass heter_ps.torch.dense_parameters(model) here"
                    )
        return result


def _targets(args: Sequence[Any]) -> Sequence[Any]:
    """The tensors that a function works on: its first argument, which may be a list of them."""
    return args[0] if args and isinstance(args[0], list | tuple) else args[:1]


def guard(grad: Tensor, sources: Sources) -> None:
    """Makes the gradient of an anchor under FSDP2, which must stay a `DTensor`, refuse clipping."""
    if not hasattr(grad, "sources"):
        grad.__class__ = _guarded(type(grad))
    grad.sources = sources  # type: ignore[attr-defined]


@functools.cache
def _guarded(base: type) -> type:
    def intercept(_: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _NORMS or func in _CHANGES:
            raise RuntimeError(
                "under FSDP2 this cannot reach the gradients of a table: clip with "
                "heter_ps.torch.clip_grad_norm_, and step SparseOptimizer(model, dense=...)"
            )
        if func in _ZEROES:
            for grad in _targets(args):
                for gradients in getattr(grad, "sources", list)():
                    gradients.clear()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    return type(base.__name__, (base,), {"__torch_function__": classmethod(intercept)})


def total_norm(tables: Sequence[Gradients], order: float) -> float:
    norms = [0.0, *(gradients.norm(order) for gradients in tables)]
    return float(torch.linalg.vector_norm(torch.tensor(norms, dtype=torch.float64), order))


def _unscale(tables: list[Gradients], overflowed: Tensor, inverse_scale: Tensor) -> None:
    """Takes part in `GradScaler`'s check for overflow.

    The scaler decides on each rank alone, and does not tell an optimizer that it skips. But ranks
    must skip together and keep one scale, and overflowed gradients must not reach the next step.
    """
    # The scaler copies its scale to the host without waiting for it.
    _cuda.synchronize()
    finite = [gradients.unscale(float(inverse_scale)) for gradients in tables]
    has_overflowed = bool(overflowed) or not all(finite)
    if ranks := next((gradients.ranks for gradients in tables if gradients.ranks), None):
        has_overflowed = any(ranks.gather("GradScaler", has_overflowed))
    if has_overflowed:
        overflowed.fill_(1)
        for gradients in tables:
            gradients.clear()
