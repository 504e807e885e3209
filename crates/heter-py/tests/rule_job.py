"""What each of two ranks runs for `test_rules.py`: `rule_job.py FOLDER`."""

import os
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import heter_ps.torch as H
from job import error_of
from tables import contents


def built(rule):
    module = H.Embedding(4, rule, seed=3)
    return module, H.SparseOptimizer(module)


def train(module, optimizer, steps, rank=0, ranks=1):
    for step in steps:
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        keys = torch.randint(20, (8,), generator=torch.Generator().manual_seed(step))
        (module(keys[rank::ranks]) - 1).square().mean().backward()
        optimizer.step()
        module.table.offload()
    return contents(module.table)


def main(folder):
    import rules

    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    module, optimizer = built(rules.Scaled())
    found = {"rows": train(module, optimizer, range(10), rank, 2)}
    H.save(folder / "run", module, optimizer)

    class Scaled(rules.Scaled):
        def update(self, row):
            super().update(row)
            row.w *= 1 - rank / 2

    found["other code"] = error_of(lambda: built(Scaled()))
    (folder / f"found{rank}").write_bytes(pickle.dumps(found))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
