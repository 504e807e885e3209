"""heter-ps beside itself: under a limit, on many threads, and on two ranks."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from statistics import median

import numpy as np

from peers import models, workload
from peers.report import TWO_RANKS, TWO_THREADS, Figure
from peers.workers import TURN, Worker, answer_of, started

LIMIT_ROWS, RECENT_ROWS = 10_000_000, 1_000_000
#: The keys in a batch under that limit, and the steps to take.
LIMITED_STEPS = {256 * workload.FEATURES: 4000, workload.BATCH: 400}
FEW_THREADS, MANY_THREADS = 2, 16
#: Launches of each side, in turns. The median counts.
LAUNCHES = 7


def stalls(options: Namespace) -> Iterator[Figure]:
    """Steps on a full table under an LRU limit. A tenth of their keys are new, the rest recent."""
    threads, random, end = max(options.threads), np.random.default_rng(0), LIMIT_ROWS
    with started(["heter-ps"], threads, options) as workers:
        for label, worker in workers.items():
            worker.ask(call="build", rows=end, dim=min(options.dims), tables=1, limited=True)
            for batch, steps in LIMITED_STEPS.items():
                new, file = batch // 10, options.scratch / "stalls.rows"
                ends = end + new * np.arange(steps)[:, None]
                recent = ends - 1 - random.integers(RECENT_ROWS, size=(steps, batch - new))
                np.hstack([recent, ends + np.arange(new)]).astype("<u4").tofile(file)
                end += new * steps
                worker.ask(call="load", rows=str(file), batch=batch)
                seconds = worker.ask(call="time", operation="step", batches=list(range(steps)))
                for name, share in {"median": 50, "99th percentile": 99, "longest": 100}.items():
                    where = threads, f"{batch:,} keys", f"{label}, {name}"
                    yield Figure(
                        "Step at a limit", "ms", *where, np.percentile(seconds, share) * 1e3
                    )


def threads(options: Namespace) -> Iterator[Figure]:
    """The processor time of a step, summed over its threads, which need not have a core each."""
    with ExitStack() as stack:
        workers = {
            count: worker
            for count in (FEW_THREADS, MANY_THREADS)
            for worker in stack.enter_context(started(["heter-ps"], count, options)).values()
        }
        for dim, dist in product(options.dims, options.dists):
            for worker in workers.values():
                worker.ask(call="build", rows=options.rows, dim=dim, tables=1)
                worker.ask(**workload.write(options.scratch, dist, options.rows, options.batches))
            turns = [
                [spent(worker, first, options.batches) for worker in workers.values()]
                for first in range(0, 3 * options.batches, TURN)
            ]
            for count, own in zip(workers, zip(*turns, strict=True), strict=True):
                each, where = np.stack(own), (MANY_THREADS, f"d{dim} {dist}", f"{count} threads")
                yield Figure("Processor time of a step", "ms", *where, median(each.sum(1)) * 1e3)
                least = each.sum(0).min() / each.sum() * count
                yield Figure("The idlest thread's time over an even share", "", *where, least)


def spent(worker: Worker, first: int, batches: int) -> np.ndarray:
    """The seconds that each thread spends on a step, in one turn."""
    before = worker.thread_seconds()
    worker.ask(
        call="time", operation="step", batches=[(first + at) % batches for at in range(TURN)]
    )
    time.sleep(0.02)  # What helpers spend on their way to sleep counts too.
    after = worker.thread_seconds()
    return np.array([after[name] - before.get(name, 0) for name in sorted(after)]) / TURN


def ranks(options: Namespace) -> Iterator[Figure]:
    """Two MPI ranks of one thread, beside one process of two."""
    if "heter-ps" not in options.contenders:
        return
    mpi, data = options.mpi, models.clicks_of(options)
    small = options.scratch / "small.tsv"
    small.write_bytes(b"".join(data.read_bytes().splitlines(keepends=True)[:32_000]))
    bench = ["bench", f"--rows={options.rows}"]
    train = ["train", "--model=fm", f"--batch={models.BATCH}", f"--dim={models.DIM}"]
    cells = {
        **{f"bench, {dist}": [*bench, f"--dist={dist}"] for dist in options.dists},
        "FM": [*train, data],
        "FM, 4 epochs of 32,000": [*train, small, "--epochs=4"],
    }
    for cell, words in cells.items():
        alone = [mpi["program"], *words, "--json"]
        commands = {
            TWO_THREADS: [*alone, "--threads=2"],
            TWO_RANKS: [*mpi["launcher"], "-n", 2, *alone, "--threads=1"],
        }
        field = "step_keys_per_s" if words[0] == "bench" else "examples_per_s"
        turns = [
            [answer_of(command, 1, **mpi["environment"])[field] for command in commands.values()]
            for _ in range(LAUNCHES)
        ]
        for label, rates in zip(commands, zip(*turns, strict=True), strict=True):
            yield Figure("Ranks", "keys or examples/s", 2, cell, label, median(rates))
