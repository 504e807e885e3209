"""Modules whose tables lie on a GPU, under any build of torch.

Where torch has no CUDA, tensors in host memory play those of the GPU: each call on a table gets
copies of them on its device. All but `_cuda.memory_of` and `_cuda.lend` then runs as on a GPU.
"""

from contextlib import contextmanager

import torch
from torch import nn
from torch.testing import assert_close

import heter_ps
import heter_ps.torch as H
from driver import Array, Stream
from heter_ps._device import DeviceCall, DeviceRequest
from heter_ps.torch import _cuda
from heter_ps.torch._module import tables_of

HAS_CUDA = torch.cuda.is_available()


@contextmanager
def _lend_copies(store, requests):
    stream, rows = Stream(store.placement.gpu), []

    def span(tensor, dtype):
        if tensor is None:
            return None
        assert tensor.is_contiguous() and tensor.dtype == dtype
        rows.append(Array(stream, tensor.numpy()))
        return rows[-1].address.value, tensor.numel()

    lent = []
    for table, keys, values, offsets, mean, weights in requests:
        bags = span(offsets, torch.int64), mean, span(weights, torch.float32)
        own = DeviceRequest(table, span(keys, torch.int64), span(values, torch.float32), *bags)
        lent.append((own, values, rows[-1]))
    yield DeviceCall([own for own, *_ in lent], stream.ptr)
    for _, values, copy in lent:
        values.numpy()[...] = copy.get()


if not HAS_CUDA:
    _cuda.memory_of = lambda store: None if store.placement.gpu is None else torch.device("cpu")
    _cuda.lend = _lend_copies


def device(gpu=0):
    return torch.device("cuda", gpu) if HAS_CUDA else torch.device("cpu")


def moved(model, gpu=0):
    for own in [model] if HAS_CUDA else tables_of(model):
        own.to(f"cuda:{gpu}")
    assert {table.device for table in tables_of(model)} == {f"cuda:{gpu}"}
    return model


class Model(nn.Module):
    """It has every kind of read. Its rule is SGD, which shows a gradient that is scaled wrongly."""

    def __init__(self, **options):
        super().__init__()
        torch.manual_seed(0)
        rule, options = heter_ps.SGD(0.1), {"init": heter_ps.Normal(1), **options}
        self.plain = H.Embedding(4, rule, padding_idx=0, **options)
        self.mean = H.EmbeddingBag(4, rule, padding_idx=-1, **options)
        self.weighted = H.EmbeddingBag(4, rule, mode="sum", **options)
        tables = [H.TableConfig("a", 4, features=["x", "y"]), H.TableConfig("b", 4, mode="mean")]
        self.many = H.EmbeddingBagCollection(tables, rule, **options)
        self.factors, self.head = nn.Parameter(torch.rand(3)), nn.Linear(4, 1)

    def forward(self, keys):
        flat, offsets = keys.reshape(-1), torch.arange(len(keys), device=keys.device) * 3
        weights = self.factors.repeat(len(keys))
        pooled = self.many({"x": keys[:, 0], "y": keys.int(), "b": (flat, offsets.int())})
        rows = [self.plain(keys.t())[1], self.mean(keys), pooled["x"], pooled["y"], pooled["b"]]
        rows += [self.weighted(flat, offsets, own) for own in (weights, weights.detach())]
        return (self.head(sum(rows).tanh()).squeeze(1) - keys[:, 0] % 2).square().mean()

    def optimizer(self):
        return H.SparseOptimizer(self, dense=torch.optim.SGD(self.parameters(), 0.1))

    def weights(self):
        """Under ranks, all call it."""
        rows = [torch.from_numpy(table.lookup(range(-2, 30))) for table in tables_of(self)]
        return [*rows, *(own.detach().cpu() for own in H.dense_parameters(self))]


def batches(count, high=12):
    return torch.randint(-2, high, (count, 8, 3), generator=torch.Generator().manual_seed(high))


def train(model, optimizer, data, after_backward=lambda: None):
    for keys in data:
        model(keys).backward()
        after_backward()
        optimizer.step()
        optimizer.zero_grad()


def assert_alike(found, expected):
    assert_close(found, expected, atol=1e-4, rtol=1e-4, check_device=False)
