"""The contenders that are driven from Python, each in a process of its own.

A contender reads one JSON request a line and answers with one JSON value a line:

| `call` | Other fields | Answer |
|---|---|---|
| `build` | `rows` in each table, `dim`, `tables` | null |
| `load` | the files `rows` and `offsets` | null |
| `time` | `operation`, `batches` | the seconds that each batch took |
| `checksum` | | the sum of the first batch's lookup |

With one table a batch gives one vector a key; with more, one sum a bag. The contenders written
in Rust, in `../native`, speak the same protocol. There `build` also takes `limited`, and `load` a
`batch` size in place of the offsets.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from peers import workload


class Contender(Protocol):
    """Tables that are filled and ready. Those that take raw ids also have `insert`."""

    def prepare(self, rows: np.ndarray, offsets: np.ndarray) -> Any:
        """Turns a batch into the form that the contender likes best. This is not timed."""

    def lookup(self, batch: Any) -> Any:
        """Reads the vectors of a batch."""

    def step(self, batch: Any) -> None:
        """Reads the vectors of a batch, and updates its rows with given gradients."""


def serve(build: Callable[[int, int, int], Contender]) -> None:
    """Answers requests until the input ends. `build` takes rows, dim and tables."""
    # Libraries print to standard output, where the answers go.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    contender: Any = None
    batches: list[Any] = []
    for request in map(json.loads, sys.stdin):
        answer: Any = None
        if request["call"] == "build":
            contender = None  # The old tables go before the new ones come.
            contender = build(request["rows"], request["dim"], request["tables"])
        elif request["call"] == "load":
            batches = list(map(contender.prepare, *workload.read(request)))
        elif request["call"] == "time":
            operation = getattr(contender, request["operation"])
            answer = [seconds(operation, batches[at]) for at in request["batches"]]
        else:
            answer = float(np.asarray(contender.lookup(batches[0])).sum(dtype=np.float64))
        print(json.dumps(answer), file=answers, flush=True)


def seconds(operation: Callable[[Any], object], batch: Any) -> float:
    start = time.perf_counter()
    operation(batch)
    return time.perf_counter() - start


def threads() -> int:
    """The threads that this process may use."""
    return int(os.environ["OMP_NUM_THREADS"])
