"""PyTorch modules whose rows live in heter-ps tables, under raw 64-bit ids.

model = torch.nn.Sequential(heter_ps.torch.Embedding(16), torch.nn.Linear(16, 1))
optimizer = heter_ps.torch.SparseOptimizer(model, dense=torch.optim.Adam(model.parameters()))
model(torch.tensor([3, 2**62, -1])).square().sum().backward()
optimizer.step()
"""

from typing import TYPE_CHECKING

from torch.nn.modules.module import register_module_module_registration_hook as _on_registration

from heter_ps.torch import _refusals
from heter_ps.torch._checkpoint import load, save
from heter_ps.torch._collection import EmbeddingBagCollection, EmbeddingCollection, TableConfig
from heter_ps.torch._embedding import Embedding, EmbeddingBag
from heter_ps.torch._export import attach
from heter_ps.torch._join import join
from heter_ps.torch._module import dense_parameters
from heter_ps.torch._optimizer import SparseOptimizer, clip_grad_norm_
from heter_ps.torch._options import ModuleOptions
from heter_ps.torch._torchrec import KeyedTensor

if TYPE_CHECKING:
    from heter_ps.torch._planner import LoadPlanner

_on_registration(_refusals.check_parent)

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "KeyedTensor",
    "LoadPlanner",
    "ModuleOptions",
    "SparseOptimizer",
    "TableConfig",
    "attach",
    "clip_grad_norm_",
    "dense_parameters",
    "join",
    "load",
    "save",
]


def __getattr__(name: str) -> object:
    if name == "LoadPlanner":
        from heter_ps.torch._planner import LoadPlanner

        return LoadPlanner
    raise AttributeError(f"module 'heter_ps.torch' has no attribute {name!r}")
