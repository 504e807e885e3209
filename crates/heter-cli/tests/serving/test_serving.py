"""NVIDIA's `tritonclient`, `curl` and `heter_ps.Model` get the numbers of `heter-ps predict`.

`cargo xtask test interop` installs the client and the package, and names the binary in HETER_PS.
"""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import heter_ps
import heter_ps.torch as H

PAGE = (Path(__file__).parents[4] / "docs/serving.md").read_text()


def run(*args, cwd):
    command = [os.environ["HETER_PS"], *map(str, args)]
    return subprocess.run(command, check=True, cwd=cwd, stdout=subprocess.PIPE, text=True).stdout


def predicted(*args, cwd):
    return np.array(run("predict", *args, cwd=cwd).split(), np.float32)


@contextlib.contextmanager
def serving(folder):
    command = [os.environ["HETER_PS"], "serve", folder, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.fullmatch(r"listening on (.*)\n", server.stderr.readline())[1]
        finally:
            server.terminate()
    assert server.returncode == 0


def tensor(name, values, binary):
    made = triton.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
    return made.set_data_from_numpy(values, binary_data=binary)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a DeepFM in `run`, the columns of many types that it knows, and its numbers."""
    folder, random, rows = tmp_path_factory.mktemp("trained"), np.random.default_rng(0), 1500
    frame = pd.DataFrame(
        {
            "click": random.integers(0, 2, rows),
            "user_id": 2**63 + random.integers(0, 50, rows).astype(np.uint64),
            "shop_id": pd.array(random.choice([2**62 + 1, 2**62 + 2, None], rows), "Int64"),
            "city": random.choice(["Zürich", "東京", 'a,"b"', None], rows),
            "price": random.choice([0.1, 0.3, 2.5, 17.0, 1e-7], rows).astype(np.float32),
            "score": random.choice([np.nan, -0.25, 0.7, 1e20], rows),
            "mobile": random.random(rows) < 0.5,
            "day": pd.to_datetime(random.choice(["2024-01-02", "2024-03-04", None], rows)),
            "tags": [["a", "b c", "d,e"][:count] for count in random.integers(0, 4, rows)],
        }
    )
    frame.to_csv(folder / "log.csv", index=False)
    flags = "--model", "deepfm", "--list", "tags", "--lr", 0.1, "--out", "run"
    run("train", "log.csv", *flags, cwd=folder)
    return folder, frame, predicted("run", "log.csv", cwd=folder)


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_the_numbers_of_predict(trained, binary):
    folder, frame, expected = trained
    texts = pd.read_csv(folder / "log.csv", dtype=str, keep_default_na=False)
    columns = {name: texts[name].to_numpy(object) for name in texts}
    # JSON has no NaN.
    typed = ["user_id", "price", "mobile", *(["score"] if binary else [])]
    columns |= {name: frame[name].to_numpy() for name in typed}
    with serving(folder / "run") as address, triton.InferenceServerClient(address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("model") and not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_config("model")["output"][0]["data_type"] == "TYPE_FP32"
        metadata = client.get_model_metadata("model")
        inputs = [tensor(one["name"], columns[one["name"]], binary) for one in metadata["inputs"]]
        assert len(inputs) == 8
        outputs = None if binary else [triton.InferRequestedOutput("prediction", False)]
        answer = client.infer("model", inputs, metadata["versions"][0], outputs, request_id="7")
        np.testing.assert_array_equal(answer.as_numpy("prediction"), expected, strict=True)
        assert answer.get_response()["id"] == "7"
        with pytest.raises(InferenceServerException, match="needs the columns city"):
            client.infer("model", inputs[1:])


def test_a_model_in_the_process_gets_them_from_a_frame_and_from_lists(trained):
    folder, frame, expected = trained
    model = heter_ps.Model(folder / "run")
    lists = {name: frame[name].tolist() for name in frame} | {"price": list(frame["price"].array)}
    for columns in (frame, lists, frame.convert_dtypes(), frame.astype({"city": "category"})):
        np.testing.assert_array_equal(model.predict(columns), expected, strict=True)
    np.testing.assert_array_equal(model.predict(frame[::-7]), expected[::-7])
    with pytest.raises(TypeError, match="column 'city' cannot hold a list"):
        model.predict(frame.assign(city=frame["tags"]))


def test_tritonclient_gets_the_rows_of_a_pytorch_module(tmp_path):
    users = H.Embedding(6, name="users")
    optimizer = H.SparseOptimizer(users)
    users(torch.tensor([3, -1])).square().sum().backward()
    optimizer.step()
    H.save(tmp_path, users, optimizer)
    keys = np.array([-1, 4, 3])
    with serving(tmp_path) as address, triton.InferenceServerClient(address) as client:
        for asked, binary in [(keys, True), (keys, False), (keys.view(np.uint64), False)]:
            answer = client.infer("table.users", [tensor("keys", asked, binary)])
            np.testing.assert_array_equal(answer.as_numpy("rows"), users.table.lookup(keys))
            assert answer.as_numpy("found").tolist() == [True, False, True]


def test_the_manuals_commands_and_code_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(os.environ['HETER_PS']).parent}:{os.environ['PATH']}")
    first, ask = re.findall(r"```sh\n(.*?)```", PAGE, re.S)[:2]
    subprocess.run(["sh", "-ec", first.split("heter-ps serve")[0]], check=True)
    with serving("run") as address:
        ask = ask.replace("127.0.0.1:8000", address).replace("curl", "curl --noproxy '*'")
        answer = json.loads(subprocess.check_output(["sh", "-ec", ask]))
        code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S))
        exec(code.replace("127.0.0.1:8000", address), {})
    shown = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.S)[1])
    numbers = answer["outputs"][0].pop("data")
    assert shown["outputs"][0].pop("data") == pytest.approx(numbers, abs=0.01) and shown == answer
    assert capsys.readouterr().out.splitlines() == [str(np.float32(numbers))] * 2
