"""The five sparse rules of PaddlePaddle's parameter server, with its defaults.

Each clamps the weights to `min_bound` and `max_bound` after a step.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from heter_ps._optimizers import Optimizer

__all__ = ["Adagrad", "Adam", "Naive", "SharedAdam", "StdAdagrad"]


@dataclass(frozen=True)
class Naive(Optimizer):
    """Paddle's `naive`: gradient descent."""

    _name = "paddle-naive"
    lr: float = 0.05
    _: KW_ONLY
    min_bound: float = -10.0
    max_bound: float = 10.0


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Paddle's `adagrad`, its default: one sum a row, read before the step adds to it."""

    _name = "paddle-adagrad"
    lr: float = 0.05
    _: KW_ONLY
    initial_g2sum: float = 3.0
    min_bound: float = -10.0
    max_bound: float = 10.0


@dataclass(frozen=True)
class StdAdagrad(Optimizer):
    """Paddle's `std_adagrad`: a sum for each element, read before the step adds to it."""

    _name = "paddle-std-adagrad"
    lr: float = 0.05
    _: KW_ONLY
    initial_g2sum: float = 3.0
    min_bound: float = -10.0
    max_bound: float = 10.0


@dataclass(frozen=True)
class Adam(Optimizer):
    """Paddle's `adam`. Unlike `heter_ps.Adam`, it adds `eps` before the bias correction."""

    _name = "paddle-adam"
    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    min_bound: float = -10.0
    max_bound: float = 10.0


@dataclass(frozen=True)
class SharedAdam(Optimizer):
    """Paddle's `shared_adam`: `Adam` that stores only a row's mean of each moment."""

    _name = "paddle-shared-adam"
    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    min_bound: float = -10.0
    max_bound: float = 10.0
