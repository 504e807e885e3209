"""`torch.distributed` as the transport between the ranks that share a table."""

from __future__ import annotations

import functools
import itertools
import pickle
import queue
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from heter_ps import _native
from heter_ps._store import Store

Bytes = NDArray[np.uint8]

#: How long a rank that has failed waits to hear whom the rank that it waited for has waited for.
_BLAME_SECONDS = 1.0


def in_a_job() -> bool:
    """Whether this process is one of several ranks."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def _has_nccl() -> bool:
    return "cuda:nccl" in dist.get_backend_config()


def of_this_job(timeout: timedelta) -> TorchRanks | None:
    """The ranks for one more store, if there are several. All call it together."""
    return TorchRanks(_connect(dist.group.WORLD, timeout), timeout) if in_a_job() else None


_JOBS: dict[object, Job] = {}


def _connect(world: object, timeout: timedelta) -> Job:
    if world not in _JOBS:
        _JOBS[world] = Job(timeout)
    return _JOBS[world]


class TorchRanks:
    """The ranks of one store. Its messages carry its number, so no other store takes them."""

    def __init__(self, job: Job, timeout: timedelta) -> None:
        self.job, self.timeout, self.number = job, timeout, next(job.numbers)
        self.rank, self.size = job.rank, job.size
        exchange = functools.partial(job.exchange, f"module {self.number}")
        self._group = _native.Group(self.rank, self.size, exchange, timeout)

    def group_for(self, gpu: int | None) -> _native.Group:
        """Under an NCCL process group, the stores on a GPU share one NCCL of their own."""
        if gpu is None or not _has_nccl():
            return self._group
        if gpu not in self.job.connected:
            try:
                self.job.connected[gpu] = self._group.connect(gpu)
            except RuntimeError as error:
                self.job.connected[gpu] = None
                message = f"rows cross between ranks in host memory: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        connected = self.job.connected[gpu]
        return self._group if connected is None else self._group.share(connected)

    def attach(self, store: Store) -> None:
        self.job.stores[self.number] = store

    def announce(self, call: Callable[..., object], *args: object) -> None:
        """Has the ranks that are out of data take part in what follows, by `call(job, *args)`."""
        if self.job.is_joining:
            self.job.agree_on((call, args), self.timeout)

    def gather(self, operation: str, value: object) -> list[Any]:
        """The `value` of each rank that still has data."""
        return self.deal(operation, lambda ranks: [value] * ranks)

    def deal(self, operation: str, values: Callable[[int], Sequence[object]]) -> list[Any]:
        """Gives each rank that still has data one of `values(their number)`, and takes theirs."""
        self.announce(_deal_nothing, operation, self.timeout)
        working = self.job.working if self.job.is_joining else range(self.size)
        dealt = dict(zip(working, values(len(working)), strict=True))
        sent = [dealt.get(rank) for rank in range(self.size)]
        received = self.job.all_to_all(operation, sent, self.timeout)
        return [received[rank] for rank in working]

    def __reduce__(self) -> tuple[Any, ...]:
        return of_this_job, (self.timeout,)


def ranks_of(store: Store) -> TorchRanks | None:
    ranks = store.placement.ranks
    return ranks if ranks is not None and isinstance(ranks, TorchRanks) else None


def _deal_nothing(job: Job, operation: str, timeout: timedelta) -> None:
    job.all_to_all(operation, [None] * job.size, timeout)


class Job:
    """All ranks, over a gloo group of their own: the default one may carry only GPU memory.

    Gloo's waits cannot be interrupted, so a thread does them, and the caller waits for that.
    """

    def __init__(self, timeout: timedelta) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.numbers = itertools.count()
        self.stores: WeakValueDictionary[int, Store] = WeakValueDictionary()
        #: By GPU, the group that has started NCCL, unless that has failed.
        self.connected: dict[int, _native.Group | None] = {}
        #: Whether ranks may run out of data, and those that had not at the last call.
        self.is_joining = False
        self.working: Sequence[int] = ()
        self._group: Any = dist.new_group(backend="gloo", timeout=timeout)
        self._notes = torch._C._distributed_c10d.PrefixStore(
            "heter_ps", dist.distributed_c10d._get_default_store()
        )
        #: Why there can be no more exchanges.
        self._failure: str | None = None
        self._turn = threading.Lock()
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[list[Bytes] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name="heter-ps ranks", daemon=True).start()

    def agree_on(self, call: object, timeout: timedelta) -> Any:
        """The call that the ranks with data make next. A rank without any passes None."""
        calls = self.all_to_all("join", [call] * self.size, timeout)
        self.working = [rank for rank, theirs in enumerate(calls) if theirs is not None]
        return calls[self.working[0]] if self.working else None

    def all_to_all(self, operation: str, values: list[Any], timeout: timedelta) -> list[Any]:
        """Sends each rank its value, and gives the value from each."""
        peers = [rank for rank in range(self.size) if rank != self.rank]
        sent = [(at, np.frombuffer(bytearray(pickle.dumps(values[at])), np.uint8)) for at in peers]
        try:
            received = [pickle.loads(one.data) for one in self.exchange(operation, sent, timeout)]
        except RuntimeError as error:
            raise RuntimeError(f"{operation}: {error}") from None
        return [*received[: self.rank], values[self.rank], *received[self.rank :]]

    def exchange(
        self, caller: str, outgoing: Sequence[tuple[int, Bytes]], timeout: timedelta
    ) -> list[Bytes]:
        """Sends each peer its bytes, and gives those from each. All have the same `caller`."""
        with self._turn:
            if self._failure is None:
                try:
                    self._tasks.put((zlib.crc32(caller.encode()), outgoing, timeout))
                    patience = timeout.total_seconds() + 3 * _BLAME_SECONDS
                    if (incoming := self._results.get(timeout=patience)) is not None:
                        return incoming
                except queue.Empty:
                    pass
                except BaseException:
                    self._failure = "an earlier exchange between the ranks was interrupted"
                    raise
            raise RuntimeError(self._failure)

    def _work(self) -> None:
        while self._failure is None:
            self._results.put(self._exchange(*self._tasks.get()))

    def _exchange(
        self, tag: int, outgoing: Sequence[tuple[int, Bytes]], timeout: timedelta
    ) -> list[Bytes] | None:
        """A length and the tag go ahead of the bytes."""
        deadline = time.monotonic() + timeout.total_seconds()

        def finish(work: Any) -> None:
            # Gloo counts in whole milliseconds, and takes zero for its default.
            work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0) + 0.002))

        def receive(peer: int, count: int, dtype: type) -> NDArray[Any]:
            array: NDArray[Any] = np.empty(count, dtype)
            finish(self._group.recv([torch.from_numpy(array)], peer, 0))
            return array

        sending, incoming, strangers = [], [], []
        try:
            for peer, message in outgoing:
                for part in (np.array([len(message), tag], np.int64), message):
                    sending.append((peer, self._group.send([torch.from_numpy(part)], peer, 0)))
            for peer, _ in outgoing:
                length, theirs = receive(peer, 2, np.int64)
                incoming.append(receive(peer, length, np.uint8))
                strangers += [peer] if theirs != tag else []
            for peer, work in sending:  # noqa: B007
                finish(work)
        except RuntimeError as error:
            is_late = time.monotonic() >= deadline
            self._blame(peer, f"did not join within {timeout}" if is_late else f"is lost: {error}")
            return None
        if strangers:
            self._failure = (
                f"rank {strangers[0]} is at another module or call: all ranks must build the same "
                "modules, and use them in the same order"
            )
            return None
        return incoming

    def _blame(self, peer: int, fault: str) -> None:
        """Names the first rank that failed. `peer` may only be waiting for that one."""
        self._failure, passed = f"rank {peer} {fault}", {self.rank}
        try:
            self._notes.set(str(self.rank), f"{peer} {fault}")
            end = time.monotonic() + _BLAME_SECONDS
            while time.monotonic() < end:
                if not self._notes.check([str(peer)]):
                    time.sleep(0.02)
                    continue
                passed.add(peer)
                theirs = self._notes.get(str(peer)).decode()
                if (peer := int(theirs.partition(" ")[0])) in passed:
                    return
                self._failure = f"rank {theirs}"
        except RuntimeError:
            # The store has gone with the rank that held it.
            return
