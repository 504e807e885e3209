"""Two ranks under `torchrun`, on loopback. `job.py` is what they run."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import heter_ps
import job
from launch import launch, on_loopback
from tables import contents


@pytest.fixture(scope="module")
def alone():
    return job.train()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def ranks(alone, folder):
    """What each rank found."""
    torch.save(alone.state_dict(), folder / "whole.pt")
    return launch(job, folder)


def joined(first, second):
    assert not first.keys() & second.keys()
    return {**first, **second}


def test_two_ranks_match_one_process(ranks, alone):
    first, second = (rank["trained"] for rank in ranks)
    assert all(first) and all(second) and first[2] == second[2]
    together = [*map(joined, first[:2], second[:2]), first[2]]
    assert_close(together, alone.everything(), atol=1e-5, rtol=0)
    assert alone.user.table.counters().evictions > 0


@pytest.mark.parametrize(
    ("case", "error", "rows"),
    [
        ("duplicates", None, {0: [-1], 1: [-1.5], 2: [-1], 3: [-1.5]}),
        ("one idle", None, {1: [-0.5], 2: [-0.5]}),
        ("nan", "ValueError: table 'table': the gradient of key 1 sums to NaN", {1: [0], 2: [0]}),
    ],
)
def test_a_step_takes_the_mean_over_ranks_or_fails_on_all(ranks, case, error, rows):
    (error0, first), (error1, second) = (rank[case] for rank in ranks)
    assert error0 == error1 and (error0.startswith(error) if error else error0 is None)
    assert list(map(joined, first, second)) == [rows, rows]


def test_an_overflow_on_one_rank_is_skipped_on_all(ranks):
    (scale0, first), (scale1, second) = (rank["scaled"] for rank in ranks)
    assert (scale0, scale1, joined(first, second)) == (4, 4, {1: [-1]})


def test_a_module_from_before_the_process_group_refuses_to_train(ranks):
    assert all("after init_process_group" in rank["early"] for rank in ranks)
    assert [rank["private"] for rank in ranks] == [(1, [0]), (1, [1])]


def test_a_state_dict_is_the_share_of_its_rank(ranks, folder):
    for rank in ranks:
        assert all("heter_ps.torch.save" in refusal for refusal in rank["refusals"])
        assert rank["own"] == rank["deepcopy"] == rank["trained"]
        assert "only the rows of rank 0 of 2, and this is rank 1 of 2" in rank["foreign"]
    with pytest.raises(RuntimeError, match="rank 0 of 2, and this is rank 0 of 1"):
        job.Model().load_state_dict(torch.load(folder / "state0.pt"))


def test_ranks_load_the_state_dict_of_one_process(ranks, alone):
    first, second = (rank["whole"][:2] for rank in ranks)
    assert list(map(joined, first, second)) == alone.everything()[:2]


def test_a_checkpoint_of_ranks_loads_anywhere(ranks, folder):
    shares = [rank["trained"][0] for rank in ranks]
    assert [rank["restored"] for rank in ranks] == shares
    assert contents(heter_ps.Table.load(folder / "user")) == joined(*shares)


def test_a_forked_worker_cannot_reach_the_other_ranks(ranks):
    assert all("a forked process cannot use" in rank["forked"] for rank in ranks)


def test_a_missing_rank_is_named_by_the_deadline(ranks):
    assert ranks[0]["abandoned"] == "RuntimeError: pull_sparse: rank 1 did not join within 0:00:05"


def test_the_rank_that_stalls_in_mid_round_is_blamed_and_none_that_waits_for_it(tmp_path):
    script = """if True:
        import datetime, sys, numpy, torch, torch.distributed as dist, heter_ps.torch as H
        rank, timeout = int(sys.argv[1]), datetime.timedelta(seconds=2)
        dist.init_process_group("gloo", sys.argv[2], rank=rank, world_size=3)
        job = H.Embedding(1).table._store.ranks.job
        dist.barrier()
        try:
            # Rank 2 answers rank 0 alone, which then waits for rank 1 in the next round.
            peers = [[1, 2], [0, 2], [0]][rank]
            for _ in range(1 if rank == 2 else 2):
                job.exchange("test", [(peer, numpy.ones(1, "uint8")) for peer in peers], timeout)
        except RuntimeError as error:
            print(error)
        dist.barrier()
    """
    meeting, environment = (tmp_path / "meeting").as_uri(), on_loopback()
    commands = [[sys.executable, "-c", script, str(rank), meeting] for rank in range(3)]
    started = [subprocess.Popen(one, stdout=subprocess.PIPE, env=environment) for one in commands]
    said = [rank.communicate(timeout=300)[0].decode() for rank in started]
    assert said[0].startswith("rank 2 ") and said[1].startswith("rank 2 ") and not said[2]
