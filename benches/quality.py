"""`heter-ps train` without flags beside Vowpal Wabbit's defaults, on generated click logs.

Usage: python benches/quality.py HETER_PS [--most-rows N]. It needs numpy and vowpalwabbit.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ids = NDArray[np.int64]

MODELS = ["lr", "fm", "deepfm"]
TEST_ROWS = 60_000


class Log(NamedTuple):
    fields: int
    rate: float
    rows: int
    #: The standard deviation of the true log odds.
    signal: float


def logs(most_rows: int) -> list[Log]:
    grid = itertools.product([2, 10, 40], [0.003, 0.05, 0.5], [5_000, 100_000], [1.0, 2.5])
    large = [Log(2, 0.5, 10**6, 2.5), Log(10, 0.05, 10**6, 1.0), Log(40, 0.003, 10**6, 1.0)]
    return [log for log in [*itertools.starmap(Log, grid), *large] if log.rows <= most_rows]


def generate(log: Log) -> tuple[Ids, Ids]:
    """Labels, and Zipf ids. Every third field groups the one before, and some interact."""
    random = np.random.default_rng([log.fields, log.rows, int(log.rate * 1000), int(log.signal)])
    rows = log.rows + TEST_ROWS
    ids, odds = np.zeros((log.fields, rows), np.int64), np.zeros(rows)
    for field in range(log.fields):
        size = int(10 ** random.uniform(0.5, 5 if field else 3))
        if field % 3 == 2:
            size = int(size**0.5) + 1
            ids[field] = random.integers(size, size=10**5)[ids[field - 1]]
        else:
            weights = np.arange(1, size + 1) ** -random.uniform(0.7, 1.3)
            ids[field] = random.choice(size, rows, p=weights / weights.sum())
        odds += random.normal(0, random.lognormal(0, 0.7), size)[ids[field]]
        if field % 4 == 1:
            left, right = random.normal(0, 0.6, (2, 10**5, 2))
            odds += (left[ids[field]] * right[ids[field - 1]]).sum(axis=1)
    odds *= log.signal / odds.std()
    low, high = -40.0, 40.0
    for _ in range(25):
        bias = (low + high) / 2
        chances = 1 / (1 + np.exp(-odds - bias))
        low, high = (bias, high) if chances.mean() < log.rate else (low, bias)
    return (random.random(rows) < chances).astype(np.int64), ids.T


def write(folder: Path, log: Log) -> Ids:
    """Writes the training and the test rows in both formats, and returns the test's labels."""
    labels, ids = generate(log)
    names = [f"f{field}" for field in range(log.fields)]
    header, features = ",".join(["label", *names]), " ".join(f"{name}=%d" for name in names)
    for name, rows in [("train", slice(log.rows)), ("test", slice(log.rows, None))]:
        table = np.column_stack([labels[rows], ids[rows]])
        np.savetxt(folder / f"{name}.csv", table, "%d", ",", header=header, comments="")
        table[:, 0] = 2 * table[:, 0] - 1
        np.savetxt(folder / f"{name}.vw", table, f"%d | {features}")
    return labels[log.rows :]


def quality(odds: Floats, labels: Ids) -> tuple[float, float]:
    """AUC and log loss."""
    clicks, others = odds[labels == 1], np.sort(odds[labels == 0])
    wins = np.searchsorted(others, clicks, "left") + np.searchsorted(others, clicks, "right")
    loss = np.logaddexp(0, odds) - odds * labels
    return float(wins.mean() / 2 / len(others)), float(loss.mean())


def wabbit(folder: Path, labels: Ids) -> tuple[float, float]:
    import vowpalwabbit

    model, scores = folder / "model.vw", folder / "scores"
    for flags in [
        ["-d", folder / "train.vw", "-f", model, "-b", 24],
        ["-d", folder / "test.vw", "-i", model, "-t", "-p", scores],
    ]:
        words = [*map(str, flags), "--loss_function", "logistic", "--quiet"]
        vowpalwabbit.Workspace(arg_list=words).finish()
    return quality(np.loadtxt(scores), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of heter-ps")
    parser.add_argument("--most-rows", type=int, default=10**6)
    options = parser.parse_args()
    print("fields  clicks       rows  signal  Vowpal Wabbit", *(f"{name:>20}" for name in MODELS))
    for log in logs(options.most_rows):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            auc, loss = wabbit(folder, write(folder, log))
            line = f"{log.fields:6} {log.rate:7.1%} {log.rows:10,} {log.signal:7}"
            line += f"   {auc:.3f} {loss:.4f}"
            for model in MODELS:
                train = ["train", folder / "train.csv", "--test", folder / "test.csv", "--json"]
                words = [options.command, *train, "--model", model]
                own = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
                ratios = [own["logloss"] / other for other in [loss, own["baseline_logloss"]]]
                line += f"   {own['auc'] - auc:+.3f} {ratios[0]:.3f} {ratios[1]:.3f}"
            print(line, flush=True)
    print("For each model: its AUC minus the peer's; its loss over the peer's, and a constant's.")


if __name__ == "__main__":
    main()
