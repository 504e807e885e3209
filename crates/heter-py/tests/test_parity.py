"""From the same rows, the modules train as torch's own do."""

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import heter_ps
from heter_ps.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    SparseOptimizer,
    TableConfig,
)

ROWS, DIM, STEPS = 40, 8, 100
#: The raw id of each of torch's rows. Half of them are negative.
IDS = torch.randint(-(2**63), 2**63 - 1, (ROWS,), generator=torch.Generator().manual_seed(0))
RULES = {
    "sgd": (heter_ps.SGD(lr=0.1), lambda weights: torch.optim.SGD(weights, lr=0.1)),
    "adagrad": (heter_ps.Adagrad(lr=0.1), lambda weights: torch.optim.Adagrad(weights, lr=0.1)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def keys_and_nothing():
    return torch.randint(ROWS, (6, 5)), ()


def ragged(last=False):
    """Bags of which the first, the last and some others are empty."""
    lengths = torch.tensor([0, 3, 1, 0, 7, 0]) * torch.randint(3, (6,))
    offsets = torch.cat([torch.zeros(1, dtype=int), lengths.cumsum(0)])
    return torch.randint(ROWS, (int(offsets[-1]),)), (offsets if last else offsets[:-1],)


def weighted():
    rows, (offsets,) = ragged()
    return rows, (offsets, torch.rand(len(rows)))


def loss_of(output, target):
    return (output - target).square().mean()


def train_both(ours, theirs, optimizers, draw):
    """Each step accumulates up to three backward passes, each of which uses the modules twice."""
    schedulers = [lr_scheduler.CosineAnnealingLR(optimizer, STEPS) for optimizer in optimizers]
    for step in range(STEPS):
        for _ in range(1 + step % 3):
            batches = [draw(), draw()]
            found = sum(ours(IDS[rows], *rest) for rows, rest in batches)
            expected = sum(theirs(rows, *rest) for rows, rest in batches)
            assert_close(found, expected, atol=1e-5, rtol=1e-5)
            target = torch.randn_like(expected)
            (loss_of(found, target) + loss_of(expected, target)).backward()
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()


def assert_same_rows(table, weight):
    assert_close(torch.from_numpy(table.lookup(IDS)), weight.detach(), atol=1e-5, rtol=0)


CASES = {
    "embedding": (Embedding, {}, keys_and_nothing),
    "embedding with padding": (Embedding, {"padding_idx": 3}, keys_and_nothing),
    "sum": (EmbeddingBag, {"mode": "sum"}, ragged),
    "mean": (EmbeddingBag, {}, ragged),
    "2-D mean": (EmbeddingBag, {}, keys_and_nothing),
    "last offset": (EmbeddingBag, {"include_last_offset": True}, lambda: ragged(last=True)),
    "weights": (EmbeddingBag, {"mode": "sum"}, weighted),
    "mean with padding": (EmbeddingBag, {"padding_idx": 3}, ragged),
    "2-D sum with padding": (EmbeddingBag, {"mode": "sum", "padding_idx": 3}, keys_and_nothing),
    "weights with padding": (EmbeddingBag, {"mode": "sum", "padding_idx": 3}, weighted),
}


def pair(kind, options, rule):
    theirs = getattr(nn, kind.__name__)(ROWS, DIM, **options)
    if "padding_idx" in options:
        options = {**options, "padding_idx": int(IDS[options["padding_idx"]])}
    return kind.from_pretrained(theirs.weight, rule, keys=IDS, freeze=False, **options), theirs


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("case", CASES)
def test_a_hundred_steps_match(case, rule):
    (kind, options, draw), (our_rule, their_rule) = CASES[case], RULES[rule]
    ours, theirs = pair(kind, options, our_rule)
    first = theirs.weight.detach().clone()
    train_both(ours, theirs, [SparseOptimizer(ours), their_rule(theirs.parameters())], draw)
    assert_same_rows(ours.table, theirs.weight)
    assert (theirs.weight - first).abs().mean() > 0.01


def test_adam_matches_where_every_row_is_in_every_batch():
    ours, theirs = pair(Embedding, {}, heter_ps.AdamW(lr=0.01))
    optimizers = [SparseOptimizer(ours), torch.optim.AdamW(theirs.parameters(), lr=0.01)]
    train_both(ours, theirs, optimizers, lambda: (torch.randperm(ROWS), ()))
    assert_same_rows(ours.table, theirs.weight)


def test_learned_weights_get_their_gradient():
    ours, theirs = pair(EmbeddingBag, {"mode": "sum", "padding_idx": 3}, heter_ps.SGD(lr=0.1))
    rows, offsets = torch.tensor([1, 3, 1, 5, 6]), torch.tensor([0, 0, 3])
    weights = [torch.arange(5.0, requires_grad=True) for _ in range(2)]
    ours(IDS[rows], offsets, weights[0]).square().sum().backward()
    theirs(rows, offsets, weights[1]).square().sum().backward()
    assert_close(weights[0].grad, weights[1].grad)
    SparseOptimizer(ours).step()
    assert_same_rows(ours.table, theirs.weight - 0.1 * theirs.weight.grad)


@pytest.mark.parametrize("rule", RULES)
def test_a_collection_matches_a_bag_for_each_table(rule):
    our_rule, their_rule = RULES[rule]
    configs = [TableConfig("items", DIM, ["seen", "item"], mode="mean"), TableConfig("user", 3)]
    ours = EmbeddingBagCollection(configs, our_rule)
    items, user = nn.EmbeddingBag(ROWS, DIM), nn.EmbeddingBag(ROWS, 3, mode="sum")
    ours.tables["items"].assign(IDS, items.weight.detach())
    ours.tables["user"].assign(IDS, user.weight.detach())

    def call_ours(ids, offsets, pairs, users):
        return ours({"seen": (ids, offsets), "item": IDS[pairs], "user": IDS[users]}).values()

    def call_theirs(rows, offsets, pairs, users):
        return torch.cat([items(rows, offsets), items(pairs), user(users[:, None])], 1)

    def draw():
        rows, (offsets,) = ragged()
        return rows, (offsets, torch.randint(ROWS, (6, 2)), torch.randint(ROWS, (6,)))

    optimizers = [SparseOptimizer(ours), their_rule([items.weight, user.weight])]
    train_both(call_ours, call_theirs, optimizers, draw)
    assert_same_rows(ours.tables["items"], items.weight)
    assert_same_rows(ours.tables["user"], user.weight)


@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_scaler_unscales_and_skips_as_for_torch(unscale_first):
    ours, theirs = pair(Embedding, {}, heter_ps.SGD(lr=0.1))
    runs = [
        (ours, IDS, SparseOptimizer(ours)),
        (theirs, torch.arange(ROWS), torch.optim.SGD(theirs.parameters(), lr=0.1)),
    ]
    scalers = [torch.amp.GradScaler("cpu", init_scale=2.0**60) for _ in runs]
    for step in range(6):
        rows, before = torch.randint(ROWS, (9,)), theirs.weight.detach().clone()
        overflows = step in (1, 4)
        for (module, ids, optimizer), scaler in zip(runs, scalers, strict=True):
            optimizer.zero_grad()
            scaler.scale(module(ids[rows]).square().sum() * (1e30 if overflows else 1)).backward()
            if unscale_first:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        assert theirs.weight.equal(before) == overflows
        assert_same_rows(ours.table, theirs.weight)
    assert [scaler.get_scale() for scaler in scalers] == [2.0**58] * 2
