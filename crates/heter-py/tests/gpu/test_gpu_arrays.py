"""`Table` on a GPU, with arrays that it did not allocate."""

import copy
import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np
from numpy.testing import assert_array_equal

import heter_ps
from driver import Array, OldPacked, Packed, Stream, bytes_on_host, refused

DIM = 4


def twins(**options):
    rule = heter_ps.Adam(0.1)
    return [heter_ps.Table(DIM, rule, device=device, **options) for device in ("cuda:0", "cpu")]


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_same(gpu, cpu):
    assert_array_equal(gpu.keys(), cpu.keys())
    assert_array_equal(gpu.lookup(cpu.keys()), cpu.lookup(cpu.keys()))


def train(kind, **stream_option):
    """Nothing waits between the calls, so only the order of the streams makes them right."""
    (gpu, cpu), random = twins(), np.random.default_rng(0)
    own, other = Stream(), Stream()
    bags = {"offsets": np.array([0, 0, 1, 9, 24])}
    for batch in ({}, {**bags, "mode": "mean"}, {**bags, "weights": floats(24)}, {}):
        keys = random.integers(-20, 20, 24 if batch else (6, 4))
        there = {k: v if k == "mode" else kind(other, v) for k, v in batch.items()} | stream_option
        known = cpu.lookup(keys, **batch)
        on_gpu, outs = kind(own, keys), [kind(other, known * np.nan) for _ in range(2)]
        assert gpu.lookup(on_gpu, outs[0], **there) is outs[0]
        gpu.pull(on_gpu, out=outs[1], **there)
        assert gpu.push(on_gpu, outs[1], **there)
        if stream_option:
            stream_option["stream"].wait()
        on_gpu.set(keys * 0)
        rows = cpu.pull(keys, **batch)
        cpu.push(keys, rows, **batch)
        assert_array_equal([out.get() for out in outs], [known, rows])
        own.wait()
    assert_same(gpu, cpu)


def test_arrays_with_the_cuda_interface_train_as_on_the_cpu():
    train(Array)
    train(Array, stream=Stream())


def test_arrays_with_dlpack_train_as_on_the_cpu():
    train(Packed)
    train(OldPacked)
    train(Packed, stream=Stream())


def test_on_the_stand_in_no_key_bag_or_row_touches_the_host():
    def step(size, pooled):
        (table, _), stream = twins(), Stream()
        keys, rows = Array(stream, np.arange(size)), Array(stream, floats(size, DIM))
        bags = {"offsets": Array(stream, np.arange(size + 1))} if pooled else {}
        for _ in range(3):
            bytes_on_host()
            table.push(keys, table.pull(keys, rows, **bags), **bags)
            stream.wait()
        return bytes_on_host()

    # Three reports, each of a few counts in one sector.
    assert {step(size, pooled) for size in (10, 1000) for pooled in (False, True)} == {(0, 96)}


def test_bad_arrays_are_named_and_change_nothing():
    (table, on_host), stream = twins(), Stream()
    keys, rows = Array(stream, [1, 2]), Array(stream, floats(2, DIM))
    address, wide = keys.address.value, Array(stream, floats(2, DIM))
    frozen = Packed(stream, floats(2, DIM))
    frozen.like.flags.writeable = False

    def odd(values, **changes):
        return Array(stream, values, **changes)

    for kind, text, given, out, batch in [
        (TypeError, "need out=", keys, None, {}),
        (TypeError, "out lies in host memory", keys, floats(2, DIM), {}),
        (TypeError, "out lies on a GPU", [1, 2], rows, {}),
        (TypeError, "int64 or uint64, not int32", odd(np.int32([1, 2])), rows, {}),
        (TypeError, "float32, not float64", keys, odd(np.ones((2, DIM))), {}),
        (TypeError, "stream must be an integer", keys, rows, {"stream": "mine"}),
        (TypeError, "no option 'offset'", keys, rows, {"offset": keys}),
        (ValueError, "expected (2, 4)", keys, odd(floats(3, DIM)), {}),
        (ValueError, "contiguous", odd([1, 2], strides=(16,)), rows, {}),
        (ValueError, "read-only", keys, odd(floats(2, DIM), data=(address, True)), {}),
        (ValueError, "read-only", keys, frozen, {}),
        (ValueError, "overlaps keys", odd([1, 2], data=(wide.address.value, False)), wide, {}),
        (ValueError, "not aligned", odd([1, 2], data=(address + 4, False)), rows, {}),
        (ValueError, "not in the memory of any GPU", odd([1, 2], data=(4096, False)), rows, {}),
        (ValueError, "offsets fall from 5 to 2", keys, rows, {"offsets": odd([0, 5, 2])}),
        (ValueError, "give offsets too", keys, rows, {"mode": "mean"}),
    ]:
        with refused(kind, text):
            table.pull(given, out, **batch)
    with refused(ValueError, "key 2"):
        table.push(keys, odd(np.float32([[0] * DIM, [np.nan] * DIM])))
    with refused(ValueError, "device='cuda:0'"):
        on_host.pull(keys, rows)
    assert len(table) == len(on_host) == 0


