"""`save` and `load` of a whole model, and weights that load into another kind of table."""

import subprocess
import sys

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

import heter_ps
import heter_ps.torch as H
from tables import contents


def build(rule=None, **options):
    model = nn.Sequential(
        H.Embedding(4, rule or heter_ps.Adam(), **options), nn.BatchNorm1d(4), nn.Linear(4, 1)
    )
    model.register_buffer("flags", tensor([True, False]))
    model[2].other = H.EmbeddingBagCollection([H.TableConfig("table", 2)], **options)
    return model, H.SparseOptimizer(model, dense=torch.optim.Adam(model.parameters(), 0.1))


def train(model, optimizer, steps):
    for step in steps:
        keys = torch.arange(step, step + 5)
        (model(keys).square().sum() + model[2].other({"table": keys})["table"].sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return contents(model[0].table), contents(model[2].other.table), model[2].weight.tolist()


@pytest.mark.parametrize("delta", [False, True])
def test_a_loaded_model_goes_on_as_the_saved_one_does(delta, tmp_path):
    run, twin = build(track_changes=True), build(track_changes=True)
    for step in range(3):
        train(*run, [step])
        run[1].param_groups[step]["lr"] = 0.02
        H.save(tmp_path, *run, metadata={"step": step}, delta=delta)
    assert len(list(tmp_path.glob("checkpoint-*"))) == (3 if delta else 1)
    assert H.load(tmp_path, *twin) == {"step": 2}
    assert train(*twin, range(3, 6)) == train(*run, range(3, 6))
    assert twin[0][1].num_batches_tracked == 6
    H.save(tmp_path, *twin)
    with pytest.raises(FileExistsError, match="another run"):
        H.save(tmp_path, *build())


def test_tables_are_saved_under_their_names_or_else_their_modules(tmp_path):
    model = nn.ModuleDict({"a": H.Embedding(1), "b": H.Embedding(2), "c": H.Embedding(3, name="x")})
    H.save(tmp_path / "run", model)
    heter_ps.export(tmp_path / "run", tmp_path / "out")
    names = ["a.table", "b.table", "x"]
    assert [heter_ps.Table.load(tmp_path / "out", name=name).dim for name in names] == [1, 2, 3]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.append(nn.Linear(1, 1)), "'3.bias' is absent there"),
        (lambda model: setattr(model[2].other, "_tables", build()[0][0].tables), "dim 2"),
        (lambda model: setattr(model[0], "table", build(heter_ps.SGD())[0][0].table), "sgd"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(change, cause, tmp_path):
    train(*(run := build()), range(3))
    H.save(tmp_path, *run)
    model, optimizer = build()
    change(model)
    before = model[2].weight.tolist()
    with pytest.raises(ValueError, match=cause):
        H.load(tmp_path, model, optimizer)
    assert (len(model[0].table), model[2].weight.tolist()) == (0, before)


@pytest.mark.parametrize("rule", [heter_ps.SGD(), heter_ps.RowwiseAdagrad(), heter_ps.Adam()])
@pytest.mark.parametrize("options", [{}, {"max_rows": 99, "eviction": "lfu", "admit_after": 2}])
@pytest.mark.parametrize("through", ["state_dict", "save"])
def test_weights_load_under_another_rule_limit_and_life_cycle(rule, options, through, tmp_path):
    model, optimizer = build(heter_ps.Adagrad(), expire_after_steps=50)
    trained, twin = train(model, optimizer, range(3)), build(rule, **options)
    if through == "save":
        H.save(tmp_path, model, optimizer)
        H.load(tmp_path, twin[0])
    else:
        twin[0].load_state_dict(model.state_dict())
    assert train(*twin, []) == trained != train(*twin, [0])


def test_a_schedulers_rate_is_not_saved_as_the_tables_own(tmp_path):
    module = H.Embedding(1, heter_ps.SGD(lr=1), init=0.0)
    optimizer = H.SparseOptimizer(module, lr=0.25)
    optimizer.step(lambda: module(tensor(1)).backward())
    module.table.save(tmp_path)
    assert heter_ps.Table.load(tmp_path).optimizer == heter_ps.SGD(lr=1)
    module.table.optimizer = heter_ps.SGD(lr=2)
    optimizer.step(lambda: module(tensor(1)).backward())
    assert contents(module.table) == {1: [-2.25]}


def test_a_dense_optimizers_state_from_before_the_anchors_loads():
    model, optimizer = build()
    dense = [*model[1].parameters(), model[2].weight, model[2].bias]
    stored = torch.optim.Adam(dense)
    model(torch.arange(3)).sum().backward()
    stored.step()
    for now in (torch.optim.Adam(H.dense_parameters(model)), optimizer.dense):
        now.load_state_dict(stored.state_dict())
        assert_close(now.state_dict()["state"], stored.state_dict()["state"])


def test_a_save_and_a_load_stream_the_rows(tmp_path):
    script = """if True:
        import numpy as np, heter_ps.torch as H
        def mib(name):
            return int(open("/proc/self/status").read().split(name)[1].split()[0]) / 1024
        def extra(call):
            open("/proc/self/clear_refs", "w").write("5")
            call()
            return mib("VmHWM:") - mib("VmRSS:")
        model, twin, empty = H.Embedding(256), H.Embedding(256), mib("VmRSS:")
        for keys in np.arange(400_000).reshape(400, -1):
            model.table.push(keys, np.ones((1000, 256), np.float32))
        held = mib("VmRSS:") - empty
        most = max(extra(lambda: H.save("run", model)), extra(lambda: H.load("run", twin)))
        assert len(twin.table) == 400_000 and most < held / 10, (held, most)
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_an_unknown_entry_is_reported_and_costs_no_state():
    (run, twin), extra = (build(), build()), {"0.table.junk": torch.ones(1)}
    train(*run, range(2))
    report = twin[0].load_state_dict({**run[0].state_dict(), **extra}, strict=False)
    assert report.unexpected_keys == list(extra)
    assert torch.equal(*(model.state_dict()["0.table.state.m"] for model, _ in (run, twin)))
