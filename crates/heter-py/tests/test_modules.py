"""The modules and `SparseOptimizer` among torch's other parts."""

import copy
import enum
import io
from types import SimpleNamespace

import pytest
import torch
from torch import nn, tensor
from torch.utils.checkpoint import checkpoint

import heter_ps
from heter_ps.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    SparseOptimizer,
    TableConfig,
)
from tables import contents

#: Rows are minus the sum of their gradients.
TALLY = {"optimizer": heter_ps.SGD(lr=1), "init": 0.0}


def test_backward_collects_and_step_applies_once():
    module = Embedding(1, **TALLY)
    optimizer = SparseOptimizer(module)
    module(tensor([1, 1])).sum().backward()
    assert contents(module.table) == {1: [0]}
    optimizer.step()
    optimizer.step()
    assert contents(module.table) == {1: [-2]}


@pytest.mark.parametrize("who", ["optimizer", "module"])
def test_zero_grad_drops_the_gradients(who):
    module = Embedding(1, **TALLY)
    optimizer = SparseOptimizer(module)
    module(tensor([1])).sum().backward()
    {"optimizer": optimizer, "module": module}[who].zero_grad()
    optimizer.step(lambda: module(tensor([2])).sum().backward())
    assert contents(module.table) == {1: [0], 2: [-1]}


def test_evaluation_and_freezing_create_no_rows():
    module, keys = EmbeddingBag(2, seed=5), tensor([[1, 2]])
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert module(keys).tolist() == [
                heter_ps.Table(2, seed=5).pull([1, 2]).mean(0).tolist()
            ]
    assert not module.eval()(keys).any()
    assert not module.train().requires_grad_(False)(keys).requires_grad
    assert len(module.table) == 0
    assert module.requires_grad_()(keys).all()


def test_the_caller_may_reuse_its_tensors_before_the_step():
    module = EmbeddingBag(1, mode="sum", **TALLY)
    inputs, grad = (tensor([1, 2]), tensor([0, 1]), tensor([1.0, 2.0])), torch.ones(2, 1)
    module(*inputs).backward(grad)
    for used in (*inputs, grad):
        used.zero_()
    SparseOptimizer(module).step()
    assert contents(module.table) == {1: [-1], 2: [-2]}


@pytest.mark.parametrize("count", [2, 70_000])
def test_the_caller_may_reuse_its_keys_before_the_backward_pass(count):
    module, keys = Embedding(1, **TALLY), torch.arange(count) % 2 + 1
    rows, grad = module(keys), torch.ones(count, 1)
    keys.zero_()
    rows.backward(grad)
    grad.zero_()
    SparseOptimizer(module).step()
    assert contents(module.table) == {1: [-count / 2], 2: [-count / 2]}


def test_large_passes_of_changing_sizes_keep_their_own_gradients():
    module, total = Embedding(1, **TALLY), 0
    optimizer = SparseOptimizer(module)
    for counts in ([90_000, 70_000], [70_000, 90_000, 80_000], [80_000]):
        for factor, count in enumerate(counts, 1):
            module(torch.ones(count, dtype=torch.int64)).backward(
                torch.full((count, 1), 1.0 * factor)
            )
            total += factor * count
        optimizer.step()
        assert contents(module.table) == {1: [-total]}


def test_offsets_may_be_strided_and_their_flag_a_number():
    module = EmbeddingBag(2, include_last_offset=1)
    keys, offsets = tensor([1, 2, 3]), tensor([0, 9, 1, 9, 3])[::2]
    assert module(keys, offsets).tolist() == module(keys, offsets.int()).tolist()
    assert module(keys, offsets)[0].tolist() == module.table.lookup([1])[0].tolist()


def test_padding_has_no_row():
    module = Embedding(2, padding_idx=0)
    module(tensor([[0, 5]])).sum().backward()
    SparseOptimizer(module).step()
    assert module.table.keys().tolist() == [5]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 1, 2)])
@pytest.mark.parametrize("padding", [None, 0])
def test_keys_may_have_any_shape(shape, padding):
    module = Embedding(4, padding_idx=padding)
    rows = module(torch.ones(shape, dtype=torch.int32))
    assert rows.shape == (*shape, 4)
    rows.relu_().sum().backward()
    SparseOptimizer(module).step()


