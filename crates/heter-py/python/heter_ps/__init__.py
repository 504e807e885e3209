"""Collision-free embedding tables on raw 64-bit ids.

`Table` works on NumPy arrays. `heter_ps.torch` has modules for PyTorch, and only it imports torch.

    table = heter_ps.Table(dim=16, optimizer=heter_ps.Adagrad(lr=0.05))
    rows = table.pull([3, 2**63, 3])
    table.push([3, 2**63, 3], grads)
"""

from heter_ps import _native, paddle
from heter_ps._batch import BatchOptions
from heter_ps._model import Model
from heter_ps._native import TableFullError
from heter_ps._optimizers import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Ftrl,
    Momentum,
    Optimizer,
    RMSprop,
    RowwiseAdagrad,
)
from heter_ps._options import Normal, StorageOptions, TableOptions, Uniform
from heter_ps._rule import Rule
from heter_ps._saving import PendingSave
from heter_ps._table import Counters, Table, export, hash_ids
from heter_ps._trace import Row, Value, where

__version__ = _native.VERSION

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "BatchOptions",
    "Counters",
    "Ftrl",
    "Model",
    "Momentum",
    "Normal",
    "Optimizer",
    "PendingSave",
    "RMSprop",
    "Row",
    "RowwiseAdagrad",
    "Rule",
    "StorageOptions",
    "Table",
    "TableFullError",
    "TableOptions",
    "Uniform",
    "Value",
    "export",
    "hash_ids",
    "paddle",
    "where",
]


def __getattr__(name: str) -> object:
    # `import heter_ps` is enough for `heter_ps.torch`, yet loads no torch until it is named.
    if name == "torch":
        import importlib

        return importlib.import_module("heter_ps.torch")
    raise AttributeError(f"module 'heter_ps' has no attribute {name!r}")
