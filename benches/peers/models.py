"""Whole models: `heter-ps train` beside plain PyTorch, for one epoch on the same file."""

from __future__ import annotations

import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from statistics import median

from peers import clicks
from peers.report import Figure
from peers.workers import LABELS, environment

BATCH, DIM, HOLDOUT, LEARNING_RATE = 256, 16, 0.2, 0.01
#: Runs of each contender, in turns. The median counts.
RUNS = 3
GENERATED_EXAMPLES = 200_000
MODELS = {"fm": "FM", "deepfm": "DeepFM"}


def models(options: Namespace) -> Iterator[Figure]:
    data = options.data or options.scratch / "clicks.tsv"
    if not options.data:
        clicks.write(data, GENERATED_EXAMPLES)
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
                runs[name].append(json.loads(output([*commands[name], model], threads)))
            for name, results in runs.items():
                for field, title, unit, label in [
                    ("examples_per_s", "Training", "examples/s", LABELS[name]),
                    ("bound_examples_per_s", "Training", "examples/s", "Matrix products alone"),
                    ("auc", "Test AUC", "", LABELS[name]),
                ]:
                    if field in results[0]:
                        value = median(result[field] for result in results)
                        yield Figure(title, unit, threads, cell, label, value)


def output(command: list[object], threads: int) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, env=environment(threads), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"`{' '.join(words)}` failed:\n{done.stderr}")
    return done.stdout
