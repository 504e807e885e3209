"""TorchRec's own modules and models beside the collections."""

import pytest
import torch
import torchrec
from torch import tensor
from torch.testing import assert_close
from torchrec import KeyedJaggedTensor, KeyedTensor
from torchrec.models.dlrm import DLRM
from torchrec.modules.regroup import KTRegroupAsDict

import heter_ps
import heter_ps.torch as H

ROWS, FEATURES = 9, ["user", "seen", "item"]


def configs(kind=torchrec.EmbeddingBagConfig, **options):
    tables = {"users": FEATURES[:1], "films": FEATURES[1:]}
    return [
        kind(name=name, embedding_dim=4, num_embeddings=ROWS, feature_names=own, **options)
        for name, own in tables.items()
    ]


def jagged(weights=None):
    values, lengths = tensor([1, 2, 3, 3, 4, 8, 3]), tensor([1, 1, 3, 0, 1, 1])
    return KeyedJaggedTensor(FEATURES, values, weights, lengths).sync()


def twin_of(theirs, ours):
    modules = getattr(theirs, "embedding_bags", None) or theirs.embeddings
    for name, table in ours.tables.items():
        table.assign(range(ROWS), modules[name].weight.detach())
    return ours


def test_dlrm_trains_alike():
    theirs = torchrec.EmbeddingBagCollection(configs())
    ours, losses = twin_of(theirs, H.EmbeddingBagCollection(configs(), heter_ps.SGD(0.1))), []
    for collection in (theirs, ours):
        torch.manual_seed(0)
        model = DLRM(collection, 3, [4], [4, 1])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        optimizer = optimizer if collection is theirs else H.SparseOptimizer(model, dense=optimizer)
        for _ in range(5):
            optimizer.zero_grad()
            losses.append((model(torch.ones(2, 3), jagged()) - 1).square().sum())
            losses[-1].backward()
            optimizer.step()
    assert_close(losses[:5], losses[5:])
    assert_close(ours(jagged()).values(), theirs(jagged()).values())


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_weights_count_only_if_it_is_weighted(is_weighted, backend):
    theirs = torchrec.EmbeddingBagCollection(configs(), is_weighted=is_weighted)
    ours = H.EmbeddingBagCollection(tables=configs(), is_weighted=is_weighted, device="meta")
    torch._dynamo.reset()
    call = torch.compile(ours, fullgraph=True, backend=backend) if backend else ours
    twin_of(theirs, ours)
    found = []
    for module in (theirs, call):
        weights = torch.arange(7.0).requires_grad_()
        found.append(module(jagged(weights)).values())
        found[-1].square().sum().backward()
        found.append(weights.grad)
    assert_close(found[:2], found[2:])


def test_deduplicated_inputs_give_a_row_for_each_example():
    theirs = torchrec.EmbeddingBagCollection(configs(pooling=torchrec.PoolingType.MEAN))
    ours = twin_of(theirs, H.EmbeddingBagCollection(theirs.embedding_bag_configs()))
    batch = KeyedJaggedTensor(
        FEATURES,
        values=tensor([7, 1, 2, 3, 4, 5, 6]),
        lengths=tensor([1, 2, 1, 1, 1, 1]),
        stride_per_key_per_rank=[[1], [2], [3]],
        inverse_indices=(FEATURES, tensor([[0, 0, 0], [1, 0, 1], [0, 1, 2]])),
    )
    assert_close(ours(batch).values(), theirs(batch).values())


def test_results_regroup():
    theirs = torchrec.EmbeddingBagCollection(configs())
    ours, groups = (
        twin_of(theirs, H.EmbeddingBagCollection(configs())),
        [["item", "user"], ["seen"]],
    )
    for regroup in (KTRegroupAsDict(groups, ["a", "b"]), lambda x: KeyedTensor.regroup(x, groups)):
        assert_close(regroup([ours(jagged())]), regroup([theirs(jagged())]))


def test_rows_start_in_the_range_of_their_config():
    for options, (low, high) in [
        ({}, (-1 / 3, 1 / 3)),
        ({"weight_init_min": 0.5, "weight_init_max": 0.6}, (0.5, 0.6)),
    ]:
        rows = H.EmbeddingBagCollection(configs(**options)).table.pull(range(1000))
        assert (rows.min(), rows.max()) == pytest.approx((low, high), abs=0.01)
    with pytest.raises(ValueError, match="init="):
        H.EmbeddingBagCollection(configs(init_fn=torch.nn.init.orthogonal_))


def test_sequences_keep_a_row_for_each_key():
    own = configs(torchrec.EmbeddingConfig)
    theirs = torchrec.EmbeddingCollection(own, need_indices=True)
    ours = twin_of(theirs, H.EmbeddingCollection(own, heter_ps.SGD(1), need_indices=True))
    found = [
        {name: (one.values(), one.lengths(), one.weights()) for name, one in m(jagged()).items()}
        for m in (theirs, ours)
    ]
    assert_close(*found)
    for rows in found:
        (rows["seen"][0].sum() + rows["item"][0].square().sum()).backward()
    H.SparseOptimizer(ours).step()
    weight = theirs.embeddings["films"].weight
    assert_close(
        ours({name: torch.arange(ROWS) for name in FEATURES})["item"], weight - weight.grad
    )
