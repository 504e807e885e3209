"""TorchRec's configs, inputs and results, taken by their attributes: it need not be there."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heter_ps._options import Uniform
from heter_ps._table import Table
from heter_ps.torch import _cuda, _inputs, _tensor_inputs


class KeyedTensor:
    """The pooled rows of each feature, with the methods of TorchRec's class of this name."""

    def __init__(self, rows: dict[str, Tensor]) -> None:
        self._rows = rows

    def __getitem__(self, feature: str) -> Tensor:
        """The rows of one feature: (batch, dim)."""
        return self._rows[feature]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def keys(self) -> list[str]:
        """The features, in the order of the tables."""
        return list(self._rows)

    def values(self) -> Tensor:
        """All features side by side: (batch, sum of their dims)."""
        return torch.cat(list(self._rows.values()), dim=1)

    def length_per_key(self) -> list[int]:
        """The dim of each feature."""
        return [rows.shape[1] for rows in self._rows.values()]

    def to_dict(self) -> dict[str, Tensor]:
        """The rows of each feature, by name."""
        return dict(self._rows)


def class_beside(given: object, name: str) -> Any:
    """TorchRec's class called `name`, if `given` is its `KeyedJaggedTensor`."""
    module = sys.modules.get("torchrec.sparse.jagged_tensor")
    is_theirs = module is not None and isinstance(given, module.KeyedJaggedTensor)
    return getattr(module, name) if is_theirs else None


def keyed(rows: dict[str, Tensor], given: object) -> KeyedTensor:
    """For TorchRec's input, its own class, which its regrouping needs."""
    result, theirs = KeyedTensor(rows), class_beside(given, "KeyedTensor")
    if theirs is not None:
        result = theirs(result.keys(), result.length_per_key(), result.values())
    return result


def first_values(config: Any) -> Uniform | None:
    """The range in which TorchRec starts the rows of `config`."""
    if not hasattr(config, "get_weight_init_min"):
        return None
    own = getattr(config, "init_fn", None)
    if own and not (isinstance(own, functools.partial) and own.func is torch.nn.init.uniform_):
        raise ValueError(
            f"table {config.name!r}: its init_fn fills a whole weight, and rows come one by one: "
            "give the collection init=heter_ps.Normal(std) or init=heter_ps.Uniform(low, high)"
        )
    bounds = own.keywords if own else {}
    return Uniform(
        bounds.get("a", config.get_weight_init_min()), bounds.get("b", config.get_weight_init_max())
    )


def bounds_of(jagged: Any) -> Any:
    """Where each bag of a `KeyedJaggedTensor` starts, and where the last ends."""
    if hasattr(jagged, "offsets"):
        return jagged.offsets()
    if not hasattr(jagged, "lengths"):
        raise TypeError(f"expected a KeyedJaggedTensor or a mapping, not {type(jagged).__name__}")
    return torch.nn.functional.pad(torch.as_tensor(jagged.lengths()).cumsum(0), (1, 0))


def is_deduplicated(jagged: Any) -> bool:
    """Whether its features have different numbers of bags."""
    return hasattr(jagged, "variable_stride_per_key") and bool(jagged.variable_stride_per_key())


@torch.compiler.disable  # type: ignore[untyped-decorator]
def split(jagged: Any, weights: Any, table: Table) -> dict[str, tuple[Any, ...]]:
    """The keys, offsets and weights of each feature of a `KeyedJaggedTensor`, beside `table`."""
    names, bounds, device = jagged.keys(), bounds_of(jagged), _cuda.memory_of(table._store)
    keys: Any
    offsets: Any
    if device is None:
        keys = _inputs.keys_of(jagged.values()).astype(np.int64)
        offsets = _inputs.offsets_of(bounds, len(keys), has_last=True)
    else:
        keys = _tensor_inputs.integers("keys", jagged.values(), device)
        offsets = _tensor_inputs.offsets_of(bounds, keys, has_last=True)
    if is_deduplicated(jagged):
        bags = jagged.stride_per_key()
    else:
        bags = [(len(offsets) - 1) // max(len(names), 1)] * len(names)
    if sum(bags) != len(offsets) - 1:
        raise ValueError(f"{len(offsets) - 1} bags do not divide among {len(names)} features")
    weights = _inputs.weights_of(weights, tuple(keys.shape), "sum", device or "cpu")
    firsts = [0, *itertools.accumulate(bags)]
    cuts = offsets[firsts] if device is None else _tensor_inputs.cuts_of(offsets, firsts, len(keys))
    features = {}
    for at, name in enumerate(names):
        span, own = np.s_[cuts[at] : cuts[at + 1]], offsets[firsts[at] : firsts[at + 1]] - cuts[at]
        features[name] = (keys[span], own, None if weights is None else weights[span])
    return features


def inverse_indices(jagged: Any) -> dict[str, Tensor]:
    """For each feature that lists a bag once for several examples, the bag of each example."""
    found = jagged.inverse_indices_or_none() if hasattr(jagged, "inverse_indices_or_none") else None
    if found is None and is_deduplicated(jagged) and len(set(jagged.stride_per_key())) > 1:
        raise ValueError("features of different batch sizes need inverse_indices")
    return {} if found is None else {name: found[1][at] for at, name in enumerate(found[0])}
