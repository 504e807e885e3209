"""`attach`: an exported program beside the export of its tables."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import nn

from heter_ps._store import Placement
from heter_ps._table import StrPath, Table, open_store
from heter_ps.torch import _ops
from heter_ps.torch._anchor import Anchor
from heter_ps.torch._checkpoint import qualified


class _Served:
    """What a program has in place of one module."""

    def __init__(self) -> None:
        self.anchor = nn.Parameter(torch.zeros(1), requires_grad=False)
        self.tables: dict[str, Table] = {}
        self.owner = Anchor(self)


def attach(
    program: torch.export.ExportedProgram, path: StrPath, *, threads: int | None = None
) -> nn.Module:
    """The module of an exported program, reading its rows from `path`.

    Args:
        program: What `torch.export.export` or `torch.export.load` gave.
        path: An export or a checkpoint of the model's tables.
        threads: Those that share a large lookup. The default is `torch.get_num_threads()`.
    """
    store = open_store(path, Placement.checked(1, threads or torch.get_num_threads()))
    saved = {name: Table._of(store, name) for name in store.native.names()}
    module, served = program.module().requires_grad_(False), []
    for node in module.graph.nodes:
        if node.target is torch.ops.heter_ps.pull.default:
            anchor, tensors, _, plan, absent = node.args
            served.append(own := _Served())
            planned = []
            for feature in _ops.parse(plan):
                table = _find(saved, anchor.target.rpartition(".")[0], feature, path)
                own.tables[table.name] = table
                planned.append(tuple(feature._replace(table=table.name)))
            node.args = (anchor, tensors, own.owner.lasting_key, repr(planned), absent)
    module.recompile()
    module._heter_ps_tables = served  # type: ignore[assignment]
    return module


def _find(saved: Mapping[str, Table], module: str, feature: _ops.Planned, path: StrPath) -> Table:
    table = saved.get(qualified(module, feature.table), saved.get(feature.table))
    if table is None or table.dim != feature.dim:
        raise ValueError(
            f"the program reads a table {feature.table!r} of dim {feature.dim} in the module "
            f"{module!r}, but {path} holds {list(saved.values())}"
        )
    return table
