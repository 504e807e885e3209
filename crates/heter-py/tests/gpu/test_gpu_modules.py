"""The PyTorch modules with their tables on a GPU, beside the same in host memory."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

import gpu_job
import heter_ps.torch as H
from driver import refused
from heter_ps.torch import _cuda
from on_gpu import Model, assert_alike, batches, device, moved, train


def on_both(run):
    """What `run(model, to)` gives is alike on the GPU and the CPU, as are the weights after it."""
    gpu, cpu = moved(Model()), Model()
    assert_alike(run(gpu, device()), run(cpu, "cpu"))
    assert_alike(gpu.weights(), cpu.weights())
    assert [len(own.table) for own in (gpu.plain, gpu.mean)] == [
        len(cpu.plain.table),
        len(cpu.mean.table),
    ]


def test_every_kind_of_read_trains_as_on_the_cpu():
    on_both(lambda model, to: train(model, model.optimizer(), batches(3).to(to)))


def test_accumulated_gradients_are_clipped_as_on_the_cpu():
    def run(model, to):
        optimizer, norms = model.optimizer(), []

        def clip():
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3))

        for first, second in batches(4).to(to).view(2, 2, -1, 3):
            model(first).backward()
            train(model, optimizer, [second], clip)
        return norms

    on_both(run)


def test_unknown_keys_read_as_on_the_cpu_without_gradients_and_in_evaluation():
    def run(model, to):
        optimizer, others = model.optimizer(), batches(2, high=30).to(to)
        train(model, optimizer, batches(1).to(to))
        with torch.no_grad():
            loss = model(others[0])
        train(model.eval(), optimizer, others)
        return loss

    on_both(run)


def test_a_compiled_model_trains_as_on_the_cpu():
    def run(model, to):
        torch._dynamo.reset()
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        train(compiled, model.optimizer(), batches(2).to(to))

    on_both(run)


class Jagged:
    """What the modules use of TorchRec's `KeyedJaggedTensor`."""

    def __init__(self, keys, offsets):
        self._keys, self._offsets = keys, offsets

    def keys(self):
        return ["y", "b", "x"]

    def values(self):
        return self._keys

    def offsets(self):
        return self._offsets

    def weights_or_none(self):
        return None


def test_jagged_features_pool_as_on_the_cpu():
    def run(model, to):
        torch._dynamo.reset()
        keys, offsets = (
            torch.tensor(own).to(to) for own in ([5, 6, 5, 7, 8], [0, 1, 1, 3, 4, 4, 5])
        )
        compiled, found = torch.compile(model.many, backend="aot_eager", fullgraph=True), []
        for many in (model.many, compiled):
            found.append(many(Jagged(keys, offsets)).values())
            found[-1].square().sum().backward()
            H.SparseOptimizer(model).step()
            for bad in ([0, 1, 4, 3, 2, 4, 5], [0, 9, 1, 3, 4, 4, 5], [0, 1, 1, 3, 4, 4, 4]):
                with refused(ValueError, "offsets"):
                    many(Jagged(keys + 10, torch.tensor(bad).to(to)))
        return [rows.detach() for rows in found]

    on_both(run)


def test_bad_input_is_named_and_creates_no_row():
    model, keys = moved(Model()), torch.tensor([1, 2, 3], device=device())
    learned = torch.ones(3, device=device(), requires_grad=True)
    for offsets in ([0, 7], [1, 2], [0, 2, 1], [0, -1]):
        for bag, weights in [(model.mean, None), (model.weighted, None), (model.weighted, learned)]:
            with refused(ValueError, "offsets"):
                bag(keys, torch.tensor(offsets, device=device()), weights)
    with refused(TypeError, "keys must be integers"):
        model.plain(keys.float())
    with refused(ValueError, "1-D input with offsets"):
        model.mean(keys)
    assert len(model.mean.table) == len(model.weighted.table) == len(model.plain.table) == 0


def test_a_model_moves_between_backward_and_the_step_and_its_files_open_anywhere():
    model, cpu, data = Model(), Model(), batches(3)
    optimizer = model.optimizer()
    model(data[0]).backward()
    moved(model)
    optimizer.step()
    optimizer.zero_grad()
    model(data[1].to(device())).backward()
    model.plain.table.to("cpu")
    optimizer.step()
    train(cpu, cpu.optimizer(), data[:2])
    others = [Model(), moved(Model()), pickle.loads(pickle.dumps(model))]
    with tempfile.TemporaryDirectory() as folder:
        H.save(folder, model)
        H.load(folder, others[0])
    others[1].load_state_dict(cpu.state_dict())
    for own in (model, *others):
        assert_alike(own.weights(), cpu.weights())


def test_tables_follow_their_module_unless_they_are_told_to_stay():
    def to(device):
        """What `Module.to` applies, as far as a module looks at it before it moves a parameter."""
        return lambda one: one if one.numel() else SimpleNamespace(device=torch.device(device))

    follows, stays = H.Embedding(2), H.Embedding(2, follow_device=False)
    for module in (follows, stays):
        module._apply(to("cuda:0")).half()
    assert (follows.table.device, stays.table.device) == ("cuda:0", "cpu")
    with refused(RuntimeError, "there is no device cuda:99"):
        follows._apply(to("cuda:99"))
    with mock.patch("torch.cuda.is_available", lambda: False), refused(RuntimeError, "on cuda:0: "):
        H.Embedding(2, device="cuda:0")


def test_the_scaler_waits_for_the_gpu_of_its_tensors_and_not_for_the_current_one():
    waited = []
    second_of_three = {"device_count": lambda: 3, "memory_reserved": lambda gpu: int(gpu == 1)}
    with mock.patch.multiple(
        "torch.cuda", is_initialized=lambda: True, synchronize=waited.append, **second_of_three
    ):
        _cuda.synchronize()
    assert waited == [1]


def check_ranks(way):
    with tempfile.TemporaryDirectory() as folder:
        job = [sys.executable, gpu_job.__file__, folder, way]
        env = {**os.environ, "TMPDIR": folder}
        ranks = [subprocess.Popen([*job, str(rank)], env=env) for rank in range(2)]
        try:
            assert [rank.wait(600) for rank in ranks] == [0, 0]
        finally:
            for rank in ranks:
                rank.kill()
        found = [torch.load(Path(folder) / f"found{rank}") for rank in range(2)]
    model, data = Model(), batches(3)
    train(model, optimizer := model.optimizer(), data[:2], lambda: H.clip_grad_norm_(model, 0.3))
    (model(data[2, ::2]) / 2).backward()
    optimizer.step()
    for rank in found:
        assert_alike(rank, model.weights())


def test_ranks_on_two_gpus_train_over_nccl_as_one_cpu_process():
    check_ranks("nccl")


def test_ranks_on_two_gpus_train_through_the_host_as_one_cpu_process():
    check_ranks("host")