def test_modules_that_share_a_table_make_one_update():
    plain, bag = Embedding(1, heter_ps.Adagrad(lr=1), init=0.0), EmbeddingBag(1)
    bag.table = plain.table
    (plain(tensor([1])).sum() - 4 * bag(tensor([[1, 2]])).sum()).backward()
    SparseOptimizer(nn.ModuleList([plain, bag])).step()
    assert contents(plain.table) == {1: [1], 2: [1]}


@pytest.mark.parametrize("bad", range(3))
def test_a_nan_in_one_module_changes_no_table(bad):
    modules = nn.ModuleList(Embedding(1, **TALLY) for _ in range(3))
    optimizer = SparseOptimizer(modules)
    for number, module in enumerate(modules):
        module(tensor([7])).backward(tensor([[torch.nan if number == bad else 1.0]]))
    with pytest.raises(ValueError, match="key 7 sums to NaN"):
        optimizer.step()
    optimizer.step()
    assert [contents(module.table) for module in modules] == [{7: [0]}] * 3


def test_the_seed_comes_from_torch():
    def first_rows():
        torch.manual_seed(3)
        return [Embedding(4)(tensor(1)).tolist() for _ in range(2)]

    users, items = first_rows()
    assert users != items and first_rows() == [users, items]
    assert Embedding(4, seed=9)(tensor(1)).tolist() == heter_ps.Table(4, seed=9).pull(1).tolist()


def test_the_optimizer_sets_the_tables_hyperparameters():
    module = Embedding(1, heter_ps.Adam(), init=0.0)
    table = heter_ps.Table(1, heter_ps.Adam(lr=0.5, betas=(0.5, 0.75)), init=0.0)
    optimizer = SparseOptimizer(module, lr=0.5)
    optimizer.param_groups[0]["betas"] = (0.5, 0.75)
    for grad in (1.0, -3.0):
        module(tensor(1)).backward(tensor([grad]))
        optimizer.step()
        table.push(1, [grad])
    assert contents(module.table) == contents(table)


def test_ftrl_warms_up_from_a_rate_of_zero():
    module = Embedding(1, heter_ps.Ftrl(), init=0.0)
    optimizer = SparseOptimizer(module)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step)
    for has_moved in (False, True):
        optimizer.step(lambda: module(tensor(1)).backward())
        schedule.step()
        assert module.table.lookup(1).any() == has_moved


def test_a_loader_may_turn_bags_into_lists_and_a_collection_ages_together():
    module = EmbeddingBagCollection([TableConfig(n, 1) for n in "ab"], expire_after_days=1, init=1)
    batch = {"a": (tensor([50, 80, 90]), tensor([0, 2, 2])), "b": [4, 5, 6]}
    (loaded,) = torch.utils.data.DataLoader([batch], batch_size=None)
    assert module(loaded).values().tolist() == [[2, 1], [0, 1], [1, 1]]
    module.table.advance_days(2)
    assert module.table.shrink() == 6


