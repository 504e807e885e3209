"""Optimizers that are written in Python, and the built-in ones beside torch's."""

import copy
import json
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import heter_ps
import heter_ps.torch as H
import rule_job
import rules
from heter_ps import paddle, where
from launch import launch
from tables import contents


def trained(rule, dim=5, steps=6, **options):
    table, random = heter_ps.Table(dim, rule, **options), np.random.default_rng(0)
    for _ in range(steps):
        table.push(random.integers(300, size=400), random.normal(size=(400, dim)))
    return table


def bits(table):
    return {name: array.tobytes() for name, array in table._store.state(table.name).items()}


def rule_of(update, **declared):
    return type("Mine", (heter_ps.Rule,), {"update": lambda _, row: update(row), **declared})


@pytest.mark.parametrize(
    ("dim", "place"),
    [*((dim, {"shards": 2}) for dim in (1, 7, 16, 64, 100)), (7, {"device": "cuda:0"})],
)
def test_adam_and_ftrl_give_the_bits_of_the_built_in_ones(dim, place):
    settings = {"lr": 0.2, "l1": 0.3, "l2": 0.1, "beta": 0.5}
    for ours, built_in in [
        (rules.Adam(0.1, weight_decay=0.01), heter_ps.Adam(0.1, weight_decay=0.01)),
        (rules.Ftrl(**settings), heter_ps.Ftrl(**settings)),
    ]:
        assert bits(trained(ours, dim, **place)) == bits(trained(built_in, dim))


