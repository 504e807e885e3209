"""`EmbeddingBagCollection` and `EmbeddingCollection`: many features over many tables at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from heter_ps._optimizers import Optimizer
from heter_ps._options import TableOptions, describe_table
from heter_ps._table import Table
from heter_ps.torch import _calls, _inputs, _torchrec
from heter_ps.torch._inputs import Feature, Mode
from heter_ps.torch._module import TableModule
from heter_ps.torch._options import ModuleOptions, make_tables, split_options
from heter_ps.torch._torchrec import KeyedTensor


class TableConfig:
    """One table of a collection.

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


class _Output(NamedTuple):
    feature: str
    table: str
    mode: Mode
    padding_idx: int | None


class _Collection(TableModule):
    #: As TorchRec has them.
    _configs: Sequence[Any] = ()

    def __init__(
        self,
        tables: Iterable[TableConfig | Any],
        optimizer: Optimizer | None,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(options)
        self._configs = list(tables)
        for_store, shared = split_options(options, self._place_for(self.anchor.device))
        configs = [_as_config(table, has_init="init" in shared) for table in self._configs]
        prefix = "" if (name := for_store.pop("name", None)) is None else f"{name}."
        descriptions = [
            describe_table(
                prefix + c.name if prefix else c.name,
                c.dim,
                c.optimizer or optimizer,
                {**shared, **c.options},
            )
            for c in configs
        ]
        made = make_tables(descriptions, **for_store)
        self._tables = {config.name: table for config, table in zip(configs, made, strict=True)}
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
        """The first table, through which all of them are saved, restored, aged and exported."""
        return next(iter(self._tables.values()))

    def prefetch(self, features: Mapping[str, Any] | Any) -> None:
        """As `Table.prefetch`, for the next input of `forward`. Call it after this one's."""
        if not isinstance(features, Mapping):
            features = _torchrec.split(features, None, self.table)
        self._check_has_features(features)
        keys: dict[str, list[Any]] = {table: [] for table in self._tables}
        for feature, table, *_ in self._outputs.values():
            given = features[feature]
            own_keys = given[0] if _is_arguments(given) else given
            keys[table].append(_inputs.named_keys(feature, own_keys))
        for table, own in keys.items():
            _calls.prefetch(self._tables[table], np.concatenate(own, axis=None).view(np.uint64))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {table.dim}" for name, table in self._tables.items())

    def _check_has_features(self, given: Collection[str]) -> None:
        for output in self._outputs.values():
            if output.feature not in given:
                only = list(given)
                raise ValueError(f"the input has no feature {output.feature!r}, only {only}")


class EmbeddingBagCollection(_Collection):
    """Pools the bags of many features in one call, as TorchRec's module of this name does.

    Its tables share threads, one exchange between ranks and one checkpoint.

    Args:
        tables: A `TableConfig` for each table, or TorchRec's `EmbeddingBagConfig`, whose
            `num_embeddings` decides only the range of first values.
        optimizer: The rule of every table that names none. The default is `Adagrad(lr=0.05)`.
        is_weighted: Whether the weights of a `KeyedJaggedTensor` count. By default they do not
            under TorchRec's configs, as there, and do under `TableConfig`s.
        **options: See `ModuleOptions`. Those of a table apply to each.
    """

    _is_weighted = True

    def __init__(
        self,
        tables: Iterable[TableConfig | Any],
        optimizer: Optimizer | None = None,
        *,
        is_weighted: bool | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(tables, optimizer, options)
        is_theirs = all(hasattr(config, "get_weight_init_min") for config in self._configs)
        self._is_weighted = not is_theirs if is_weighted is None else is_weighted

    def embedding_bag_configs(self) -> list[Any]:
        """The configs that it was built from."""
        return list(self._configs)

    def is_weighted(self) -> bool:
        """Whether the weights of a `KeyedJaggedTensor` count."""
        return self._is_weighted

    def forward(self, features: Mapping[str, Any] | Any) -> KeyedTensor:
        """One row for each bag of each feature. A feature of two tables is named `feature@table`.

        Args:
            features: TorchRec's `KeyedJaggedTensor`, or anything with its `keys()`, `values()` and
                `offsets()` or `lengths()`. Or a mapping from each feature to the arguments of
                `EmbeddingBag`: a tuple of them, a 2-D tensor of bags, or a 1-D tensor with one key
                for each example.
        """
        if isinstance(features, Mapping):
            rows = self._read(self._of_mapping(features))
            return KeyedTensor(dict(zip(self._outputs, rows, strict=True)))
        bounds = _torchrec.bounds_of(features)
        has_weights = self._is_weighted and hasattr(features, "weights_or_none")
        weights = features.weights_or_none() if has_weights else None
        if torch.compiler.is_compiling() and not _torchrec.is_deduplicated(features):
            wanted = self._of_jagged(list(features.keys()), features.values(), bounds, weights)
        else:
            wanted = self._of_mapping(_torchrec.split(features, weights, self.table))
        rows = self._read(wanted, _inputs.device_of(features.values()))
        inverse = _torchrec.inverse_indices(features)
        pooled = {
            name: own[inverse[output.feature]] if inverse else own
            for (name, output), own in zip(self._outputs.items(), rows, strict=True)
        }
        return _torchrec.keyed(pooled, features)

    def _of_jagged(self, names: list[str], keys: Any, bounds: Any, weights: Any) -> list[Feature]:
        self._check_has_features(names)
        return [
            Feature(self._tables[table], keys, bounds, weights, mode, padding, True, part, feature)
            for feature, table, mode, padding in self._outputs.values()
            for part in [(names.index(feature), len(names))]
        ]

    def _of_mapping(self, features: Mapping[str, Any]) -> list[Feature]:
        self._check_has_features(features)
        found = []
        for feature, table, mode, padding in self._outputs.values():
            given = features[feature]
            if not _is_arguments(given):
                keys: Any = (
                    given if isinstance(given, Tensor) else _inputs.named_keys(feature, given)
                )
                given = (keys[:, None] if keys.ndim == 1 else keys,)
            if not 1 <= len(given) <= 3:
                problem = "expected (keys, offsets) or (keys, offsets, weights)"
                raise ValueError(f"feature {feature!r}: {problem}")
            keys, offsets, weights = (*given, None, None)[:3]
            own = self._tables[table]
            found.append(Feature(own, keys, offsets, weights, mode, padding, name=feature))
        return found


class EmbeddingCollection(_Collection):
    """A row for each key of many features, in one call, as in TorchRec's module of this name.

    Args:
        tables: A `TableConfig` for each table, whose `mode` plays no part, or TorchRec's
            `EmbeddingConfig`.
        optimizer: The rule of every table that names none. The default is `Adagrad(lr=0.05)`.
        need_indices: Whether each `JaggedTensor` of the result has its keys as its weights.
        **options: See `ModuleOptions`. Those of a table apply to each.
    """

    def __init__(
        self,
        tables: Iterable[TableConfig | Any],
        optimizer: Optimizer | None = None,
        *,
        need_indices: bool = False,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(tables, optimizer, options)
        self._need_indices = need_indices

    def embedding_configs(self) -> list[Any]:
        """The configs that it was built from."""
        return list(self._configs)

    def embedding_dim(self) -> int:
        """The width of the first table's rows."""
        return self.table.dim

    def forward(self, features: Mapping[str, Any] | Any) -> dict[str, Any]:
        """The rows of each feature. A feature of two tables is named `feature@table`.

        Args:
            features: TorchRec's `KeyedJaggedTensor`, which gives a `JaggedTensor` for each feature.
                Or a mapping to keys of any shape, which gives their rows in a new last dimension.
        """
        jagged = _torchrec.class_beside(features, "JaggedTensor")
        if jagged is None and not isinstance(features, Mapping):
            kind = type(features).__name__
            raise TypeError(f"expected a KeyedJaggedTensor or a mapping, not {kind}")
        given = features if jagged is None else features.to_dict()  # type: ignore[union-attr]
        self._check_has_features(given)
        wanted = [
            Feature(self._tables[table], keys, padding=padding, name=feature)
            for feature, table, _, padding in self._outputs.values()
            for keys in [given[feature] if jagged is None else given[feature].values()]
        ]
        found = dict(zip(self._outputs, self._read(wanted), strict=True))
        for name, output in self._outputs.items() if jagged is not None else ():
            own = given[output.feature]
            keys = own.values() if self._need_indices else None
            found[name] = jagged(found[name], weights=keys, lengths=own.lengths())
        return found


def _is_arguments(given: Any) -> bool:
    """Whether `given` holds the arguments of `EmbeddingBag`, and is not the keys themselves."""
    # A DataLoader turns tuples into lists.
    is_list = isinstance(given, list) and len(given) > 1 and torch.is_tensor(given[0])
    return isinstance(given, tuple) or (is_list and given[0].ndim > 0)


def _as_config(table: Any, *, has_init: bool) -> TableConfig:
    if isinstance(table, TableConfig):
        return table
    if not hasattr(table, "embedding_dim"):
        raise TypeError(f"expected a TableConfig for each table, not {type(table).__name__}")
    pooling = getattr(table, "pooling", "sum")
    mode = _inputs.check_mode(str(getattr(pooling, "name", pooling)).lower())
    config = TableConfig(table.name, table.embedding_dim, table.feature_names, mode=mode)
    if not has_init:
        config.options["init"] = _torchrec.first_values(table)
    return config
