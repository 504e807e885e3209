"""A rank with a GPU of its own: `gpu_job.py FOLDER WAY RANK`. `test_gpu_modules.py` judges it."""

import os
import socket
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import heter_ps.torch as H
from heter_ps.torch import _ranks
from heter_ps.torch._module import tables_of
from on_gpu import HAS_CUDA, Model, batches, device, moved, train


def main(folder, way, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    if HAS_CUDA:
        torch.cuda.set_device(rank)
    backend = "nccl" if HAS_CUDA else "gloo"
    dist.init_process_group(backend, (folder / "meeting").as_uri(), rank=rank, world_size=2)
    assert _ranks._has_nccl() == HAS_CUDA
    _ranks._has_nccl = lambda: way == "nccl"
    model, data = moved(Model(), rank), batches(3)[:, rank::2].to(device(rank))
    assert {table._store.native.uses_nccl() for table in tables_of(model)} == {way == "nccl"}
    wrapped, optimizer = DistributedDataParallel(model), model.optimizer()
    train(wrapped, optimizer, data[:2], lambda: H.clip_grad_norm_(model, 0.3))
    with H.join(wrapped, optimizer):
        train(wrapped, optimizer, [] if rank else data[2:])
    torch.save(model.weights(), folder / f"found{rank}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