@pytest.mark.parametrize(
    "build",
    [
        "heter_ps.Table(2, rules.Scaled(), device='cuda:0')",
        "heter_ps.Table(2, rules.Scaled()).to('cuda:0')",
        "heter_ps.Table.load(heter_ps.Table(2, rules.Scaled()).save(sys.argv[1]), device='cuda:0')",
    ],
)
def test_compiling_a_rule_for_a_gpu_keeps_the_encoding_of_files(build, tmp_path):
    script = f"""
import locale, sys, heter_ps, rules
locale.setlocale(locale.LC_ALL, "C.UTF-8")
{build}.push([1], [[1.0, 1.0]])
assert locale.getencoding() == "UTF-8"
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parent)


GRADS = np.array([-2, -0.5, 0, 0.5, 1, 3], np.float32)


@pytest.mark.parametrize(
    ("symbolic", "numeric"),
    [
        (
            lambda g: abs(g) ** 1.5 + g**2 + (g + 5) ** -1,
            lambda g: abs(g) ** 1.5 + g**2 + 1 / (g + 5),
        ),
        (lambda g: np.float32(2) * -g + np.float64(1) / (g + 4), lambda g: -2 * g + 1 / (g + 4)),
        (
            lambda g: g.sign() + g.min(0.5) + g.max(1),
            lambda g: np.sign(g) + g.clip(None, 0.5) + g.clip(1),
        ),
        (lambda g: g.clamp(max=1) + g.clamp(0, math.inf), lambda g: g.clip(None, 1) + g.clip(0)),
        (
            lambda g: (g < 0) + 2 * (g <= 0) + 4 * (g == 1),
            lambda g: (g < 0) + 2 * (g <= 0) + 4 * (g == 1),
        ),
        (
            lambda g: (g > 1) + 2 * (g >= 1) + 4 * (g != 0),
            lambda g: (g > 1) + 2 * (g >= 1) + 4 * (g != 0),
        ),
        (lambda g: where((g > 0) & ~(g > 2) | (g < -1), g, 9), lambda g: [-2, 9, 9, 0.5, 1, 9]),
        (lambda g: where(g / g <= 1, 1, 2), lambda g: [1, 1, 2, 1, 1, 1]),
        (lambda g: g - g.mean() + g.sum(), lambda g: g - g.mean() + g.sum()),
    ],
)
def test_each_operation(symbolic, numeric):
    table = heter_ps.Table(6, rule_of(lambda row: setattr(row, "w", symbolic(row.g)))())
    table.push([1], [GRADS])
    np.testing.assert_allclose(table.lookup(1), numeric(GRADS), rtol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda row: 1 if row.g > 0 else 0, "heter_ps.where"),
        (lambda row: max(row.g, 0), "a.min"),
        (lambda row: row.betta, "no 'betta' .*beta"),
        (lambda row: setattr(row, "mm", 0), "no 'mm'"),
        (lambda row: setattr(row, "lr", 0), "cannot be assigned"),
        (lambda row: setattr(row, "v", row.g * 2), "per-row state"),
        (lambda row: row.v.mean(), "whole row already"),
        (lambda row: row.beta**row.v, "per-row state, and multiply"),
        (lambda row: np.sqrt(row.g), "NumPy cannot"),
        (lambda row: np.mean(row.g), "NumPy cannot"),
        (lambda row: row.g * np.ones(3), "not ndarray"),
        (lambda row: torch.sqrt(row.g), "torch cannot"),
        (lambda row: math.sqrt(row.v), "math module"),
        (lambda row: sum(row.g), "indexing and loops"),
    ],
)
def test_a_mistake_is_raised_at_its_line(mistake, words):
    names = ("hyperparameters", "per_element", "per_row")
    with pytest.raises(Exception, match=words) as raised:
        rule_of(mistake, **{name: getattr(rules.Scaled, name) for name in names})()
    own = [entry for entry in raised.traceback if entry.path == Path(__file__)]
    assert own[-1].lineno + 1 == mistake.__code__.co_firstlineno


def descend(row):
    row.w -= row.g


def on_a_copy(row):
    w = row.w
    w -= row.g


def endless(row):
    for _ in range(3000):
        row.w += row.g


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (heter_ps.Rule, "only a base"),
        (rule_of(on_a_copy), "never assigns row.w"),
        (rule_of(descend, per_row={"v": 0}), "never assigns row.v"),
        (rule_of(lambda row: row.w - row.g), "returns a value"),
        (rule_of(endless), "operations, above the limit of 2048"),
        (rule_of(descend, hyperparameters={"w": 0}), "cannot declare the name 'w'"),
        (rule_of(descend, hyperparameters={"a": 0}, per_row={"a": 0}), "'a' twice"),
        (rule_of(descend, hyperparameters=["lr"]), "must be a dict"),
        (rule_of(descend, hyperparameters={"a": 0}, ranges={"b": "[0, 1]"}), "no hyperparameter"),
        (rule_of(descend, hyperparameters={"a": 0}, ranges={"a": "0..1"}), "is not a range"),
        (rule_of(descend, name='x"; y'), "must be ASCII letters"),
        (lambda: rules.Scaled(beta=1), r"beta is 1, but must be in \[0, 1\)"),
        (lambda: rules.Scaled(rate=1), "no hyperparameter 'rate'"),
        (lambda: rules.Scaled(lr="fast"), "lr must be a number"),
        (lambda: setattr(rules.Scaled(), "lr", 1), "new instance"),
    ],
)
def test_a_bad_declaration_or_setting(make, words):
    with pytest.raises((TypeError, ValueError, AttributeError), match=words):
        make()


def test_an_overflow_leaves_its_row():
    table = heter_ps.Table(2, rule_of(lambda row: setattr(row, "w", 1 / row.g))(), init=7.0)
    with pytest.raises(ValueError, match="key 2"):
        table.push([1, 2], [[1, 2], [0, 1]])
    assert contents(table) == {1: [1, 0.5], 2: [7, 7]}


def test_a_scheduler_reaches_the_rule_also_through_self():
    class Plain(heter_ps.Rule):
        hyperparameters = {"lr": 1.0}

        def update(self, row):
            row.w -= self.lr * row.g

    module = H.Embedding(1, Plain(), init=0.0)
    optimizer = H.SparseOptimizer(module)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(3):
        module(torch.tensor([4])).sum().backward()
        optimizer.step()
        schedule.step()
    assert contents(module.table) == {4: [-1.75]}
    assert module.table.optimizer == Plain(1) and isinstance(module.table.optimizer, Plain)
    assert contents(copy.deepcopy(module).table) == {4: [-1.75]}


RESUME = """
import pickle, sys, heter_ps
from pathlib import Path
folder = Path(sys.argv[1])
tables = [heter_ps.Table.load(folder / "run", shards=3)]
tables.append(pickle.loads((folder / "table").read_bytes()))
for table in tables:
    assert repr(table.optimizer) == "Scaled(lr=0.05, beta=0.9)"
    table.optimizer = type(table.optimizer)(lr=0.2)
    table.push([1, 2, 1000], [[1.0] * 5] * 3)
