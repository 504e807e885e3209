"""The model on `nn.Embedding` and on ours, on two ranks. `twin_job.py` is what they run."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.testing import assert_close

import heter_ps.torch as H
import twin_job
from launch import launch
from twins import Model, train


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("twins")


@pytest.fixture(scope="module")
def ranks(folder):
    return launch(twin_job, folder)


@pytest.mark.parametrize(
    ("surrounding", "tolerance"),
    [
        *((name, 1e-5) for name in ("clipped", "uneven", "sharded", "two_roots")),
        ("in_mixed_precision", 0.03),
    ],
)
def test_it_trains_as_nn_embedding_does(ranks, surrounding, tolerance):
    for rank in ranks:
        assert_close(*rank[surrounding], atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("saver", ["ddp", "fsdp"])
def test_two_ranks_save_and_one_compiled_process_goes_on(ranks, folder, saver):
    model = Model(ours=True)
    H.load(folder / saver, model, optimizer := twin_job.with_adam(model))
    torch._dynamo.reset()
    train(torch.compile(model, fullgraph=True), optimizer, twin_job.DATA[3:])
    assert_close(model.weights(), ranks[0]["end"][0], atol=1e-4, rtol=0)
    assert_close(*ranks[0]["end"], atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_holds_the_rows_of_all_ranks(ranks, folder):
    model = Model(ours=True)
    model.items.table.erase([3])
    dcp.load(state := model.state_dict(), checkpoint_id=folder / "dcp", planner=H.LoadPlanner())
    model.load_state_dict(state)
    for loaded in (model.weights(), *(rank["halfway"][1] for rank in ranks)):
        assert_close(loaded, ranks[0]["halfway"][0], atol=0, rtol=0)


def test_what_cannot_work_says_what_to_do(ranks):
    for rank in ranks:
        assert "heter_ps.torch.clip_grad_norm_" in rank["refusals"][0]
        assert "heter_ps.torch.join" in rank["refusals"][1]
        assert "use them in the same order" in rank["crossed"]


def test_ctrl_c_ends_a_wait_for_another_rank(ranks):
    assert ranks[0]["interrupted"] == "interrupted"
