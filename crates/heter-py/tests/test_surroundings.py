"""The same model on `nn.Embedding` and on ours, through what people put around one."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.optim import lr_scheduler
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import heter_ps
import heter_ps.torch as H
from tables import contents
from twins import RATE, Model, batches, train

DATA = batches(4)
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def plain(model, _):
    train(model, model.optimizer(), DATA)


def compiled(model, _):
    torch._dynamo.reset()
    step = torch.compile(model, fullgraph=True) if model.ours else model
    train(step, model.optimizer(), [*DATA, *batches(2, size=5)])


def used_twice_in_a_compiled_graph(model, _):
    def twice(keys):
        return (model.user(keys) + model.user(keys)).square().mean()

    train(torch.compile(twice, fullgraph=True, backend="aot_eager"), model.optimizer(), DATA)


def zeroed_by_the_parent(model, _):
    optimizer = model.optimizer()
    for number, keys in enumerate(DATA):
        model(keys + 0).backward()
        model.zero_grad(set_to_none=number % 2 == 0)
        model(keys.flip(1)).backward()
        optimizer.step()
        model.zero_grad()
    model(DATA[0]).backward()
    model.zero_grad()
    optimizer.step()


def with_two_optimizers(model, _):
    optimizers = [torch.optim.SGD(model.parameters(), RATE)]
    optimizers += [H.SparseOptimizer(model)] if model.ours else []
    for keys in DATA:
        model(keys).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def frozen_by_the_parent(model, _):
    optimizer = model.optimizer()
    model.requires_grad_(False).head.requires_grad_(True)
    train(model, optimizer, DATA[:2])
    train(model.requires_grad_(True), optimizer, DATA[2:])


def in_evaluation(model, _):
    train(model.eval(), model.optimizer(), DATA)


def beside_functional_gradients(model, _):
    optimizer = model.optimizer()
    for keys in DATA:
        torch.autograd.grad(model(keys.flip(1)), list(model.parameters()))
        model(keys).backward()
        torch.autograd.grad(model(keys.flip(1)), list(model.parameters()))
        train(model, optimizer, [keys])


def clipped_by_torch(model, _):
    norms = []
    clip = nn.utils.clip_grad_norm_
    train(model, model.optimizer(), DATA, lambda: norms.append(clip(model.parameters(), 0.3)))
    return norms


def clipped_by_ours(model, _):
    def clip():
        if model.ours:
            return H.clip_grad_norm_(model, 0.1, torch.inf)
        return nn.utils.clip_grad_norm_(model.parameters(), 0.1, torch.inf)

    norms = []
    train(model, model.optimizer(), DATA, lambda: norms.append(clip()))
    return norms


def scaled_and_clipped(model, _):
    optimizer, scaler = model.optimizer(), torch.amp.GradScaler("cpu")
    for keys, factor in zip(DATA, [1, torch.inf, 1, 1], strict=True):
        scaler.scale(model(keys) * factor).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return scaler.get_scale()


def scheduled(model, _):
    optimizer = model.optimizer()
    schedule = lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=5, cycle_momentum=False)
    for keys in DATA:
        train(model, optimizer, [keys])
        schedule.step()


def checkpointed(model, _):
    def step(keys):
        first = torch.ones((), requires_grad=True)
        inner = checkpoint(lambda one: one * model(keys), first, use_reentrant=True)
        return inner + checkpoint(model, keys.flip(1), use_reentrant=False)

    train(step, model.optimizer(), DATA)


def in_double_by_default(model, _):
    torch.set_default_dtype(torch.float64)
    try:
        twin = Model(model.ours)
        train(twin, twin.optimizer(), DATA)
        return [weights.float() for weights in twin.weights()], plain(model, _)
    finally:
        torch.set_default_dtype(torch.float32)


def through_a_distributed_checkpoint(model, folder):
    plain(trained := Model(model.ours), folder)
    dcp.save(get_model_state_dict(trained), checkpoint_id=folder)
    if model.ours:
        model.user.table.erase([1, 2])
    state = get_model_state_dict(model)
    dcp.load(state, checkpoint_id=folder, planner=H.LoadPlanner())
    model.load_state_dict(state)


def under_lightning(model, folder):
    import lightning

    class Wrapper(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, keys):
            return self.model(keys)

        def configure_optimizers(self):
            optimizer = self.model.optimizer()
            return [optimizer], [lr_scheduler.StepLR(optimizer, 1, 0.5)]

    for epochs, start in [(1, None), (2, folder / "last.ckpt")]:
        options = {"gradient_clip_val": 0.3, "accumulate_grad_batches": 2, "logger": False}
        trainer = lightning.Trainer(max_epochs=epochs, default_root_dir=folder, **options)
        trainer.fit(Wrapper(), torch.utils.data.DataLoader(DATA, None), ckpt_path=start)
        trainer.save_checkpoint(folder / "last.ckpt")


def under_hugging_faces_trainer(model, folder):
    import transformers

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, keys):
            return {"loss": self.model(keys)}

    options = {"max_grad_norm": 0.3, "gradient_accumulation_steps": 2, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, report_to=[], **options)
    examples = [{"keys": keys} for keys in DATA.flatten(0, 1)]
    optimizers = model.optimizer(), None
    transformers.Trainer(Wrapper(), arguments, None, examples, optimizers=optimizers).train()


SURROUNDINGS = [
    plain,
    compiled,
    used_twice_in_a_compiled_graph,
    zeroed_by_the_parent,
    with_two_optimizers,
    frozen_by_the_parent,
    in_evaluation,
    beside_functional_gradients,
    clipped_by_torch,
    clipped_by_ours,
    scaled_and_clipped,
    scheduled,
    checkpointed,
    in_double_by_default,
    through_a_distributed_checkpoint,
    pytest.param(under_lightning, marks=pytest.mark.filterwarnings("ignore")),
    pytest.param(under_hugging_faces_trainer, marks=pytest.mark.filterwarnings("ignore")),
]


@pytest.mark.parametrize("surround", SURROUNDINGS)
def test_it_trains_as_nn_embedding_does(surround, tmp_path):
    found = []
    for ours in (False, True):
        model, folder = Model(ours), tmp_path / str(ours)
        before, said = model.weights(), surround(model, folder)
        assert not torch.equal(model.weights()[0], before[0])
        found.append([model.weights(), said])
    assert_close(*found, atol=1e-5, rtol=0)


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("learned", [False, True])
def test_compiled_bags_train_as_eager_ones_do(padding, learned):
    found = []
    for backend in (None, "aot_eager"):
        torch._dynamo.reset()
        module = H.EmbeddingBag(2, heter_ps.Adam(), mode="sum", padding_idx=padding, seed=1)
        call = torch.compile(module, fullgraph=True, backend=backend) if backend else module
        keys, weights = torch.tensor([1, 3, 1, 2]), torch.arange(4.0).requires_grad_(learned)
        pooled = call(keys, torch.tensor([0, 3, 3]), weights)
        square = torch.full((2, 2), 0.5, requires_grad=learned)
        (pooled.sum() + call(keys.view(2, 2), None, square).square().sum()).backward()
        H.SparseOptimizer(module).step()
        found.append([pooled, weights.grad, square.grad, contents(module.table)])
    assert_close(*found)


def test_in_evaluation_only_known_rows_train():
    options = {"optimizer": heter_ps.SGD(1), "freeze": False}
    bag = H.EmbeddingBag.from_pretrained(torch.zeros(1, 1), mode="mean", **options).eval()
    plain = H.Embedding.from_pretrained(torch.zeros(1, 1), padding_idx=5, **options).eval()
    keys = torch.tensor([[0, 7, 0, 5]])
    (bag(keys).sum() + plain(keys).sum()).backward()
    H.SparseOptimizer(nn.ModuleList([bag, plain])).step()
    assert (contents(bag.table), contents(plain.table)) == ({0: [-0.5]}, {0: [-2]})


def test_a_scheduler_may_cycle_the_momentum_of_the_dense_optimizer():
    model = Model(ours=True)
    optimizer = H.SparseOptimizer(model, dense=torch.optim.Adam(model.parameters()))
    schedule = lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=10)
    train(model, optimizer, DATA[:1])
    schedule.step()
    assert optimizer.dense.param_groups[0]["betas"][0] == pytest.approx(0.9)


def test_a_table_of_two_modules_counts_once_in_a_norm():
    model = nn.ModuleList([H.Embedding(1), H.Embedding(1)])
    model[1].table = model[0].table
    sum(module(torch.tensor(1)) for module in model).backward()
    assert nn.utils.clip_grad_norm_(model.parameters(), 1) == 2
    assert H.clip_grad_norm_(model, 9) == pytest.approx(1)


def test_an_exported_program_runs_in_a_fresh_process_beside_its_tables(tmp_path):
    plain(model := Model(ours=True), tmp_path)
    H.save(tmp_path / "run", model)
    heter_ps.export(tmp_path / "run", tmp_path / "serving")
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model.eval(), (DATA[0],), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save(keys := batches(1, seed=9, size=5)[0] + 2, tmp_path / "keys.pt")
    script = """if True:
        import pytest, torch, heter_ps.torch
        program, keys = torch.export.load("model.pt2"), torch.load("keys.pt")
        pytest.raises(RuntimeError, program.module(), keys).match("heter_ps.torch.attach")
        torch.save(heter_ps.torch.attach(program, "serving")(keys), "result.pt")
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    assert torch.load(tmp_path / "result.pt") == model(keys)


