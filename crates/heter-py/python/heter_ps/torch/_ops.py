"""Reads as operators, which `torch.compile` and `torch.export` keep in their graphs."""

# No postponed annotations: torch makes each operator's schema from its signature.

import ast
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from heter_ps._store import Absent
from heter_ps.torch import _calls
from heter_ps.torch._anchor import ANCHORS, Anchor
from heter_ps.torch._inputs import Feature, Mode
from heter_ps.torch._tensor_inputs import AnyRead, read_of


class Planned(NamedTuple):
    """A `Feature` without its tensors. Exported programs hold it as text: add fields last."""

    table: str
    dim: int
    mode: Mode | None
    padding: int | None
    has_last: bool
    part: tuple[int, int] | None
    #: The place of its keys, offsets and weights among the operator's tensors.
    keys: int
    offsets: int | None
    weights: int | None


@functools.lru_cache(maxsize=1024)
def parse(plan: str) -> list[Planned]:
    return [Planned(*fields) for fields in ast.literal_eval(plan)]


def read(anchor: Tensor, key: str, features: Sequence[Feature], absent: Absent) -> list[Tensor]:
    """The result of each of `features`, in code that can be traced."""
    tensors: list[Tensor] = []

    def place(values: Any) -> int | None:
        if values is None:
            return None
        tensors.append(torch.as_tensor(values))
        return len(tensors) - 1

    plan = []
    learned = [torch.is_tensor(f.weights) and f.weights.requires_grad for f in features]
    for f, is_learned in zip(features, learned, strict=True):
        # The gradient of a weight needs its key's own row, so torch pools such bags.
        mode, weights = (None, None) if is_learned and f.mode == "sum" else (f.mode, f.weights)
        places = place(f.keys), place(f.offsets), place(weights)
        plan.append((f.table.name, int(f.table.dim), mode, f.padding, f.has_last, f.part, *places))
    results = pull(anchor, tensors, key, repr(tuple(plan)), absent)
    return [
        _pool(feature, rows) if is_learned else rows
        for feature, rows, is_learned in zip(features, results, learned, strict=True)
    ]


def _pool(feature: Feature, rows: Tensor) -> Tensor:
    weights: Tensor = feature.weights.to(rows.device, rows.dtype)
    if feature.offsets is None:
        return (rows * weights[..., None]).sum(1)
    offsets = feature.offsets.to(rows.device, torch.int64)
    pooled = nn.functional.embedding_bag(
        torch.arange(rows.shape[0], device=rows.device),
        rows * weights[:, None],
        offsets,
        mode="sum",
        include_last_offset=feature.has_last,
    )
    number, parts = feature.part or (0, 1)
    return pooled.view(parts, -1, rows.shape[1])[number]


def _reads(tensors: Sequence[Tensor], key: str, plan: str) -> tuple[Anchor, list[AnyRead]]:
    if (anchor := ANCHORS.get(key)) is None:
        raise RuntimeError(
            "this program's tables are not in this process: run it through "
            "heter_ps.torch.attach(program, path of their export)"
        )
    tables = {table.name: table for table in anchor.tables()}

    def feature(own: Planned) -> Feature:
        keys, offsets, weights = (None if at is None else tensors[at] for at in own[6:9])
        return Feature(tables[own.table], keys, offsets, weights, *own[2:6])

    return anchor, [read_of(feature(own)) for own in parse(plan)]


def _shape(own: Planned, tensors: Sequence[Tensor]) -> tuple[int, ...]:
    if own.mode is None:
        return (*tensors[own.keys].shape, own.dim)
    if own.offsets is None:
        return (tensors[own.keys].shape[0], own.dim)
    bags = tensors[own.offsets].shape[0] - own.has_last
    return (bags // own.part[1] if own.part else bags, own.dim)


@torch.library.custom_op("heter_ps::pull", mutates_args=())
def pull(anchor: Tensor, tensors: list[Tensor], key: str, plan: str, absent: str) -> list[Tensor]:
    results = _calls.fetch(_reads(tensors, key, plan)[1], absent)  # type: ignore[arg-type]
    # A graph knows where its anchor lies, and not where the tables do.
    shaped = zip(parse(plan), results, strict=True)
    return [rows.view(_shape(own, tensors)).to(anchor.device) for own, rows in shaped]


@pull.register_fake
def _(anchor: Tensor, tensors: list[Tensor], key: str, plan: str, absent: str) -> list[Tensor]:
    shapes = (_shape(own, tensors) for own in parse(plan))
    return [anchor.new_empty(shape, dtype=torch.float32) for shape in shapes]


@torch.library.custom_op("heter_ps::collect", mutates_args=())
def collect(
    like: Tensor, grads: list[Tensor | None], tensors: list[Tensor], key: str, plan: str, new: bool
) -> Tensor:
    """Gives the anchor's gradient, for the sake of which no compiler drops the call."""
    anchor, reads = _reads(tensors, key, plan)
    anchor.collect([read.kept() for read in reads], grads, creates=new)
    return torch.zeros_like(like)


@collect.register_fake
def _(like: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(like)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    anchor, tensors, *ctx.constants = inputs
    ctx.like = {"dtype": anchor.dtype, "device": anchor.device}
    ctx.save_for_backward(*tensors)
    # A result that the loss does not use must not be pushed: zeros move a row under Adam.
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grads: list[Tensor | None]) -> tuple[Any, ...]:
    (key, plan, absent), tensors = ctx.constants, list(ctx.saved_tensors)
    # Compilers merge calls of equal arguments, but never take two empty tensors for equal.
    grad = collect(torch.empty(1, **ctx.like), grads, tensors, key, plan, absent == "create")
    return grad, [None] * len(tensors), None, None, None


pull.register_autograd(_backward, setup_context=_remember)
