"""A table under several threads, and across a fork."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from torch.utils.data import DataLoader

import heter_ps
from tables import contents, ones, tally

KEYS = np.arange(20_000)


@contextmanager
def repeating(call):
    """Another thread makes `call` over and over."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            call()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        done.result()


def test_threads_lose_no_push_and_see_no_half_of_one():
    table = tally(threads=2)

    def work(_):
        for _ in range(10):
            table.push(KEYS, ones(len(KEYS)))
            assert len(np.unique(table.lookup(KEYS))) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (table.lookup(KEYS) == -40).all()


@pytest.mark.parametrize("name", ["pull", "lookup", "push"])
def test_a_call_releases_the_gil(name):
    table, rows, go, ran = tally(), ones(len(KEYS)), threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    other.start()
    interval = sys.getswitchinterval()
    # The other thread now runs only if this one lets it.
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(10_000):
            getattr(table, name)(KEYS, rows)
            if ran.is_set():
                break
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()


class Trainer:
    """A data set whose items come from training the worker's copy of a table."""

    def __init__(self, table):
        self.table = table

    def __len__(self):
        return 2

    def __getitem__(self, _):
        before = self.table.lookup(KEYS)
        self.table.push(KEYS, ones(len(KEYS), self.table.dim))
        self.table.pull([-1])
        return len(np.unique(before)), np.unique(self.table.lookup(KEYS) - before).tolist()


def forked(data):
    options = {"batch_size": None, "multiprocessing_context": "fork", "timeout": 120}
    return list(DataLoader(data, num_workers=1, **options))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_loader_forks_a_whole_table_while_another_thread_trains():
    table, grads = tally(16, threads=2), ones(len(KEYS), 16)
    table.pull(KEYS)
    with repeating(lambda: table.push(KEYS, grads)):
        for _ in range(5):
            assert forked(Trainer(table)) == [[1, [-1]]] * 2
    assert len(table) == len(KEYS)


class Stranger(Trainer):
    """Gives its copy's rows to other keys."""

    def __getitem__(self, _):
        self.table.erase([1])
        self.table.pull([2])
        return len(self.table)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_leaves_offloaded_state_alone(tmp_path):
    table, reference = (heter_ps.Table(2, heter_ps.Adam()) for _ in range(2))
    for each in (table, reference):
        each.push([1], ones(1))
    table.offload(tmp_path)
    assert forked(Stranger(table)) == [1, 1]
    for each in (table, reference):
        each.push([1], -ones(1))
    assert contents(table) == contents(reference)