def clipped_by_value(model, _):
    model(DATA[0]).backward()
    nn.utils.clip_grad_value_(model.parameters(), 1)


def loaded_as_pretrained(model, folder):
    import transformers

    class Pretrained(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.rows = nn.Sequential(H.Embedding(2))
            self.post_init()

    Pretrained(transformers.PretrainedConfig()).save_pretrained(folder)
    Pretrained.from_pretrained(folder)


def loaded_by_the_default_planner(model, folder):
    dcp.save(model.state_dict(), checkpoint_id=folder)
    model.user.table.erase([1])
    dcp.load(model.state_dict(), checkpoint_id=folder)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda model, _: AveragedModel(model), "average the dense part"),
        (lambda model, _: torch.jit.trace(model, DATA[0]), "torch.export"),
        (lambda model, _: torch.fx.symbolic_trace(model), "torch.export"),
        (lambda model, _: torch.export.export(model, (DATA[0],)), r"eval\(\)"),
        (lambda model, _: model.user.weight, "assign"),
        (lambda model, _: setattr(model.user, "weight", nn.Parameter(torch.ones(1))), "assign"),
        (lambda m, _: train(m, torch.optim.SGD(m.parameters()), DATA), "SparseOptimizer"),
        (clipped_by_value, "clip="),
        (loaded_as_pretrained, "heter_ps.torch.save"),
        (loaded_by_the_default_planner, "heter_ps.torch.LoadPlanner"),
    ],
)
def test_what_cannot_work_says_what_to_do(misuse, remedy, tmp_path):
    with pytest.raises(BaseException, match=remedy):
        misuse(Model(ours=True), tmp_path)


def test_a_copy_with_gradients_goes_its_own_way():
    model = Model(ours=True)
    model(DATA[0]).backward()
    twin, before = copy.deepcopy(model), model.weights()
    plain(twin, None)
    assert_close(model.weights(), before)
    assert not torch.equal(twin.weights()[0], before[0])
