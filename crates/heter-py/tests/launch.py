"""Runs a script on two ranks under `torchrun`, on loopback."""

import os
import pickle
import socket
import subprocess
import sys


def on_loopback():
    return dict(os.environ, GLOO_SOCKET_IFNAME=socket.if_indextoname(1))


def launch(script, folder):
    """What each rank found."""
    # The ranks meet through files, since torch's TCP store would listen on every interface.
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    environment = dict(on_loopback(), TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    subprocess.run([*torchrun, script.__file__, folder], check=True, env=environment, timeout=900)
    return [pickle.loads((folder / f"found{rank}").read_bytes()) for rank in range(2)]