def test_an_overflow_does_not_reach_the_next_step():
    module, scaler = Embedding(1, **TALLY), torch.amp.GradScaler("cpu")
    optimizer = SparseOptimizer(module)
    for factor in (torch.inf, 1, None):
        if factor:
            scaler.scale(module(tensor([1])).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert contents(module.table) == {1: [-1]}


def test_gradients_that_nothing_applies_warn():
    module = Embedding(1)
    with pytest.warns(UserWarning, match="SparseOptimizer"):
        for _ in range(100):
            module(tensor(1)).sum().backward()


def under_autocast(model, keys):
    with torch.autocast("cpu", torch.bfloat16):
        return model(keys)


@pytest.mark.parametrize(
    "call",
    [
        under_autocast,
        lambda model, keys: model.double()(keys),
        lambda model, keys: checkpoint(model, keys, use_reentrant=False),
        lambda model, keys: torch.compile(model, backend="aot_eager")(keys),
    ],
    ids=["autocast", "double", "checkpoint", "compile"],
)
def test_it_trains_inside_torchs_wrappers(call):
    model = nn.Sequential(Embedding(1, **TALLY), nn.Linear(1, 1))
    nn.init.constant_(model[1].weight, 3)
    call(model, tensor([4, 4])).sum().backward()
    SparseOptimizer(model).step()
    assert contents(model[0].table) == {4: [-6]}


class Elsewhere(torch.Tensor):
    """Stands for keys on an accelerator: they name another device, and copy to the host."""

    device = torch.device("meta")

    def numpy(self, *, force=False):
        assert force
        return self.as_subclass(torch.Tensor).numpy()


def test_results_go_to_the_device_of_the_input():
    keys = tensor([[1, 2]]).as_subclass(Elsewhere)
    collection = EmbeddingBagCollection([TableConfig("a", 2)])
    for rows in (Embedding(2)(keys), EmbeddingBag(2)(keys), collection({"a": keys})["a"]):
        assert rows.device == keys.device


class Model(nn.Module):
    def __init__(self, rule=None):
        super().__init__()
        options = {"admit_after": 2, "max_rows": 20, "eviction": "lru"}
        self.plain = Embedding(4, rule or heter_ps.Adam(), **options)
        self.pooled = EmbeddingBagCollection([TableConfig("a", 1), TableConfig("b", 3)])
        self.head = nn.Linear(4, 1)

    def forward(self, keys):
        return self.head(self.plain(keys) + self.pooled({"a": keys, "b": -keys}).values())


def train(model, optimizer, steps):
    for step in steps:
        keys = torch.randint(30 + 3 * step, (12,), generator=torch.Generator().manual_seed(step))
        model(keys).square().sum().backward()
        optimizer.step()
    return [contents(table) for table in (model.plain.table, *model.pooled.tables.values())]


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def through_state_dicts(run):
    states = through_a_file([part.state_dict() for part in run], weights_only=True)
    model = Model()
    twins = model, SparseOptimizer(model)
    train(*twins, [99])
    for twin, state in zip(twins, states, strict=True):
        twin.load_state_dict(state)
    return twins


@pytest.mark.parametrize(
    "carry",
    [through_state_dicts, copy.deepcopy, lambda run: through_a_file(run, weights_only=False)],
    ids=["state_dict", "deepcopy", "torch.save"],
)
def test_a_copy_goes_on_as_the_model_does(carry):
    model = Model()
    run = model, SparseOptimizer(model, lr=0.3)
    before = train(*run, range(10))
    after = train(*carry(run), range(10, 20))
    assert train(*run, []) == before != after
    assert train(*run, range(10, 20)) == after


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state.pop("plain.table.keys"), "Missing key.*plain.table.keys"),
        (lambda state: state.pop("plain.table.clock"), "Missing key.*plain.table.clock"),
        (lambda state: state.pop("plain.table.state.v"), "'state.v' is missing"),
        (lambda state: state.update({"plain.table.weights": torch.ones(1, 5)}), "'weights' is"),
        (lambda state: state.update({"plain.table.clock": torch.ones(4)}), "'clock' is float32"),
        (lambda state: state["plain.table.keys"].zero_(), "a key twice"),
        (lambda state: state["plain.table.weights"].fill_(torch.nan), "NaN"),
    ],
)
def test_a_state_that_does_not_fit_leaves_the_table(change, cause):
    model = Model()
    before = train(model, SparseOptimizer(model), range(5))
    state = model.state_dict()
    change(state)
    with pytest.raises(RuntimeError, match=cause):
        model.load_state_dict(state)
    assert contents(model.plain.table) == before[0]


def test_a_collection_saves_all_its_tables_together(tmp_path):
    model, twin = Model(), Model()
    saved = train(model, SparseOptimizer(model), range(3))[1:]
    model.pooled.table.save(tmp_path)
    twin.pooled.table.restore(tmp_path)
    assert [contents(table) for table in twin.pooled.tables.values()] == saved
    assert contents(heter_ps.Table.load(tmp_path, name="b")) == saved[1]
    with pytest.raises(ValueError, match="choose one with name="):
        heter_ps.Table.load(tmp_path)


def jagged(names, values, weights=None, **bounds):
    """The methods of a `KeyedJaggedTensor`."""
    fields = {"keys": names, "values": tensor(values), "weights_or_none": weights, **bounds}
    return SimpleNamespace(**{name: (lambda v=value: v) for name, value in fields.items()})


