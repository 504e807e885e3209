"""`LoadPlanner`, apart from the rest since `torch.distributed.checkpoint` is slow to import."""

from __future__ import annotations

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadPlan

from heter_ps.torch._state import Entry


class LoadPlanner(DefaultLoadPlanner):
    """The planner for `torch.distributed.checkpoint.load` of a `state_dict` with tables.

    It gives each table's entries the size that was saved. Every rank reads all rows, and
    `load_state_dict` then keeps its own. `heter_ps.torch.load` reads only those.
    """

    def create_local_plan(self) -> LoadPlan:
        """Resizes the tables' entries, and plans as the default planner does."""
        saved = self.metadata.state_dict_metadata if self.metadata else {}
        for name, entry in self.state_dict.items():
            if isinstance(entry, Entry) and isinstance(
                own := saved.get(name), TensorStorageMetadata
            ):
                entry.ranks = None
                entry.data = torch.empty(own.size, dtype=own.properties.dtype, device="cpu")
        return super().create_local_plan()
