"""Starts the contenders, each in its own process, and gives them turns."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

#: The name of each contender in the report.
LABELS = {
    "heter-ps": "heter-ps",
    "floor": "Floor",
    "fbgemm": "FBGEMM",
    "pytorch": "PyTorch",
    "tfra": "TFRA",
    "torchrec": "TorchRec",
    "heter-numpy": "heter_ps.Table",
    "heter-torch": "heter_ps.torch",
}
#: Batches that a contender runs before the next takes its turn.
TURN = 12


def environment(threads: int) -> dict[str, str]:
    """The settings that the peers do best under, unless the caller chose others."""
    best = {
        "THP_MEM_ALLOC_ENABLE": "1",
        # An idle OpenMP thread must not spin on the next contender's core.
        "KMP_BLOCKTIME": "1",
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    return {**best, **os.environ, **counts}


class Worker:
    """One contender's process. `contenders/__init__.py` describes the requests."""

    def __init__(self, name: str, threads: int, options: Namespace) -> None:
        self.name = name
        if name in ("heter-ps", "floor"):
            command = [options.native, name, str(threads)]
        else:
            python = options.tfra_python if name == "tfra" else sys.executable
            command = [python, "-m", f"peers.contenders.{name.replace('-', '_')}"]
        self.log = options.out / f"{name}.log"
        with self.log.open("w") as log:
            self.process: Any = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment(threads),
                text=True,
            )

    def ask(self, **request: Any) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"{self.name} ended during {request}:\n{self.log.read_text()}")
        return json.loads(answer)

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def thread_seconds(self) -> dict[str, float]:
        """The processor time that each of its threads has had."""
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return {task.name: int((task / "schedstat").read_text().split()[0]) / 1e9 for task in tasks}

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def started(names: Iterable[str], threads: int, options: Namespace) -> Iterator[dict[str, Worker]]:
    """The workers of those of `names` that the options ask for, by their label."""
    with ExitStack() as stack:
        workers = {}
        for name in names:
            if name in options.contenders:
                workers[LABELS[name]] = Worker(name, threads, options)
                stack.callback(workers[LABELS[name]].close)
        yield workers


def take_turns(workers: Mapping[str, Worker], operation: str, count: int) -> dict[str, list[float]]:
    """The seconds that each worker takes for each of `count` batches.

    Short turns spread a machine's drift evenly over the workers.
    """
    seconds: dict[str, list[float]] = {label: [] for label in workers}
    for first in range(0, count, TURN):
        batches = list(range(first, min(first + TURN, count)))
        for label, worker in workers.items():
            time.sleep(0.02)  # The last worker's threads go to sleep.
            seconds[label] += worker.ask(call="time", operation=operation, batches=batches)
    return seconds


def answer_of(command: Iterable[object], threads: int, **variables: str) -> Any:
    """What a program prints, as JSON."""
    words, env = list(map(str, command)), {**environment(threads), **variables}
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"`{' '.join(words)}` failed:\n{done.stderr}")
    return json.loads(done.stdout)
