"""Whole models: `heter-ps train` beside plain PyTorch, for one epoch on the same file."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from peers import clicks
from peers.report import Figure
from peers.workers import LABELS, answer_of

BATCH, DIM, HOLDOUT, LEARNING_RATE = 256, 16, 0.2, 0.01
#: Runs of each contender, in turns. The median counts.
RUNS = 3
GENERATED_EXAMPLES = 200_000
MODELS = {"fm": "FM", "deepfm": "DeepFM"}


def clicks_of(options: Namespace) -> Path:
    """The file that the models train on."""
    data: Path = options.data or options.scratch / "clicks.tsv"
    if not options.data and not data.exists():
        clicks.write(data, GENERATED_EXAMPLES)
    return data


def models(options: Namespace) -> Iterator[Figure]:
    data = clicks_of(options)
    shared = {"--batch": BATCH, "--dim": DIM, "--holdout": HOLDOUT, "--lr": LEARNING_RATE}
    flags = [f"{flag}={value}" for flag, value in shared.items()]
    for threads in options.threads:
        commands = {
            "heter-ps": [
                *(options.cli, "train", data, *flags, f"--threads={threads}", "--json"),
                *("--optimizer=adagrad", "--epochs=1", "--model"),
            ],
            "pytorch": [sys.executable, "-m", "peers.contenders.pytorch_model", data],
        }
        for model, cell in MODELS.items():
            runs = {name: [] for name in commands if name in options.contenders}
            for name in list(runs) * RUNS:
                runs[name].append(answer_of([*commands[name], model], threads))
            for name, results in runs.items():
                for field, title, unit, label in [
                    ("examples_per_s", "Training", "examples/s", LABELS[name]),
                    ("bound_examples_per_s", "Training", "examples/s", "Matrix products alone"),
                    ("auc", "Test AUC", "", LABELS[name]),
                ]:
                    if field in results[0]:
                        value = median(result[field] for result in results)
                        yield Figure(title, unit, threads, cell, label, value)


def modules(options: Namespace) -> Iterator[Figure]:
    """26 features through `heter_ps.torch`, beside 26 of torch's own modules."""
    return twins(options, "modules", "26 modules", "pytorch")


def dlrm(options: Namespace) -> Iterator[Figure]:
    """TorchRec's DLRM over our collection, beside the same over its fused one."""
    return twins(options, "dlrm", "DLRM", "torchrec")


def twins(options: Namespace, program: str, title: str, peer: str) -> Iterator[Figure]:
    """The figures of a program in which both contenders take turns. The median run counts."""
    if {"heter-torch", peer} <= set(options.contenders):
        command, threads = (
            [sys.executable, "-m", f"peers.contenders.{program}"],
            max(options.threads),
        )
        runs = [answer_of(command, threads) for _ in range(RUNS)]
        for cell in runs[0]:
            seconds = sorted((run[cell] for run in runs), key=lambda both: both[0] / both[1])
            for name, own in zip(("heter-torch", peer), seconds[RUNS // 2], strict=True):
                yield Figure(title, "batches/s", threads, cell, LABELS[name], 1 / own)
