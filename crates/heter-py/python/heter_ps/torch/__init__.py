"""PyTorch modules whose rows live in heter-ps tables, under raw 64-bit ids.

The rows are not among `model.parameters()`. Keep the dense optimizer, and add a `SparseOptimizer`:

    embedding = heter_ps.torch.Embedding(16, optimizer=heter_ps.Adagrad(lr=0.05))
    sparse = heter_ps.torch.SparseOptimizer(embedding)
    embedding(torch.tensor([3, 2**62, -1])).square().sum().backward()
    sparse.step()
"""

from heter_ps.torch._collection import EmbeddingBagCollection, KeyedTensor, TableConfig
from heter_ps.torch._embedding import Embedding, EmbeddingBag
from heter_ps.torch._optimizer import SparseOptimizer
from heter_ps.torch._options import ModuleOptions

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "KeyedTensor",
    "ModuleOptions",
    "SparseOptimizer",
    "TableConfig",
]
