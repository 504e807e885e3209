"""Budgets, 16-bit weights, prefetches and saves in the background."""

import copy
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import heter_ps
import heter_ps.torch as H
import tiers_job
from launch import launch
from tables import contents, ones, tally

BUDGET, DIM = 4 << 20, 64
BATCHES = np.random.default_rng(0).integers(0, 20_000, (40, 500))


@pytest.fixture
def disk():
    """A folder beside the tests, since the temporary one may lie in memory."""
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder:
        yield Path(folder)


def train(table, prefetches=False):
    for keys, after in zip(BATCHES, np.roll(BATCHES, -1, 0), strict=True):
        rows = table.pull(keys)
        if prefetches:
            table.prefetch(after)
        table.push(keys, rows + 1)
    return table


def assert_same(a, b):
    assert_array_equal(a.keys(), b.keys())
    assert_array_equal(a.lookup(a.keys()), b.lookup(a.keys()))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("prefetches", [False, True])
def test_a_budget_changes_no_bit(disk, dtype, prefetches):
    small = heter_ps.Table(DIM, dtype=dtype, memory_bytes=BUDGET, spill_dir=disk)
    assert_same(train(small, prefetches), train(heter_ps.Table(DIM, dtype=dtype)))
    assert small.counters().host_bytes <= 1.25 * BUDGET
    assert small.counters().file_bytes > 0
    assert list(disk.iterdir()) == []


