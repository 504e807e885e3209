"""Other programs read what `heter-ps` writes: the safetensors package, and Paddle 2.6.2.

`cargo xtask test interop` installs both and names the binary in HETER_PS.
"""

import json
import os
import re
import subprocess
import zlib
from pathlib import Path

import numpy as np
import paddle
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[4]
# A delta with CTR rows, the keys 0 and 2**64 - 1, and fewer rows than ranks.
FIXTURE = ROOT / "crates/heter-ps/tests/fixtures/format-1"


def heter_ps(*args):
    subprocess.run([os.environ["HETER_PS"], *map(str, args)], check=True)


def documented(page, name):
    """The function `name` from the Python examples of a page."""
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        exec(code, names)
    return names[name]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    examples = np.random.default_rng(0).integers(0, [2, 3000, 500], (4000, 3))
    lines = [f"{click},u{user},i{item}\n" for click, user, item in examples]
    (folder / "clicks.csv").write_text("click,user,item\n" + "".join(lines))
    heter_ps("train", folder / "clicks.csv", "--model", "deepfm", "--out", folder / "run")
    return folder / "run"


@pytest.fixture(params=["trained", "fixture"])
def checkpoint(request, trained):
    return max((trained if request.param == "trained" else FIXTURE).glob("checkpoint-*"))


def manifest(checkpoint):
    return json.loads((checkpoint / "manifest.json").read_text())


def model(checkpoint):
    """What an export must hold, read from the checkpoint without heter-ps. Keys rise."""
    tensors = {}
    for file in manifest(checkpoint)["tensor_files"]:
        tensors |= load_file(checkpoint / file["name"])
    tensors = {name: value for name, value in tensors.items() if not name.startswith("optimizer.")}
    for table in manifest(checkpoint)["tables"]:
        rows = documented("checkpoints.md", "read_table")(checkpoint, table["name"])
        assert len(rows["keys"]) == table["rows"] > 0
        head = ["ctr.show", "ctr.click", "scalar.weights"] if "ctr.show" in rows else []
        tensors[f"{table['name']}.keys"] = rows["keys"].view(np.int64)
        tensors[f"{table['name']}.weights"] = np.hstack([rows[f] for f in [*head, "weights"]])
    return bits(tensors)


def bits(tensors):
    tensors = dict(tensors)
    for table in [name.removesuffix(".keys") for name in tensors if name.endswith(".keys")]:
        order = np.argsort(tensors[f"{table}.keys"])
        for name in (f"{table}.keys", f"{table}.weights"):
            tensors[name] = tensors[name][order]
    return {name: (value.dtype, value.shape, value.tobytes()) for name, value in tensors.items()}


@pytest.mark.parametrize("ranks", [1, 2, 12])
def test_paddle_merges_an_export_exactly(checkpoint, ranks, tmp_path):
    assert paddle.__version__ == "2.6.2"
    heter_ps("export", checkpoint, "--to", tmp_path / "m", "--format", "paddle", "--ranks", ranks)
    assert len(list(tmp_path.glob("*.pdparams"))) == ranks
    assert bits(documented("export.md", "load_paddle")(str(tmp_path / "m"))) == model(checkpoint)


def test_paddle_load_reads_one_rank(checkpoint, tmp_path):
    heter_ps("export", checkpoint, "--to", tmp_path / "m", "--format", "paddle")
    loaded = paddle.load(str(tmp_path / "m_dist0.pdparams"), return_numpy=True)
    assert bits(loaded) == model(checkpoint)


@pytest.mark.parametrize("name", ["net.pdparams", "net.pdopt"])
def test_what_paddle_saves_imports(name, tmp_path):
    net = paddle.nn.Sequential(paddle.nn.Embedding(9, 4), paddle.nn.Linear(4, 3))
    rate = paddle.optimizer.lr.StepDecay(0.1, step_size=2)
    optimizer = paddle.optimizer.Adam(rate, parameters=net.parameters())
    net(paddle.to_tensor([1, 5])).sum().backward()
    optimizer.step()
    state = (net if name.endswith("pdparams") else optimizer).state_dict()
    paddle.save(state, str(tmp_path / name))
    heter_ps("import", tmp_path / name, "--to", tmp_path / "run")
    expected = {key: value.numpy() for key, value in state.items() if key != "LR_Scheduler"}
    assert expected and model(tmp_path / "run/checkpoint-00000001") == bits(expected)


def test_safetensors_reads_an_export(checkpoint, tmp_path):
    heter_ps("export", checkpoint, "--to", tmp_path / "m")
    assert bits(load_file(tmp_path / "m_dist0.safetensors")) == model(checkpoint)


def owner_hash(key):
    x = (key + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_checksums_and_ranges_are_as_specified(checkpoint):
    first, rest = (checkpoint / "manifest.json").read_bytes().split(b"\n", 1)
    assert first.decode() == f'{{"crc32": "{zlib.crc32(rest):08x}",'
    for file in manifest(checkpoint)["tensor_files"]:
        assert zlib.crc32((checkpoint / file["name"]).read_bytes()) == file["crc32"]
    sections = [s for table in manifest(checkpoint)["tables"] for s in table["sections"].values()]
    shards = [(section["fields"], file) for section in sections for file in section["files"]]
    assert shards
    for fields, file in shards:
        raw = (checkpoint / file["name"]).read_bytes()
        header = raw[: 8 + int.from_bytes(raw[:8], "little")]
        assert (len(raw), zlib.crc32(header)) == (file["bytes"], file["header_crc32"])
        with safe_open(checkpoint / file["name"], "numpy") as shard:
            columns = [shard.get_tensor(name) for name in ["keys", *(f["name"] for f in fields)]]
            notes = shard.metadata()
        step = int(notes["block_rows"])
        starts = range(0, file["rows"], step)
        blocks = [b"".join(column[at : at + step].tobytes() for column in columns) for at in starts]
        assert " ".join(f"{zlib.crc32(block):08x}" for block in blocks) == notes["block_crc32"]
        hashes = [owner_hash(key) for key in columns[0].tolist()]
        assert file["first_hash"] <= min(hashes) <= max(hashes) <= file["last_hash"]
