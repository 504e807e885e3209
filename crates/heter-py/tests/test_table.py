"""`Table`: rows, options and checkpoints."""

import copy
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import heter_ps
from heter_ps import Table, _native
from tables import contents, ones, tally

EDGES = np.array([0, 2**63, 2**64 - 4, 2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64)
RULES = [
    heter_ps.SGD(),
    heter_ps.Adagrad(),
    heter_ps.RowwiseAdagrad(),
    heter_ps.Adam(),
    heter_ps.AdamW(),
    heter_ps.Ftrl(),
]


def train(table, steps, first=0):
    for step in range(first, first + steps):
        random = np.random.default_rng(step)
        keys = random.integers(-40, 40, 16)
        table.push(keys, table.pull(keys) + random.normal(size=(16, table.dim)))
    return table


def test_a_push_updates_each_key_once_on_its_sum():
    table = Table(2, heter_ps.Adagrad(lr=0.5), init=0.0)
    assert table.push([1, 2, 1], [[3, 1], [1, -1], [-5, 1]])
    assert_allclose(table.lookup([1, 2]), [[0.5, -0.5], [-0.5, 0.5]])


def test_every_integer_is_a_key():
    table = tally()
    table.push(EDGES, np.arange(6)[:, None] * ones(6))
    assert_array_equal(table.keys(), EDGES)
    assert_array_equal(table.lookup(EDGES.view(np.int64))[:, 0], -np.arange(6))


def test_a_lookup_changes_nothing():
    table = Table(4)
    known = table.pull([1])
    before = table.counters()
    assert_array_equal(table.lookup([2, 1]), [np.zeros(4), known[0]])
    assert (len(table), table.counters()) == (1, before)


def test_first_values_depend_on_seed_name_and_key_alone():
    rows = Table(8, seed=1).pull([1, 2, 3])
    assert_array_equal(Table(8, seed=1, shards=3, capacity=99).pull([3, 2, 1]), rows[::-1])
    for other in (Table(8, seed=2), Table(8, seed=1, name="other")):
        assert (other.pull([1, 2, 3]) != rows).all()


def test_init_chooses_the_distribution():
    keys = np.arange(2000)
    assert Table(8).pull(keys).std() == pytest.approx(0.01, rel=0.05)
    assert Table(8, init=heter_ps.Normal(2)).pull(keys).std() == pytest.approx(2, rel=0.05)
    rows = Table(8, init=heter_ps.Uniform(1, 3)).pull(keys)
    assert (rows.min(), rows.max()) == pytest.approx((1, 3), abs=0.01)
    assert (Table(8, init=0.25).pull(keys) == 0.25).all()


def test_assign_and_erase():
    table = tally()
    table.assign([5, 6, 5], [[1, 1], [2, 2], [3, 3]])
    assert_array_equal(table.lookup([5, 6]), [[3, 3], [2, 2]])
    assert table.erase([5, 7]) == 1
    assert table.keys().tolist() == [6]


def test_no_keys_are_fine(tmp_path):
    table = tally()
    assert table.pull([]).shape == table.lookup([]).shape == (0, 2)
    assert table.push([], [])
    table.assign([], [])
    assert table.erase([]) == 0
    table.save(tmp_path)
    assert len(Table.load(tmp_path)) == len(copy.deepcopy(table)) == 0


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_every_hyperparameter_takes_effect(rule):
    plain = contents(train(Table(4, rule), 5))
    for name in vars(rule):
        changed = replace(rule, **{name: (0.5, 0.6) if name == "betas" else 0.3})
        built, assigned = Table(4, changed), Table(4, rule)
        assigned.optimizer = changed
        assert contents(train(built, 5)) == contents(train(assigned, 5)) != plain, name


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_the_rules_have_the_defaults_and_names_of_the_rust_ones(rule):
    bare = {**Table(1)._store.native.describe("table"), "optimizer": (rule._name, {})}
    store = _native.Store([bare], 0, 0, Table(1)._store.placement)
    assert store.describe("table")["optimizer"] == rule._rule()


def test_counters_count():
    table = tally()
    table.pull([1, 2])
    table.pull([1, 3, 1])
    table.push([1, 1], ones(2))
    counters = table.counters()
    assert (counters.pulled_keys, counters.hits, counters.inserts) == (5, 2, 3)
    assert (counters.pushed_keys, counters.pushes, counters.evictions) == (2, 1, 0)
    assert min(counters.host_bytes, counters.pull_seconds, counters.push_seconds) > 0


def test_admission_waits_for_the_count():
    table = tally(admit_after=3)
    table.push([1, 1, 2], ones(3))
    assert not table.pull([1, 2]).any() and len(table) == 0
    table.push([1, 2], ones(2))
    assert contents(table) == {1: [0, 0]}
    table.push([1], ones(1))
    assert contents(table) == {1: [-1, -1]}


def test_beyond_max_waiting_the_oldest_count_starts_over():
    table = tally(admit_after=2, max_waiting=2)
    for key in (1, 2, 3, 3, 2, 1):
        table.push([key], ones(1))
    assert table.keys().tolist() == [2, 3]


def test_an_update_that_overflows_keeps_its_row_and_names_its_key():
    table = heter_ps.Table(2, heter_ps.SGD(lr=1e30), init=0.0)
    with pytest.raises(ValueError, match="key 8"):
        table.push([7, 8], np.array([[0, 1], [1, 1e10]], np.float32))
    assert table.lookup([7])[0, 1] == np.float32(-1e30) and not table.lookup([8]).any()
    assert table.counters().overflows == 1


@pytest.mark.parametrize(("eviction", "victim"), [("lru", 1), ("lfu", 2)])
def test_a_full_table_evicts_by_its_policy(eviction, victim):
    table = tally(max_rows=3, eviction=eviction, evict_at_once=1, report_evicted=True)
    for key in (1, 1, 2, 3, 3, 4):
        table.push([key], ones(1))
    assert table.take_evicted().tolist() == [victim]
    assert (len(table), table.counters().evictions) == (3, 1)


@pytest.mark.parametrize("limit", [{"max_rows": 10}, {"max_bytes": 500}])
def test_a_full_table_refuses_by_default(limit):
    table = tally(**limit)
    table.pull([1, 2])
    with pytest.raises(heter_ps.TableFullError, match="limit"):
        table.pull(np.arange(100))
    assert len(table) == 2


def test_rows_expire():
    by_steps, by_days = tally(expire_after_steps=2), tally(expire_after_days=2)
    for table in (by_steps, by_days):
        for key in (1, 2, 2, 2):
            table.push([key], ones(1))
    assert (by_steps.shrink(), by_days.shrink()) == (1, 0)
    by_days.advance_days(3)
    assert by_days.shrink() == 2


def test_clip_bounds_the_summed_gradient():
    table = tally(clip=1)
    table.push([1, 1], [[3, 0], [0, 4]])
    assert_allclose(table.lookup(1), [-0.6, -0.8])


def test_bad_pushes_can_be_skipped():
    table = tally(skip_bad_pushes=True)
    assert not table.push([1], [[np.nan, 0]])
    assert (len(table), table.counters().skipped_pushes) == (0, 1)


def test_a_frozen_table_stays_as_it_is():
    table = train(Table(2), 1)
    before, table.frozen = contents(table), True
    assert table.frozen and contents(train(table, 2)) == before
    table.frozen = False
    assert contents(train(table, 2)) != before


def test_offloaded_state_comes_back(tmp_path):
    table = train(Table(4, heter_ps.Adam(), reload_on_push=False), 3)
    table.offload(tmp_path)
    assert table.offloaded and table.counters().file_bytes > 0
    with pytest.raises(RuntimeError, match="offloaded"):
        table.push([1], ones(1, 4))
    table.reload()
    assert contents(train(table, 3, first=3)) == contents(train(Table(4, heter_ps.Adam()), 6))


def through_a_checkpoint(table, folder):
    table.save(folder)
    return Table.load(folder, shards=3)


@pytest.mark.parametrize(
    "carry",
    [
        through_a_checkpoint,
        lambda table, _: copy.deepcopy(table),
        lambda table, _: pickle.loads(pickle.dumps(table)),
    ],
    ids=["checkpoint", "deepcopy", "pickle"],
)
def test_a_copy_goes_on_as_the_table_does(carry, tmp_path):
    options = {"seed": 5, "name": "ads", "admit_after": 2, "max_rows": 24, "eviction": "lfu"}
    table = train(Table(4, heter_ps.Adam(), **options), 10)
    table.optimizer = heter_ps.Adam(lr=0.05)
    twin = carry(table, tmp_path)
    assert (twin.name, twin.dim, twin.optimizer) == ("ads", 4, heter_ps.Adam(lr=0.05))
    assert contents(train(twin, 10, first=10)) != contents(table)
    assert contents(train(table, 10, first=10)) == contents(twin)
    assert table.counters().evictions > 0


def test_a_delta_holds_changes_and_removals(tmp_path):
    table = tally(track_changes=True)
    table.pull(np.arange(5000))
    base = table.save(tmp_path)
    table.push([1], ones(1))
    table.erase([2])
    delta = table.save(tmp_path, delta=True)
    sizes = [sum(file.stat().st_size for file in folder.iterdir()) for folder in (base, delta)]
    assert sizes[1] < sizes[0] / 10
    assert contents(Table.load(tmp_path)) == contents(table)


def test_keep_keeps_older_checkpoints(tmp_path):
    table = tally()
    saved = [table.save(tmp_path, keep=2) for _ in range(3)]
    assert [folder.exists() for folder in saved] == [False, True, True]


def test_a_save_replaces_only_its_own(tmp_path):
    users, items = train(Table(4), 1), train(Table(4), 2)
    users.save(tmp_path)
    for stranger in (items, copy.deepcopy(users)):
        with pytest.raises(FileExistsError, match=r"of another run.*overwrite"):
            stranger.save(tmp_path)
    loaded = Table.load(tmp_path)
    assert contents(loaded) == contents(users)
    loaded.save(tmp_path)
    items.save(tmp_path, overwrite=True)
    assert contents(Table.load(tmp_path)) == contents(items)


def test_a_save_drops_no_dense_tensors(tmp_path):
    model = Path(__file__).parents[2] / "heter-ps/tests/fixtures/format-1"
    run = shutil.copytree(model, tmp_path / "run")
    with pytest.raises(FileExistsError, match="tensor 'bias', metadata 'epoch'"):
        Table.load(run, name="users").save(run)


def test_an_old_checkpoint_that_stays_is_a_warning(tmp_path):
    table = tally()
    (table.save(tmp_path) / "manifest.json").write_text("{")
    with pytest.warns(RuntimeWarning, match=r"older files stay.*manifest.json"):
        table.save(tmp_path, keep=2)


def test_restore_replaces_everything_or_nothing(tmp_path):
    saved = train(Table(4, heter_ps.Adagrad(lr=0.5)), 3)
    folder = saved.save(tmp_path)
    table, other = train(Table(4), 1), train(Table(4, heter_ps.Adam()), 1)
    assert table.optimizer.lr == 0.05
    table.restore(tmp_path)
    assert (contents(table), table.optimizer.lr) == (contents(saved), 0.5)
    before = contents(other)
    with pytest.raises(ValueError, match="saved with the optimizer adagrad"):
        other.restore(tmp_path)
    assert contents(other) == before
    shard = next(folder.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ValueError, match="damaged"):
        table.restore(tmp_path)
    assert contents(table) == contents(saved)


def test_files_fail_as_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        Table.load(tmp_path)
    (tmp_path / "file").touch()
    for call in (Table.save, Table.offload):
        with pytest.raises(NotADirectoryError, match="file"):
            call(train(Table(2), 1), tmp_path / "file" / "below")


def test_an_export_is_plain_safetensors(tmp_path):
    table = train(Table(4, name="ads"), 3)
    table.save(tmp_path / "run")
    files = heter_ps.export(tmp_path / "run", tmp_path / "model", ranks=2)
    rows = {}
    for tensors in map(load_file, files):
        keys = tensors["ads.keys"].view(np.uint64).tolist()
        rows.update(zip(keys, tensors["ads.weights"].tolist(), strict=True))
    assert (len(files), rows) == (2, contents(table))
    files = heter_ps.export(tmp_path / "run", tmp_path / "old", format="paddle")
    assert tmp_path / "old_dist0.pdparams" in files
    Table(4, name="users").save(tmp_path / "other")
    with pytest.raises(FileExistsError, match=r"tensor 'ads\.keys'"):
        heter_ps.export(tmp_path / "other", tmp_path / "model")
    heter_ps.export(tmp_path / "other", tmp_path / "model", overwrite=True)


def test_keys_come_signed_on_request_and_are_found_one_by_one():
    table = tally()
    table.pull([5, -2, 0])
    assert table.keys(np.int64).tolist() == [-2, 0, 5] and table.keys().tolist() == [
        0,
        5,
        2**64 - 2,
    ]
    assert [key in table for key in (5, -2, 2**64 - 2, 6)] == [True, True, True, False]


def test_the_hash_of_an_id_never_changes():
    # XXH3's own value for no bytes, then ours as first released.
    hashes = heter_ps.hash_ids([["", "alice"], ["é", "é".encode()]])
    assert hashes.dtype == np.int64 and hashes[0, 0] == 0x2D06800538D394C2
    assert hashes[0, 1] == 5593767425381308080 and hashes[1, 0] == hashes[1, 1]
    with pytest.raises(TypeError, match="7, but must be text"):
        heter_ps.hash_ids(["a", 7])


def test_an_export_loads_as_a_table_that_can_only_be_read(tmp_path):
    table = train(Table(4), 3)
    table.save(tmp_path / "run")
    heter_ps.export(tmp_path / "run", tmp_path / "out")
    loaded = Table.load(tmp_path / "out")
    assert contents(loaded) == contents(table) and not loaded.pull([10**9]).any()
    for change in (loaded.push, loaded.assign):
        with pytest.raises(RuntimeError, match="can only be read"):
            change([1], ones(1, 4))
