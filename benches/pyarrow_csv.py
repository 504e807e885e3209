"""Prints how many rows of a Criteo file pyarrow's CSV reader parses in a second, on one thread.

`python benches/pyarrow_csv.py FILE` is the counterpart of heter-data's `rate` example.
"""

from __future__ import annotations

import sys
import time

import pyarrow as pa
from pyarrow import csv

PASSES = 5


def count(path: str) -> int:
    """Streams with the types given, which is faster than inferring them or keeping the table."""
    types = {"label": pa.int8()}
    types |= {f"I{number}": pa.int64() for number in range(1, 14)}
    types |= {f"C{number}": pa.string() for number in range(1, 27)}
    batches = csv.open_csv(
        path,
        csv.ReadOptions(use_threads=False, column_names=list(types)),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=types, check_utf8=False),
    )
    return sum(batch.num_rows for batch in batches)


def main() -> None:
    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    rows, seconds = 0, float("inf")
    for _ in range(PASSES):
        start = time.perf_counter()
        rows = count(sys.argv[1])
        seconds = min(seconds, time.perf_counter() - start)
    print(f"{rows} examples, {rows / seconds:.0f} a second")


if __name__ == "__main__":
    main()
