"""`torch.distributed` as the transport between the ranks that share a table."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from heter_ps import _native

Bytes = NDArray[np.uint8]


def in_a_job() -> bool:
    """Whether this process is one of several ranks."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def of_this_job(timeout: timedelta) -> TorchRanks | None:
    """The ranks of the default process group, if there are several. All call it together."""
    return _connect(dist.group.WORLD, timeout) if in_a_job() else None


@functools.cache
def _connect(_world: object, timeout: timedelta) -> TorchRanks:
    return TorchRanks(timeout)


class TorchRanks:
    """All ranks, over a gloo group of their own: the default one may carry only GPU memory."""

    def __init__(self, timeout: timedelta) -> None:
        self.rank, self.size, self._timeout = dist.get_rank(), dist.get_world_size(), timeout
        group: Any = dist.new_group(backend="gloo", timeout=timeout)
        exchange = functools.partial(_exchange, group)
        self.group = _native.Group(self.rank, self.size, exchange, timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return of_this_job, (self._timeout,)


def _exchange(
    group: dist.ProcessGroup, outgoing: Sequence[tuple[int, Bytes]], timeout: timedelta
) -> list[Bytes]:
    """Sends each peer its bytes, and gives the bytes from each. A length goes ahead of them."""
    deadline = time.monotonic() + timeout.total_seconds()

    @contextmanager
    def blaming(peer: int) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if time.monotonic() < deadline:
                raise RuntimeError(f"lost rank {peer}: {error}") from None
            raise RuntimeError(f"rank {peer} did not join within {timeout}") from None

    def finish(work: Any) -> None:
        # Gloo counts in whole milliseconds, and takes zero for its default.
        work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0) + 0.002))

    def receive(peer: int, count: int, dtype: type) -> NDArray[Any]:
        array: NDArray[Any] = np.empty(count, dtype)
        finish(dist.irecv(torch.from_numpy(array), peer, group))
        return array

    sending, incoming = [], []
    for peer, message in outgoing:
        with blaming(peer):
            for part in (np.array([len(message)], np.int64), message):
                sending.append((peer, dist.isend(torch.from_numpy(part), peer, group)))
    for peer, _ in outgoing:
        with blaming(peer):
            incoming.append(receive(peer, receive(peer, 1, np.int64)[0], np.uint8))
    for peer, work in sending:
        with blaming(peer):
            finish(work)
    return incoming