def test_arrays_on_the_other_of_two_gpus_are_refused():
    (table, _), far = twins(), Stream(1)
    keys, rows = Array(far, [1]), Array(far, floats(1, DIM))
    with refused(ValueError, "keys: it lies on cuda:1, and the table on cuda:0"):
        table.pull(keys, rows)
    assert table.to("cuda:1").pull(keys, rows) is rows
    assert_array_equal(rows.get(), table.lookup([1]))


def test_the_other_calls_take_device_arrays_too():
    (gpu, cpu), stream = twins(), Stream()
    gpu.assign(Array(stream, [5, 6, 7]), Packed(stream, floats(3, DIM)))
    cpu.assign([5, 6, 7], floats(3, DIM))
    assert gpu.erase(Array(stream, [6, 9])) == cpu.erase([6, 9]) == 1
    assert gpu.push(Array(stream, np.int64([])), Array(stream, floats(0, DIM)))
    assert_same(gpu, cpu)


def test_a_table_moves_with_its_state_counters_and_folder():
    moved, cpu = twins(admit_after=2, max_rows=20, eviction="lfu", track_changes=True, seed=3)
    with tempfile.TemporaryDirectory() as folder:
        for step, device in enumerate(["cpu", "cuda:0", "cuda", "cpu", "cuda:0"]):
            keys = np.arange(4 * step, 4 * step + 18) % 31
            for table in (moved, cpu):
                table.push(keys, floats(18, DIM) + step)
            moved.save(folder, delta=step > 1)
            assert moved.to(device).device == {"cuda": "cuda:0"}.get(device, device)
            assert (moved.counters().device_bytes > 0) == (device != "cpu")
        loaded = heter_ps.Table.load(folder, device="cuda:0")
    assert moved.counters().evictions == cpu.counters().evictions > 0
    copies = [loaded, copy.deepcopy(moved), pickle.loads(pickle.dumps(moved))]
    assert [table.device for table in copies] == ["cuda:0", "cuda:0", "cpu"]
    for table in (moved, *copies):
        assert_same(table, cpu)


def test_a_gpu_that_is_not_there_is_named_and_the_table_stays():
    table, _ = twins()
    rows = table.pull([1, 2])
    with refused(RuntimeError, "there is no device cuda:99"):
        table.to("cuda:99")
    with refused(ValueError, "like 'cuda:0'"):
        table.to("gpu")
    with refused(ValueError, "shards is for host memory"):
        heter_ps.Table(DIM, device="cuda:0", shards=2)
    assert table.device == "cuda:0"
    assert_array_equal(table.lookup([1, 2]), rows)


def test_without_a_driver_the_package_works_and_a_gpu_names_the_cause():
    program = "from heter_ps import Table; print(len(Table(2).pull([1]))); Table(2, device='cuda')"
    environment = dict(os.environ, HETER_CUDA="/no/such/libcuda.so.1")
    ended = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert ended.stdout == b"1\n"
    assert b"RuntimeError: cannot load the CUDA driver (/no/such/libcuda.so.1" in ended.stderr


class Decayed(heter_ps.Rule):
    hyperparameters = {"lr": 0.1}
    per_element = {"m": 0.0}

    def update(self, row):
        row.m = 0.5 * row.m + row.g
        row.w -= row.lr * row.m


def test_a_cache_16_bits_and_a_rule_under_nvrtc_train_as_on_the_cpu():
    options = {"dtype": "bfloat16", "cache_bytes": 8192}
    gpu, cpu = (heter_ps.Table(DIM, Decayed(), device=at, **options) for at in ("cuda:0", "cpu"))
    batches, stream = np.random.default_rng(0).integers(0, 2000, (30, 24)), Stream()
    for keys, after in zip(batches, np.roll(batches, -1, 0), strict=True):
        out = Array(stream, floats(24, DIM))
        gpu.pull(Array(stream, keys), out)
        gpu.prefetch(after)
        gpu.push(Array(stream, keys), out)
        cpu.push(keys, cpu.pull(keys))
    assert_same(gpu, cpu)
    assert len(gpu) * (8 + 6 * DIM) > options["cache_bytes"]
