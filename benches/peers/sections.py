"""The comparisons of tables alone, without a model."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import product
from statistics import median

from peers import workload
from peers.report import PREFETCHED, RATE, Figure
from peers.workers import LABELS, Worker, started, take_turns


def step(options: Namespace) -> Iterator[Figure]:
    """A step and a read-only lookup, one vector a key."""
    names = (name for name in LABELS if name != "torchrec")
    return cells(options, list(names), 1, {"step": "Step", "lookup": "Lookup"})


def bags(options: Namespace) -> Iterator[Figure]:
    """The same on sums of bags, with the rows and keys dealt over 26 tables."""
    names = ("heter-ps", "fbgemm", "pytorch", "heter-torch")
    titles = {"step": "Pooled step, 26 tables", "lookup": "Pooled lookup, 26 tables"}
    return cells(options, names, workload.FEATURES, titles)


def cells(
    options: Namespace, names: Iterable[str], tables: int, titles: Mapping[str, str]
) -> Iterator[Figure]:
    rows = options.rows // tables
    for threads in options.threads:
        with started(names, threads, options) as workers:
            for dim in options.dims:
                ask_all(workers, call="build", rows=rows, dim=dim, tables=tables)
                for dist in options.dists:
                    ask_all(workers, **workload.write(options.scratch, dist, rows, options.batches))
                    warm_up(workers)
                    for operation, title in titles.items():
                        for label, rate in rates(workers, operation, options).items():
                            yield Figure(title, RATE, threads, f"d{dim} {dist}", label, rate)


def prefetch(options: Namespace) -> Iterator[Figure]:
    """The time of a step that the caller waits for, if it prefetches while a model computes."""
    threads = max(options.threads)
    with started(["heter-ps"], threads, options) as workers:
        for (label, worker), dim in product(workers.items(), options.dims):
            worker.ask(call="build", rows=options.rows, dim=dim, tables=1)
            for dist in options.dists:
                worker.ask(**workload.write(options.scratch, dist, options.rows, options.batches))
                both = {"step": label, "prefetched": PREFETCHED}
                turns = [[rates(workers, own, options)[label] for own in both] for _ in range(3)]
                for name, own in zip(both.values(), zip(*turns, strict=True), strict=True):
                    yield Figure("Step ahead", RATE, threads, f"d{dim} {dist}", name, median(own))


def insert(options: Namespace) -> Iterator[Figure]:
    """Pulls of keys that are all new, from an empty table that is told no capacity."""
    count = max(options.rows // workload.BATCH, 1)
    for threads in options.threads:
        with started(("heter-ps", "tfra"), threads, options) as workers:
            for dim in options.dims:
                ask_all(workers, call="build", rows=0, dim=dim, tables=1)
                ask_all(workers, **workload.write(options.scratch, "new", 0, count))
                for label, seconds in take_turns(workers, "insert", count).items():
                    rate = count * workload.BATCH / sum(seconds) / 1e6
                    where = (threads, f"d{dim}", label)
                    yield Figure("Inserting new keys", RATE, *where, rate)
                    yield Figure("Longest batch of new keys", "ms", *where, max(seconds) * 1e3)


def memory(options: Namespace) -> Iterator[Figure]:
    """Resident memory over the rows: the index, weights, optimizer state and batch buffers."""
    threads = max(options.threads)
    for dim in options.dims:
        # Fresh processes, so that no allocator has memory left from the last table.
        with started(("heter-ps", "fbgemm", "pytorch", "tfra"), threads, options) as workers:
            for label, worker in workers.items():
                worker.ask(call="build", rows=1, dim=dim, tables=1)
                before = worker.resident_bytes()
                worker.ask(call="build", rows=options.rows, dim=dim, tables=1)
                size = (worker.resident_bytes() - before) / options.rows
                yield Figure("Memory", "bytes a row", threads, f"d{dim}", label, size)


def scale(options: Namespace) -> Iterator[Figure]:
    """heter-ps and the floor, each beside itself at ten times the rows, at the smallest dim."""
    threads, dim = max(options.threads), min(options.dims)
    with ExitStack() as stack:
        workers, sizes = {}, {}
        for rows in (options.rows, 10 * options.rows):
            pair = stack.enter_context(started(("heter-ps", "floor"), threads, options))
            for name, worker in pair.items():
                label = f"{name}, {rows:,} rows"
                workers[label], sizes[label] = worker, rows
                if worker.name == "floor":
                    worker.ask(call="build", rows=rows, dim=dim, tables=1)
                else:
                    longest = max(grow(worker, rows, dim, options)) * 1e3
                    yield Figure("Longest step of growth", "ms", threads, f"d{dim}", label, longest)
        for dist in options.dists:
            for label, worker in workers.items():
                worker.ask(**workload.write(options.scratch, dist, sizes[label], options.batches))
            warm_up(workers)
            for label, rate in rates(workers, "step", options).items():
                yield Figure("Step by table size", RATE, threads, f"d{dim} {dist}", label, rate)


def grow(worker: Worker, rows: int, dim: int, options: Namespace) -> list[float]:
    """The seconds of each step that fills an empty table, so that a stall shows."""
    count = -(-rows // workload.BATCH)
    worker.ask(call="build", rows=0, dim=dim, tables=1)
    worker.ask(**workload.write(options.scratch, "new", 0, count))
    return list(worker.ask(call="time", operation="step", batches=list(range(count))))


def ask_all(workers: Mapping[str, Worker], **request: object) -> None:
    for worker in workers.values():
        worker.ask(**request)


def warm_up(workers: Mapping[str, Worker]) -> None:
    """Runs a few steps, and checks that they train: a contender that does nothing is fast."""
    for label, worker in workers.items():
        before = worker.ask(call="checksum")
        worker.ask(call="time", operation="step", batches=[0, 0])
        if not 0 < abs(worker.ask(call="checksum") - before) < float("inf"):
            raise SystemExit(f"a step of {label} does not train its rows")


def rates(workers: Mapping[str, Worker], operation: str, options: Namespace) -> dict[str, float]:
    """Million keys a second, in the median batch."""
    seconds = take_turns(workers, operation, options.batches)
    return {label: workload.BATCH / median(times) / 1e6 for label, times in seconds.items()}
