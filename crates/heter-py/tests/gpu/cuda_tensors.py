"""What only real CUDA tensors can show. The GPU bundle runs these, and no other suite."""

import io

import numpy as np
import torch
from torch import nn

import heter_ps
import heter_ps.torch as H
from on_gpu import Model, assert_alike, batches, train


def busy():
    """Keeps the current stream from what follows, for far longer than the host needs."""
    torch.cuda._sleep(200_000_000)


def test_a_table_takes_and_gives_tensors_on_the_current_stream():
    gpu, cpu = (heter_ps.Table(8, heter_ps.Adam(0.1), device=own) for own in ("cuda:0", "cpu"))
    with torch.cuda.stream(torch.cuda.Stream()):
        for keys in batches(3):
            on_gpu, source = torch.zeros_like(keys, device="cuda"), keys.cuda()
            busy()
            rows = gpu.pull(on_gpu.copy_(source))
            gpu.push(on_gpu, rows * 2)
            on_gpu.zero_()
            cpu.push(keys, 2 * (expected := cpu.pull(keys)))
            assert rows.is_cuda and np.array_equal(rows.cpu().numpy(), expected)


def test_a_module_trains_on_a_side_stream_under_inductor():
    gpu, cpu = Model(device="cuda:0").cuda(), Model()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        train(torch.compile(gpu, fullgraph=True), gpu.optimizer(), batches(3).cuda(), busy)
    torch.cuda.synchronize()
    train(cpu, cpu.optimizer(), batches(3))
    assert_alike(gpu.weights(), cpu.weights())


def test_a_step_copies_nothing_between_the_host_and_the_gpu():
    model = nn.Sequential(H.EmbeddingBag(16), nn.Linear(16, 1)).cuda()
    optimizer, keys = H.SparseOptimizer(model), batches(1)[0].cuda()
    for _ in range(4):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            model(keys).sum().backward()
            optimizer.step()
    names = [event.name for event in profile.events()]
    assert any("update_rows" in name for name in names), "the profiler has not seen the step"
    assert not [name for name in names if "Memcpy" in name and ("HtoD" in name or "DtoH" in name)]


def scaled(model, to):
    optimizer, scaler = model.optimizer(), torch.amp.GradScaler("cuda", init_scale=1024)
    for step, keys in enumerate(batches(4).to(to)):
        loss = model(keys) * (torch.inf if step == 1 else 1)
        scaler.scale(loss).backward()
        with torch.cuda.device(to):
            busy()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    cpu = Model()
    train(cpu, cpu.optimizer(), batches(4)[[0, 2, 3]])
    assert scaler.get_scale() == 512
    assert_alike(model.weights()[-3:], cpu.weights()[-3:])


def test_the_scaler_skips_a_step_wherever_the_tables_lie():
    for follows in (True, False):
        scaled(Model(follow_device=follows).cuda(), "cuda:0")


def test_the_scaler_works_on_the_second_of_two_gpus():
    scaled(Model().to("cuda:1"), "cuda:1")


def test_a_saved_module_goes_where_it_is_mapped():
    torch.save(model := Model().cuda(), file := io.BytesIO())
    for location in ("cpu", "cuda:0"):
        loaded = torch.load(io.BytesIO(file.getvalue()), location, weights_only=False)
        assert loaded.plain.table.device == location
    assert model.cpu().plain.table.device == "cpu"
