"""The rules that update a table's rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

from heter_ps import _native

_BUILT_IN: list[type[Optimizer]] = []


@dataclass(frozen=True)
class Optimizer:
    """The base of the update rules: a rule's settings, without state.

    Each row has its own state in its table, and only a push to that row advances it. So weight
    decay reaches only the rows pushed, and Adam counts steps by row.
    """

    _name: ClassVar[str]

    def __post_init__(self) -> None:
        if type(self) is Optimizer:
            raise TypeError("Optimizer is only a base: choose a rule, such as Adagrad")
        _native.check_optimizer(self._rule())

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("heter_ps."):
            _BUILT_IN.append(cls)

    def _settings(self) -> dict[str, Any]:
        """The arguments that it was made with, or their defaults."""
        return dict(vars(self))

    def _with(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, **changes)

    def _rule(self) -> tuple[str, dict[str, float]]:
        """The kind of rule and the hyperparameters, as the native code knows them."""
        values = self._settings()
        if "betas" in values:
            betas = values.pop("betas")
            if not isinstance(betas, tuple | list) or len(betas) != 2:
                raise TypeError(f"betas must be two numbers, not {betas!r}")
            values["beta1"], values["beta2"] = betas
        return self._name, self._numbers(values)

    @staticmethod
    def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
        for name, value in values.items():
            if not hasattr(value, "__float__"):
                raise TypeError(f"{name} must be a number, not {type(value).__name__}")
        return {name: float(value) for name, value in values.items()}


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, as `torch.optim.SGD` without momentum. It keeps no state."""

    _name = "sgd"
    lr: float = 1e-2
    _: KW_ONLY
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Momentum(Optimizer):
    """As `torch.optim.SGD` with momentum, on each row alone. It keeps each element's velocity."""

    _name = "momentum"
    lr: float = 1e-2
    _: KW_ONLY
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 0.0


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """As `torch.optim.RMSprop` on each row alone. It keeps one mean square for each element."""

    _name = "rmsprop"
    lr: float = 1e-2
    _: KW_ONLY
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """As `torch.optim.Adagrad`. It keeps one sum for each element."""

    _name = "adagrad"
    lr: float = 1e-2
    _: KW_ONLY
    eps: float = 1e-10
    initial_accumulator: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad with one sum for each row, as FBGEMM's exact row-wise Adagrad."""

    _name = "rowwise-adagrad"
    lr: float = 1e-2
    _: KW_ONLY
    eps: float = 1e-8
    initial_accumulator: float = 0.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adam(Optimizer):
    """As `torch.optim.Adam` on each row alone. It keeps two moments for each element."""

    _name = "adam"
    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class AdamW(Optimizer):
    """As `torch.optim.AdamW` on each row alone: Adam with decoupled weight decay."""

    _name = "adamw"
    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2


@dataclass(frozen=True)
class Ftrl(Optimizer):
    """FTRL-proximal, as TensorFlow's with a learning-rate power of -0.5."""

    _name = "ftrl"
    lr: float = 0.05
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0
    beta: float = 0.0
    initial_accumulator: float = 0.1


def built_in(name: str, hyperparameters: dict[str, float]) -> Optimizer:
    """The built-in rule that the native code calls `name`."""
    values: dict[str, Any] = dict(hyperparameters)
    if "beta1" in values:
        values["betas"] = (values.pop("beta1"), values.pop("beta2"))
    if "nesterov" in values:
        values["nesterov"] = values["nesterov"] > 0
    for kind in _BUILT_IN:
        if kind._name == name:
            return kind(**values)
    raise ValueError(f"no optimizer is called {name!r}")