(folder / "tables").write_bytes(pickle.dumps(tables))
"""


def test_a_process_that_never_saw_the_class_trains_on(tmp_path):
    table = trained(rules.Scaled(lr=0.05))
    table.offload()
    table.save(tmp_path / "run")
    assert table.optimizer == rules.Scaled(0.05)
    (tmp_path / "table").write_bytes(pickle.dumps(table))
    subprocess.run([sys.executable, "-c", RESUME, tmp_path], check=True)
    table.optimizer = rules.Scaled(lr=0.2)
    table.push([1, 2, 1000], [[1.0] * 5] * 3)
    assert [bits(own) for own in pickle.loads((tmp_path / "tables").read_bytes())] == [
        bits(table)
    ] * 2


def test_two_ranks_offloaded_and_resumed_in_one(tmp_path):
    first, second = launch(rule_job, tmp_path)
    alone = rule_job.built(rules.Scaled())
    assert first["rows"] and second["rows"]
    assert_close(first["rows"] | second["rows"], rule_job.train(*alone, range(10)))
    assert "the hash of its program" in first["other code"]
    resumed = rule_job.built(heter_ps.Table.load(tmp_path / "run").optimizer)
    H.load(tmp_path / "run", *resumed)
    assert_close(rule_job.train(*resumed, range(10, 15)), rule_job.train(*alone, range(10, 15)))


def test_a_users_rule_never_loads_as_the_built_in_one_of_its_name(tmp_path):
    def update(row):
        row.velocity += row.g
        row.w -= row.lr * row.velocity

    declared = {"hyperparameters": {"lr": 0.1}, "per_element": {"velocity": 0}}
    mine = rule_of(update, name="momentum", **declared)()
    trained(mine).save(tmp_path)
    assert heter_ps.Table.load(tmp_path).optimizer == mine
    with pytest.raises(ValueError, match="a user's optimizer momentum, but has the built-in"):
        heter_ps.Table(5, heter_ps.Momentum()).restore(tmp_path)
    with pytest.raises(ValueError, match="another rule of that name"):
        heter_ps.Table(5, heter_ps.Momentum()).optimizer = mine


def test_a_pickled_program_is_checked():
    rebuild, (program, values) = rules.Scaled().__reduce__()
    damaged = json.loads(program)
    damaged["ops"][-1] = {"add": [0, 9999]}
    with pytest.raises(ValueError, match="malformed"):
        rebuild(json.dumps(damaged), values)


@pytest.mark.parametrize(
    "rule",
    [
        heter_ps.Momentum(0.1, nesterov=True),
        heter_ps.RMSprop(0.1, alpha=0.5),
        *(getattr(paddle, name)(0.1, max_bound=0.02) for name in paddle.__all__),
    ],
    ids=repr,
)
def test_a_built_in_rule_is_saved_and_pickled(rule, tmp_path):
    table = trained(rule)
    table.save(tmp_path)
    for other in (heter_ps.Table.load(tmp_path), pickle.loads(pickle.dumps(table))):
        assert (other.optimizer, bits(other)) == (rule, bits(table))
    assert (table.lookup(table.keys()).max() <= 0.02) == hasattr(rule, "max_bound")
