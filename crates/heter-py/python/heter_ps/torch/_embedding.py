"""`Embedding` and `EmbeddingBag`: modules over one table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self, Unpack

import numpy as np
import torch

from heter_ps._optimizers import Optimizer
from heter_ps._options import DEFAULT_NAME, describe_table
from heter_ps._table import Table
from heter_ps.torch import _calls, _inputs
from heter_ps.torch._inputs import Feature, Mode
from heter_ps.torch._module import TableModule
from heter_ps.torch._options import ModuleOptions, make_tables, split_options


class _OneTable(TableModule):
    #: The rows. Assign another module's table to share them.
    table: Table

    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        padding_idx: int | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        if isinstance(optimizer, int):
            raise TypeError(f"there is no num_embeddings: write {type(self).__name__}({optimizer})")
        super().__init__(options)
        self.padding_idx = _inputs.check_padding(padding_idx)
        for_store, for_table = split_options(options, self._place_for(self.anchor.device))
        name = for_store.pop("name", None)
        description = describe_table(
            DEFAULT_NAME if name is None else name, dim, optimizer, for_table
        )
        (self.table,) = make_tables([description], **for_store)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: torch.Tensor,
        optimizer: Optimizer | None = None,
        *,
        keys: Any = None,
        freeze: bool = True,
        **options: Any,
    ) -> Self:
        """A module that holds the rows `embeddings`, under `keys` or else under 0, 1, 2, ...

        As in torch, it is frozen unless `freeze=False`. `options` are the constructor's.
        """
        rows = torch.as_tensor(embeddings).detach().to("cpu", torch.float32).numpy()
        if rows.ndim != 2:
            raise ValueError(f"embeddings must have two dimensions, not shape {rows.shape}")
        module = cls(rows.shape[1], optimizer, **options)
        module.table.assign(np.arange(len(rows)) if keys is None else _inputs.keys_of(keys), rows)
        return module.requires_grad_(not freeze)

    @property
    def tables(self) -> Mapping[str, Table]:
        """`table`, under its name."""
        return {self.table.name: self.table}

    @property
    def embedding_dim(self) -> int:
        """The width of a row."""
        return self.table.dim

    def prefetch(self, input: torch.Tensor) -> None:
        """As `Table.prefetch`, for the keys of the next batch. Call it after this one's forward."""
        _calls.prefetch(self.table, _inputs.keys_of(input))

    def _prefix_of(self, table: Table) -> str:
        return "table."

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.dim}, optimizer={self.table.optimizer}{padding}"


class Embedding(_OneTable):
    """`nn.Embedding` without a vocabulary: every 64-bit integer has a row of its own.

    In training, a key gets its row when it is first seen. Under `no_grad()` it reads its first
    value, and gets no row. Under `eval()` an unknown key gives zeros, and only known rows train.

    Args:
        dim: The width of a row.
        optimizer: The rule that `SparseOptimizer` applies. The default is `Adagrad(lr=0.05)`.
        padding_idx: A key that always gives zeros and has no row. Negative keys are ordinary keys.
        **options: See `ModuleOptions`.
    """

    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        padding_idx: int | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        # Without this, Python's errors about arguments would name the private base class.
        super().__init__(dim, optimizer, padding_idx=padding_idx, **options)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The rows of `input`, integers of any shape, in a new last dimension."""
        return self._read([Feature(self.table, input, padding=self.padding_idx)])[0]


class EmbeddingBag(_OneTable):
    """`nn.EmbeddingBag` without a vocabulary: the sum or mean of each bag of keys.

    An empty bag gives zeros. Rows are created as in `Embedding`.

    Args:
        dim: The width of a row.
        optimizer: The rule that `SparseOptimizer` applies. The default is `Adagrad(lr=0.05)`.
        mode: "sum" or "mean".
        include_last_offset: Whether `offsets` ends with the number of keys.
        padding_idx: A key that is left out of every bag, and of its mean.
        **options: See `ModuleOptions`.
    """

    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(dim, optimizer, padding_idx=padding_idx, **options)
        self.mode = _inputs.check_mode(mode)
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """One row for each bag.

        Args:
            input: Keys. In two dimensions, each row is a bag.
            offsets: For keys in one dimension, where each bag starts.
            per_sample_weights: With mode "sum", a factor for each key. They may be learned.
        """
        settings = self.mode, self.padding_idx, self.include_last_offset
        return self._read([Feature(self.table, input, offsets, per_sample_weights, *settings)])[0]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
