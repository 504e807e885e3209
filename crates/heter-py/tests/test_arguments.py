"""What `Table` accepts, and how it refuses the rest."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import heter_ps
from heter_ps import Table
from tables import contents, ones, tally


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "keys",
    [
        [3, -1, 3, 0],
        (3, 2**64 - 1, 3, 0),
        [np.int8(3), -1, np.uint64(3), 0],
        np.array([3, -1, 3, 0], np.int8),
        np.array([3, -1, 3, 0], np.int32),
        np.array([3, -1, 3, 0], np.longlong),
        np.array([3, -1, 3, 0], ">i8"),
        np.array([3, -1, 3, 0], object),
        np.array([3, 2**64 - 1, 3, 0], np.uint64),
        np.array([3, 9, -1, 9, 3, 9, 0])[::2],
        np.array([0, 3, -1, 3])[::-1],
        np.array([[3, 3], [-1, 0]]).T,
        unaligned(np.array([3, -1, 3, 0])),
        read_only(np.array([3, -1, 3, 0])),
    ],
    ids=repr,
)
def test_keys_come_in_any_form(keys):
    table = tally()
    table.push(keys, np.ones((*np.shape(keys), 2)))
    assert contents(table) == {0: [-1, -1], 3: [-2, -2], 2**64 - 1: [-1, -1]}
    assert table.pull(keys)[..., 0].ravel().tolist() == [-2, -1, -2, -1]


def test_a_list_keeps_every_bit():
    table = tally()
    table.pull([-1, 2**63 + 1, 2**53 + 1])
    assert table.keys().tolist() == [2**53 + 1, 2**63 + 1, 2**64 - 1]


GRADS = np.array([[1, 2], [3, 4]], np.float32)


@pytest.mark.parametrize(
    "grads",
    [
        GRADS.tolist(),
        GRADS.astype(np.float16),
        GRADS.astype(np.float64),
        GRADS.astype(">f4"),
        GRADS.astype(int),
        np.asfortranarray(GRADS),
        unaligned(GRADS),
        read_only(GRADS.copy()),
    ],
)
def test_gradients_come_in_any_form(grads):
    table = tally()
    table.push([1, 2], grads)
    assert_array_equal(table.lookup([1, 2]), -GRADS)


@pytest.mark.parametrize("out", [ones(2), ones(2, 4)[:, ::2], ones(2).T, unaligned(ones(2))])
def test_out_is_filled_and_returned(out):
    table = tally()
    table.assign([1, 2], GRADS)
    assert table.pull([1, 2], out=out) is out
    assert_array_equal(out, GRADS)


def test_out_may_lie_beside_the_keys():
    memory = np.zeros(4, np.int64)
    table = Table(2, init=1.0)
    assert (table.pull(memory[:2], out=memory[2:].view(np.float32).reshape(2, 2)) == 1).all()


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_contiguous_arrays_are_not_copied(dtype):
    table, keys, rows = tally(), np.arange(100_000, dtype=dtype), ones(100_000)
    tracemalloc.start()
    table.push(keys, rows)
    table.assign(keys, rows)
    table.pull(keys, out=rows)
    table.lookup(keys, out=rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < keys.nbytes / 20


def pull_over_its_keys(table, dtype):
    keys = np.array([7, 8], dtype)
    table.pull(keys[:1], out=keys.view(np.float32)[:2].reshape(1, 2))


BAD_CALLS = [
    (lambda t: t.pull(np.array([7.0])), TypeError, "keys must be integers, not float64"),
    (lambda t: t.pull([7, 1.5]), TypeError, "keys must be integers, not float"),
    (lambda t: t.pull(["7"]), TypeError, "keys must be integers, not str"),
    (lambda t: t.pull(None), TypeError, "keys must be integers, not NoneType"),
    (lambda t: t.pull(np.array([True])), TypeError, "keys must be integers, not bool"),
    (lambda t: t.erase([1.0]), TypeError, "keys must be integers"),
    (lambda t: t.pull([2**64]), ValueError, "does not fit in 64 bits"),
    (lambda t: t.pull([-(2**63) - 1]), ValueError, "does not fit in 64 bits"),
    (lambda t: t.pull([[7], [8, 9]]), ValueError, "inhomogeneous"),
    (lambda t: t.pull([7], out=ones(2)), ValueError, r"shape \(2, 2\), expected \(1, 2\)"),
    (lambda t: t.pull([7], out=np.ones((1, 2))), TypeError, "float32, not float64"),
    (lambda t: t.pull([7], out=[[0, 0]]), TypeError, "NumPy array, not list"),
    (lambda t: t.pull([7], out=read_only(ones(1))), ValueError, "read-only"),
    (lambda t: pull_over_its_keys(t, np.int64), ValueError, "out overlaps keys"),
    (lambda t: pull_over_its_keys(t, np.int32), ValueError, "out overlaps keys"),
    (lambda t: t.push([1, 7, 8], ones(2, 3)), ValueError, r"shape \(2, 3\), expected \(3, 2\)"),
    (lambda t: t.push([1], [["a", "b"]]), TypeError, "grads must be real numbers"),
    (lambda t: t.push([1], [[1j, 0]]), TypeError, "grads must be real numbers"),
    (lambda t: t.push([1, 7], [[1, 1], [0, np.nan]]), ValueError, "key 7 sums to NaN"),
    (lambda t: t.push([1, 7], [[1, 1], [0, 1e300]]), ValueError, "key 7 sums to inf"),
    (lambda t: t.push([7, 7], [[9e14, 0]] * 2), ValueError, "key 7 sums to 1.8"),
    (lambda t: t.assign([1, 7], [[1, 1], [np.inf, 0]]), ValueError, "key 7 is inf"),
    (lambda t: t.assign([1], [1, 1, 1]), ValueError, "values has shape"),
    (lambda t: t.advance_days(-1), ValueError, "days is -1"),
    (lambda t: setattr(t, "optimizer", heter_ps.Adam()), ValueError, "cannot use adam"),
    (lambda t: t.save("run", delta=True), ValueError, "track_changes"),
    (lambda t: t.save("run", keep=0), ValueError, "keep is 0"),
    (lambda t: heter_ps.export("run", "to", format="onnx"), ValueError, "not 'onnx'"),
]


@pytest.mark.parametrize(("call", "error", "cause"), BAD_CALLS)
def test_a_bad_call_names_its_cause_and_changes_nothing(call, error, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = tally()
    table.push([1], ones(1))
    with pytest.raises(error, match=cause):
        call(table)
    assert contents(table) == {1: [-1, -1]}
    assert (table.counters().pushes, table.counters().pulled_keys) == (1, 0)


BAD_OPTIONS = [
    ({"dim": 0}, ValueError, "dim is 0"),
    ({"dim": -1}, ValueError, "dim is -1"),
    ({"dim": 2**40}, ValueError, "dim is 1099511627776"),
    ({"dim": 2.0}, TypeError, "dim must be an integer"),
    ({"optimizer": "adam"}, TypeError, "optimizer must be like"),
    ({"optimizer": heter_ps.Adam}, TypeError, "optimizer must be like"),
    ({"name": 3}, TypeError, "name must be a str"),
    ({"seed": 2**64}, ValueError, "seed is"),
    ({"shards": 0}, ValueError, "0 shards"),
    ({"threads": 0}, ValueError, "threads"),
    ({"max_row": 5}, TypeError, "no option 'max_row'"),
    ({"max_rows": 0}, ValueError, "limit"),
    ({"max_rows": 5, "max_bytes": 500}, ValueError, "only one of max_rows and max_bytes"),
    ({"max_rows": 5, "eviction": "fifo"}, ValueError, "not 'fifo'"),
    ({"eviction": "lru"}, ValueError, "needs a limit"),
    ({"admit_after": 2**32}, ValueError, "admit_after is"),
    ({"clip": -1}, ValueError, "clip"),
    ({"clip": float("nan")}, ValueError, "clip is nan"),
    ({"init": "normal"}, TypeError, "init must be"),
    ({"init": heter_ps.Uniform(2, 1)}, ValueError, "initial values"),
    ({"init": 1e300}, ValueError, "init is 1e"),
    ({"track_changes": "yes"}, TypeError, "track_changes must be True or False"),
]


@pytest.mark.parametrize(("options", "error", "cause"), BAD_OPTIONS)
def test_a_bad_option_is_named(options, error, cause):
    with pytest.raises(error, match=cause):
        Table(**{"dim": 2, **options})


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"lr": -1}, ValueError, "lr is -1"),
        ({"lr": float("nan")}, ValueError, "lr is NaN"),
        ({"lr": "0.1"}, TypeError, "lr must be a number"),
        ({"betas": (0.9, 1)}, ValueError, "beta2 is 1"),
        ({"betas": 0.9}, TypeError, "betas must be two numbers"),
        ({"momentum": 0.9}, TypeError, "momentum"),
    ],
)
def test_a_bad_hyperparameter_is_named(settings, error, cause):
    with pytest.raises(error, match=cause):
        heter_ps.Adam(**settings)
