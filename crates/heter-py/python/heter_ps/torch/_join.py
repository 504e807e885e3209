"""`join`: ranks that run out of data go on serving their rows."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread

import torch
from torch.nn.parallel import DistributedDataParallel

from heter_ps import _native
from heter_ps.torch._module import tables_of
from heter_ps.torch._ranks import TorchRanks, ranks_of


@contextmanager
def join(model: DistributedDataParallel, optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """As `model.join()`, for a loop whose ranks have different numbers of batches.

    A rank that leaves the loop answers for its rows, and applies the others' steps to them, until
    all have left. As with DDP, gradients are still divided by the number of all ranks.

    Args:
        model: The wrapped model.
        optimizer: Its `SparseOptimizer`.
    """
    if not isinstance(model, DistributedDataParallel):
        raise TypeError(f"join takes a DistributedDataParallel, not a {type(model).__name__}")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"join takes the model's optimizer, not a {type(optimizer).__name__}")
    ranks = next(filter(None, (ranks_of(table._store) for table in tables_of(model))), None)
    outside, served = model._join_config, Future[None]()
    try:
        with model.join():
            if ranks:
                ranks.job.is_joining = True
            yield
            # DDP's own stand-ins block this thread, in an order that the tables' calls cut across.
            Thread(target=_serve, args=(ranks, served), daemon=True).start()
        served.result()
    finally:
        model._join_config = outside
        if ranks:
            ranks.job.is_joining = False


def _serve(ranks: TorchRanks | None, served: Future[None]) -> None:
    def follow() -> None:
        while ranks and (announced := ranks.job.agree_on(None, ranks.timeout)):
            call, args = announced
            try:
                call(ranks.job, *args)
            except (ValueError, RuntimeError):
                # The ranks that made the call have the error too, and decide whether to go on.
                continue

    try:
        # DDP's stand-ins wait on the GPU for ranks that wait for this one, and a free may wait too.
        _native.deferring_frees(follow)
    except BaseException as error:
        served.set_exception(error)
    else:
        served.set_result(None)
