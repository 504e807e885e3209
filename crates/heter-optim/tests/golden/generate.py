"""Writes the golden values in this folder from the libraries whose rules heter-ps follows.

After `cargo xtask peers` has installed them, from the root of the workspace:

    target/python/torch/bin/python crates/heter-optim/tests/golden/generate.py pytorch fbgemm
    target/python/tfra/bin/python crates/heter-optim/tests/golden/generate.py tensorflow

Each case trains one row. Hyperparameters that a case does not name have the origin's default.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

Settings = dict[str, float]
#: Takes the settings, the first weights and the gradients; yields the weights after each step.
Trainer = Callable[[Settings, np.ndarray, np.ndarray], Iterator[np.ndarray]]

STEPS = 6
DIMS = (4, 12)
ADAM: list[Settings] = [
    {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0},
    {"lr": 0.1, "beta1": 0.7, "beta2": 0.9, "eps": 0.01, "weight_decay": 0.0},
    {"lr": 0.05, "beta1": 0.8, "beta2": 0.99, "eps": 1e-6, "weight_decay": 0.2},
]
CASES: dict[str, list[Settings]] = {
    "sgd": [{"lr": 0.1, "weight_decay": 0.0}, {"lr": 0.5, "weight_decay": 0.2}],
    "momentum": [
        {"lr": 0.1, "momentum": 0.9, "nesterov": 0.0, "weight_decay": 0.0},
        {"lr": 0.2, "momentum": 0.5, "nesterov": 1.0, "weight_decay": 0.2},
    ],
    "rmsprop": [
        {"lr": 0.01, "alpha": 0.99, "eps": 1e-8, "weight_decay": 0.0},
        {"lr": 0.1, "alpha": 0.7, "eps": 0.01, "weight_decay": 0.2},
    ],
    "adagrad": [
        {"lr": 0.05, "eps": 1e-10, "initial_accumulator": 0.0, "weight_decay": 0.0},
        {"lr": 0.3, "eps": 0.01, "initial_accumulator": 0.1, "weight_decay": 0.0},
        {"lr": 0.1, "eps": 1e-6, "initial_accumulator": 0.5, "weight_decay": 0.2},
    ],
    "adam": ADAM,
    "adamw": ADAM,
    "rowwise-adagrad": [{"lr": 0.05, "eps": 1e-8}, {"lr": 0.3, "eps": 0.01}],
    "ftrl": [
        {"lr": 0.05, "l1": 0.0, "l2": 0.0, "beta": 0.0, "initial_accumulator": 0.1},
        {"lr": 0.3, "l1": 0.6, "l2": 0.2, "beta": 0.0, "initial_accumulator": 0.5},
        {"lr": 0.2, "l1": 0.1, "l2": 1.5, "beta": 1.0, "initial_accumulator": 0.0},
    ],
}


def pytorch(name: str) -> Trainer:
    import torch

    def train(settings: Settings, weights: np.ndarray, grads: np.ndarray) -> Iterator[np.ndarray]:
        options: dict[str, Any] = dict(settings)
        if "beta1" in options:
            options["betas"] = (options.pop("beta1"), options.pop("beta2"))
        if "initial_accumulator" in options:
            options["initial_accumulator_value"] = options.pop("initial_accumulator")
        row = torch.nn.Parameter(torch.tensor(weights))
        optimizer = getattr(torch.optim, name)([row], **options)
        for grad in grads:
            row.grad = torch.tensor(grad)
            optimizer.step()
            yield row.detach().numpy()

    return train


def fbgemm(settings: Settings, weights: np.ndarray, grads: np.ndarray) -> Iterator[np.ndarray]:
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(1, len(weights), tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=settings["lr"],
        eps=settings["eps"],
        stochastic_rounding=False,
    )
    row = table.split_embedding_weights()[0][0]
    row.copy_(torch.tensor(weights))
    for grad in grads:
        table(torch.tensor([0]), torch.tensor([0, 1])).backward(torch.tensor(grad[None]))
        yield row.numpy()


def tensorflow(settings: Settings, weights: np.ndarray, grads: np.ndarray) -> Iterator[np.ndarray]:
    import tensorflow as tf

    row = tf.Variable(weights)
    optimizer = tf.compat.v1.train.FtrlOptimizer(
        learning_rate=settings["lr"],
        initial_accumulator_value=settings["initial_accumulator"],
        l1_regularization_strength=settings["l1"],
        l2_regularization_strength=settings["l2"],
        beta=settings["beta"],
    )
    for grad in grads:
        optimizer.apply_gradients([(tf.constant(grad), row)])
        yield row.numpy()


def floats(values: np.ndarray) -> list[float]:
    """The shortest decimals that read back as the same 32-bit floats."""
    return [float(str(value)) for value in values.astype(np.float32)]


def write(rule: str, origin: str, train: Trainer) -> None:
    random = np.random.default_rng(7)
    cases = []
    for settings in CASES[rule]:
        for dim in DIMS:
            weights = random.uniform(-1, 1, dim).round(3).astype(np.float32)
            grads = random.normal(0, 1, (STEPS, dim)).round(3).astype(np.float32)
            # One element gets no gradient for a step, and one whole step is tiny.
            grads[2, 0] = 0
            grads[4] /= 1024
            after = (floats(row) for row in train(settings, weights, grads))
            steps = [{"grad": floats(g), "weights": w} for g, w in zip(grads, after, strict=True)]
            cases.append({"hyperparameters": settings, "initial": floats(weights), "steps": steps})
    lines = ",\n".join(json.dumps(case) for case in cases)
    text = f'{{"rule": "{rule}", "origin": "{origin}", "cases": [\n{lines}\n]}}\n'
    Path(__file__).with_name(f"{rule}.json").write_text(text)


def main(origins: list[str]) -> None:
    if not origins or not set(origins) <= {"pytorch", "fbgemm", "tensorflow"}:
        sys.exit(__doc__)
    if "pytorch" in origins:
        names = {name.lower(): name for name in ("SGD", "RMSprop", "Adagrad", "Adam", "AdamW")}
        for rule, name in {**names, "momentum": "SGD"}.items():
            write(rule, f"PyTorch {version('torch')}, torch.optim.{name}", pytorch(name))
    if "fbgemm" in origins:
        origin = f"FBGEMM {version('fbgemm-gpu-cpu')}, EXACT_ROWWISE_ADAGRAD on the CPU"
        write("rowwise-adagrad", origin, fbgemm)
    if "tensorflow" in origins:
        origin = f"TensorFlow {version('tensorflow')}, tf.compat.v1.train.FtrlOptimizer"
        write("ftrl", origin, tensorflow)


if __name__ == "__main__":
    main(sys.argv[1:])