def test_a_checkpoint_and_an_export_load_into_any_dtype_and_budget(disk, tmp_path):
    table = train(heter_ps.Table(DIM))
    table.save(tmp_path / "run")
    heter_ps.export(tmp_path / "run", tmp_path / "export/model")
    for path in (tmp_path / "run", tmp_path / "export/model"):
        small = heter_ps.Table.load(path, memory_bytes=BUDGET // 2, spill_dir=disk)
        assert_same(small, table)
        assert small.counters().file_bytes > 0
        narrow = heter_ps.Table.load(path, dtype=np.float16)
        assert narrow.dtype == "float16"
        assert_array_equal(narrow.lookup(BATCHES), table.lookup(BATCHES).astype(np.float16))


def test_copies_keep_the_budget_and_a_pickle_opens_without_its_folder(disk):
    (folder := disk / "spill").mkdir()
    table = train(heter_ps.Table(DIM, dtype="bfloat16", memory_bytes=BUDGET, spill_dir=folder))
    for twin in (copy.deepcopy(table), pickle.loads(stored := pickle.dumps(table))):
        assert_same(twin, table)
        assert (twin.dtype, twin.counters().file_bytes > 0) == ("bfloat16", True)
    shutil.rmtree(folder)
    with pytest.warns(RuntimeWarning, match="all rows stay in memory"):
        assert_same(pickle.loads(stored), table)


def test_small_steps_add_up_in_16_bits():
    table = heter_ps.Table(DIM, heter_ps.SGD(lr=1e-5), init=1.0, dtype=torch.bfloat16)
    for _ in range(500):
        table.push(range(100), ones(100, DIM))
    assert table.lookup(range(100)).mean() == pytest.approx(0.995, abs=2e-4)


def test_what_cannot_hold_the_rows_is_named(disk):
    for options, error, words in [
        ({"dtype": "int8"}, ValueError, "dtype must be"),
        ({"memory_bytes": "1GB"}, TypeError, "memory_bytes must be an integer"),
        ({"memory_bytes": BUDGET, "spill_dir": 3}, TypeError, "spill_dir must be a path"),
        ({"spill_dir": disk}, ValueError, "needs memory_bytes"),
        ({"memory_bytes": BUDGET, "spill_dir": disk / "no"}, FileNotFoundError, "spill file"),
    ]:
        with pytest.raises(error, match=words):
            heter_ps.Table(DIM, **options)
    table = heter_ps.Table(DIM, memory_bytes=BUDGET, spill_dir=disk)
    with pytest.raises(MemoryError, match="smaller batch"):
        table.pull(np.arange(20_000))
    assert len(table) == 0


def test_modules_prefetch_what_they_are_about_to_read(disk):
    def run(**options):
        tables = [H.TableConfig("a", DIM, ["x", "y"]), H.TableConfig("b", DIM, dtype="float16")]
        bags = H.EmbeddingBagCollection(tables, seed=1, **options)
        model = torch.nn.ModuleList([H.Embedding(DIM, seed=2, **options), bags])
        optimizer, batches = H.SparseOptimizer(model), torch.from_numpy(BATCHES)
        inputs = [
            {"x": k.view(-1, 5), "y": (k + 1, torch.arange(100)), "b": k[:100]} for k in batches
        ]
        for at in range(len(batches) - 1):
            loss = model[0](batches[at]).sum() + bags(inputs[at]).values().square().sum()
            model[0].prefetch(batches[at + 1])
            bags.prefetch(inputs[at + 1])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return [model[0].table, *bags.tables.values()]

    small = run(memory_bytes=BUDGET, spill_dir=disk)
    for own, whole in zip(small, run(), strict=True):
        assert_same(own, whole)
    assert all(table.counters().file_bytes > 0 for table in small[:2])


@pytest.mark.parametrize("delta", [False, True])
def test_a_save_in_the_background_holds_the_moment_of_its_call(tmp_path, delta):
    table, keys = tally(track_changes=True), np.arange(200_000)
    for step in range(1, 4):
        table.push(keys, ones(len(keys)))
        pending = table.save(tmp_path, delta=delta, wait=False)
        table.push(keys, ones(len(keys)))
        assert pending.wait().parent == tmp_path
        assert pending.done()
        assert (heter_ps.Table.load(tmp_path).lookup(keys) == 1 - 2 * step).all()


def test_a_model_is_saved_in_the_background_with_its_dense_weights(tmp_path):
    model, twin = (torch.nn.Sequential(H.Embedding(4), torch.nn.Linear(4, 1)) for _ in range(2))
    optimizer = H.SparseOptimizer(model, dense=torch.optim.SGD(model.parameters(), 0.1))
    for step in range(3):
        then = contents(model[0].table), model[1].weight.tolist()
        pending = H.save(tmp_path, model, metadata=step, wait=False)
        model(torch.arange(5)).sum().backward()
        optimizer.step()
    assert H.load(tmp_path, model) == 2
    assert pending.done()
    assert H.load(tmp_path, twin) == 2
    assert (contents(twin[0].table), twin[1].weight.tolist()) == then


def test_two_ranks_prefetch_and_save_in_the_background_under_a_budget(disk):
    saved = {}
    for (rows, file_bytes), (whole, _) in launch(tiers_job, disk.resolve()):
        assert rows == whole
        assert file_bytes > 0
        saved |= rows
    assert contents(heter_ps.Table.load(disk / "small")) == saved


def run_script(tmp_path, end, limit="resource.RLIM_INFINITY"):
    script = f"""
import os, resource, sys, heter_ps
table = heter_ps.Table(64)
table.pull(range(100_000))
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, resource.RLIM_INFINITY))
pending = table.save(sys.argv[1], wait=False)
{end}
"""
    command = [sys.executable, "-c", script, tmp_path]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_the_exit_and_a_fork_wait_for_a_save(tmp_path):
    fork = "if not os.fork(): os._exit(len(table.pull([1, -1])))\nprint(os.wait()[1] >> 8)"
    child = """
import multiprocessing, shutil
shutil.rmtree(pending.wait())
save = lambda: table.save(sys.argv[1], wait=False)
multiprocessing.get_context("fork").Process(target=save).start()"""
    for name, end, printed in [("exit", "", ""), ("fork", fork, "2\n"), ("child", child, "")]:
        ran = run_script(tmp_path / name, end)
        assert (ran.returncode, ran.stdout) == (0, printed)
        assert len(heter_ps.Table.load(tmp_path / name)) == 100_000


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("pending.wait()", "File too large"),
        ("table.save(sys.argv[1])", "File too large"),
        ("", "nothing waited for it"),
    ],
)
def test_a_failure_in_the_background_is_reported_once(tmp_path, end, words):
    ran = run_script(tmp_path, end, 4096)
    errors = [line for line in ran.stderr.splitlines() if "Error" in line]
    assert (len(errors), ran.returncode) == (1, 1)
    assert errors[0].startswith("OSError")
    assert words in errors[0]