@pytest.mark.parametrize(
    "bounds", [{"lengths": tensor([0, 1, 1, 0, 2, 1])}, {"offsets": tensor([0, 0, 1, 2, 2, 4, 5])}]
)
def test_a_collection_takes_the_types_of_torchrec(bounds):
    pooling = enum.Enum("PoolingType", ["SUM", "MEAN"])
    configs = [
        SimpleNamespace(name="t", embedding_dim=1, feature_names=["a", "b"], pooling=pooling.MEAN),
        SimpleNamespace(name="u", embedding_dim=1, feature_names=["a"], pooling=pooling.SUM),
    ]
    module = EmbeddingBagCollection(configs)
    for table in module.tables.values():
        table.assign(range(6), [[key] for key in range(6)])
    pooled = module(jagged(["b", "unused", "a"], [1, 2, 3, 4, 5], **bounds))
    assert (pooled.keys(), pooled.length_per_key()) == (["a@t", "b", "a@u"], [1, 1, 1])
    assert pooled.values().tolist() == [[3.5, 0, 7], [5, 1, 5]]
    module = EmbeddingBagCollection(configs[1:], init=1.0)
    pooled = module(jagged(["b", "c", "a"], [1, 2, 3, 4, 5], torch.arange(5.0), **bounds))
    assert pooled.to_dict()["a"].tolist() == [[5], [4]]


def test_a_feature_that_the_loss_does_not_use_is_not_pushed():
    module = EmbeddingBagCollection([TableConfig("a", 1), TableConfig("b", 1, admit_after=1)])
    module({"a": tensor([1]), "b": tensor([1])})["a"].sum().backward()
    SparseOptimizer(module).step()
    assert [table.counters().pushes for table in module.tables.values()] == [1, 0]


KEYS = tensor([1, 2, 3])
BAD_BAGS = [
    ((KEYS.float(), tensor([0])), TypeError, "keys must be integers, not torch.float32"),
    ((KEYS.bool(), tensor([0])), TypeError, "keys must be integers, not bool"),
    ((KEYS,), ValueError, "1-D input with offsets"),
    ((KEYS[None], tensor([0])), ValueError, "either a 2-D input"),
    ((KEYS, tensor([0.0])), TypeError, "offsets must be integers"),
    ((KEYS, tensor([1])), ValueError, "offsets must rise from 0 to 3"),
    ((KEYS, tensor([0, 2, 1])), ValueError, "offsets must rise from 0 to 3"),
    ((KEYS, tensor([0, 4])), ValueError, "offsets must rise from 0 to 3"),
    ((KEYS, tensor([0, -1])), ValueError, "offsets must rise from 0 to 3"),
    ((KEYS, tensor([0]), torch.ones(2)), ValueError, "weights have shape"),
    ((KEYS, tensor([0]), tensor([1, torch.nan, 1])), ValueError, "weight 1 is NaN"),
]


@pytest.mark.parametrize(("arguments", "error", "cause"), BAD_BAGS)
def test_bad_bags_name_their_cause_and_create_nothing(arguments, error, cause):
    bag = EmbeddingBag(2, mode="sum")
    collection = EmbeddingBagCollection([TableConfig("good", 2), TableConfig("bad", 2)])
    with pytest.raises(error, match=cause):
        bag(*arguments)
    with pytest.raises(error, match=f"'bad'.*{cause}"):
        collection({"good": KEYS, "bad": arguments})
    assert len(bag.table) == len(collection.table) == 0


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: Embedding(1000, 16), TypeError, "no num_embeddings"),
        (lambda: Embedding(16, sparse=True), TypeError, "no option 'sparse'"),
        (lambda: Embedding(16, padding_idx=0.0), TypeError, "must be integers"),
        (lambda: EmbeddingBag(16, mode="max"), ValueError, "not 'max'"),
        (lambda: EmbeddingBag(2)(KEYS[None], None, torch.ones(1, 3)), ValueError, "mode='sum'"),
        (lambda: EmbeddingBagCollection([]), ValueError, "at least one table"),
        (lambda: EmbeddingBagCollection([TableConfig("a", 1)] * 2), ValueError, "two tables"),
        (lambda: Model().pooled({"a": KEYS}), ValueError, "no feature 'b'"),
        (lambda: Model().pooled(KEYS), TypeError, "expected a KeyedJaggedTensor"),
        (lambda: SparseOptimizer(Model().parameters()), TypeError, "the model itself"),
        (lambda: SparseOptimizer(nn.Linear(1, 1)), ValueError, "no module of heter_ps"),
    ],
)
def test_misuse_is_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
