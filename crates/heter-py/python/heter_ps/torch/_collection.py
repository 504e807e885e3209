"""`EmbeddingBagCollection`: many features over many tables, in one call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch

from heter_ps._optimizers import Optimizer
from heter_ps._options import TableOptions, describe_table
from heter_ps._table import Table
from heter_ps.torch import _inputs
from heter_ps.torch._inputs import Mode, Read
from heter_ps.torch._module import TableModule
from heter_ps.torch._options import ModuleOptions, make_tables, split_options


class TableConfig:
    """One table of an `EmbeddingBagCollection`.

    Args:
        name: The table's name.
        dim: The width of a row.
        features: The features that share its rows. The default is one, called `name`.
        mode: "sum" or "mean".
        optimizer: Its rule, in place of the collection's.
        padding_idx: A key that is left out of every bag.
        **options: See `heter_ps.TableOptions`. They take the place of the collection's.
    """

    def __init__(
        self,
        name: str,
        dim: int,
        features: Sequence[str] = (),
        *,
        mode: Mode = "sum",
        optimizer: Optimizer | None = None,
        padding_idx: int | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        self.name = name
        self.dim = dim
        self.features = (features,) if isinstance(features, str) else tuple(features) or (name,)
        self.mode = _inputs.check_mode(mode)
        self.optimizer = optimizer
        self.padding_idx = _inputs.check_padding(padding_idx)
        self.options = options


class KeyedTensor:
    """The pooled rows of each feature, with the methods of TorchRec's class of this name."""

    def __init__(self, rows: dict[str, torch.Tensor]) -> None:
        self._rows = rows

    def __getitem__(self, feature: str) -> torch.Tensor:
        """The rows of one feature: (batch, dim)."""
        return self._rows[feature]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def keys(self) -> list[str]:
        """The features, in the order of the tables."""
        return list(self._rows)

    def values(self) -> torch.Tensor:
        """All features side by side: (batch, sum of their dims)."""
        return torch.cat(list(self._rows.values()), dim=1)

    def length_per_key(self) -> list[int]:
        """The dim of each feature."""
        return [rows.shape[1] for rows in self._rows.values()]

    def to_dict(self) -> dict[str, torch.Tensor]:
        """The rows of each feature, by name."""
        return dict(self._rows)


class _Output(NamedTuple):
    feature: str
    table: str
    mode: Mode
    padding_idx: int | None


class EmbeddingBagCollection(TableModule):
    """Pools the bags of many features in one call, as TorchRec's module of this name does.

    Its tables share threads, one exchange between ranks and one checkpoint.

    Args:
        tables: A `TableConfig` for each table, or TorchRec's `EmbeddingBagConfig`, whose
            `num_embeddings` is not needed.
        optimizer: The rule of every table that names none. The default is `Adagrad(lr=0.05)`.
        **options: See `ModuleOptions`. Those of a table apply to each.
    """

    def __init__(
        self,
        tables: Iterable[TableConfig | Any],
        optimizer: Optimizer | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(distributed=options.get("distributed", True))
        configs = [_as_config(table) for table in tables]
        for_store, shared = split_options(options)
        descriptions = [
            describe_table(c.name, c.dim, c.optimizer or optimizer, {**shared, **c.options})
            for c in configs
        ]
        self._tables = {table.name: table for table in make_tables(descriptions, **for_store)}
        outputs = [_Output(f, c.name, c.mode, c.padding_idx) for c in configs for f in c.features]
        uses = Counter(output.feature for output in outputs)
        self._outputs = {
            f"{o.feature}@{o.table}" if uses[o.feature] > 1 else o.feature: o for o in outputs
        }
        if len(self._outputs) != len(outputs):
            raise ValueError("a table lists one feature twice")

    @property
    def tables(self) -> Mapping[str, Table]:
        """The tables, by name."""
        return dict(self._tables)

    @property
    def table(self) -> Table:
        """The first table, through which all of them are saved, restored and exported."""
        return next(iter(self._tables.values()))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, features: Mapping[str, Any] | Any) -> KeyedTensor:
        """One row for each bag of each feature. A feature of two tables is named `feature@table`.

        Args:
            features: TorchRec's `KeyedJaggedTensor`, or anything with its `keys()`, `values()` and
                `offsets()` or `lengths()`; its weights count if it has any. Or a mapping from each
                feature to the arguments of `EmbeddingBag`: a tuple of them, a 2-D tensor of bags,
                or a 1-D tensor with one key for each example.
        """
        if not isinstance(features, Mapping):
            features, device = _split_jagged(features), _inputs.device_of(features.values())
        else:
            first = next(iter(features.values()), None)
            device = _inputs.device_of(first[0] if isinstance(first, tuple) else first)
        reads = [self._bags(output, features) for output in self._outputs.values()]
        return KeyedTensor(dict(zip(self._outputs, self._read(reads, device), strict=True)))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {table.dim}" for name, table in self._tables.items())

    def _bags(self, output: _Output, features: Mapping[str, Any]) -> Read:
        if output.feature not in features:
            raise ValueError(f"the input has no feature {output.feature!r}, only {list(features)}")
        given = features[output.feature]
        try:
            if not isinstance(given, tuple):
                keys = _inputs.keys_of(given)
                given = (keys[:, None] if keys.ndim == 1 else keys,)
            if not 1 <= len(given) <= 3:
                raise ValueError("expected (keys, offsets) or (keys, offsets, weights)")
            arguments = (*given, None, None)[:3]
            read = _inputs.bags_of(self._tables[output.table], output.mode, *arguments)
        except (TypeError, ValueError) as error:
            error.args = (f"feature {output.feature!r}: {error}",)
            raise
        return read.without(output.padding_idx)


def _as_config(table: Any) -> TableConfig:
    if isinstance(table, TableConfig):
        return table
    if not hasattr(table, "embedding_dim"):
        raise TypeError(f"expected a TableConfig for each table, not {type(table).__name__}")
    pooling = getattr(table, "pooling", "sum")
    mode = _inputs.check_mode(str(getattr(pooling, "name", pooling)).lower())
    return TableConfig(table.name, table.embedding_dim, table.feature_names, mode=mode)


def _split_jagged(jagged: Any) -> dict[str, tuple[Any, ...]]:
    """The keys, offsets and weights of each feature of a `KeyedJaggedTensor`."""
    if not (hasattr(jagged, "offsets") or hasattr(jagged, "lengths")):
        raise TypeError(f"expected a KeyedJaggedTensor or a mapping, not {type(jagged).__name__}")
    if getattr(jagged, "variable_stride_per_key", lambda: False)():
        raise ValueError("every feature of a KeyedJaggedTensor must have the same batch size")
    names, keys = jagged.keys(), _inputs.keys_of(jagged.values())
    if hasattr(jagged, "offsets"):
        bounds = jagged.offsets()
    else:
        bounds = torch.nn.functional.pad(torch.as_tensor(jagged.lengths()).cumsum(0), (1, 0))
    offsets = _inputs.offsets_of(bounds, len(keys), has_last=True)
    examples, extra = divmod(len(offsets) - 1, max(len(names), 1))
    if extra:
        raise ValueError(f"{len(offsets) - 1} bags do not divide among {len(names)} features")
    weights = getattr(jagged, "weights_or_none", lambda: None)()
    weights = _inputs.weights_of(weights, keys.shape, "sum")
    features = {}
    for number, name in enumerate(names):
        own = offsets[number * examples : (number + 1) * examples + 1]
        span = np.s_[own[0] : own[-1]]
        features[name] = (keys[span], own[:-1] - own[0], None if weights is None else weights[span])
    return features
