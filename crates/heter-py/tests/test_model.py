"""`Model` on stored models, and exports of narrower rows. The interop suite has fresh models."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import heter_ps

STORED = Path(__file__).parents[2] / "heter-train/tests/fixtures"
LINES = [line.split(" ", 1)[1] for line in (STORED / "log").read_text().splitlines()]


def printed(release):
    return np.loadtxt(STORED / release / "predictions", np.float32)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_stored_model_gives_the_numbers_that_its_release_printed(release):
    model = heter_ps.Model(STORED / release / "model")
    (column,) = model.columns
    pairs = [dict(pair.split(":") for pair in line.split()) for line in LINES]
    maps = [{int(index): float(value) for index, value in row.items()} for row in pairs]
    for values in (LINES, np.array(LINES), [line.split() for line in LINES], maps):
        predictions = model.predict({column: values, "unused": [object()]})
        assert predictions.dtype == np.float32
        np.testing.assert_array_equal(predictions, printed(release))
    assert model.predict({column: []}).shape == (0,)


def test_refresh_takes_a_new_export_and_keeps_the_last_good_one(tmp_path):
    heter_ps.export(STORED / "0.1/model", tmp_path / "m")
    model = heter_ps.Model(tmp_path)
    asked, version = {model.columns[0]: LINES}, model.version
    assert not model.refresh()
    heter_ps.export(STORED / "0.2/model", tmp_path / "m", overwrite=True)
    np.testing.assert_array_equal(model.predict(asked), printed("0.1"))
    assert model.refresh() and model.version != version
    (file,) = heter_ps.export(STORED / "0.1/model", tmp_path / "m", overwrite=True)
    file.write_bytes(b"")
    with pytest.raises(ValueError, match=r"m_dist0\.safetensors: damaged"):
        model.refresh()
    shutil.rmtree(tmp_path)
    np.testing.assert_array_equal(model.predict(asked), printed("0.2"))


def test_what_is_no_model_or_no_column_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint or export here"):
        heter_ps.Model(tmp_path)
    heter_ps.Table(2).save(tmp_path)
    with pytest.raises(ValueError, match="it holds tables, but no model"):
        heter_ps.Model(tmp_path)
    with pytest.raises(ValueError, match="too small"):
        heter_ps.Model(STORED / "0.2/model", memory_bytes=1000, spill_dir=STORED)
    model = heter_ps.Model(STORED / "0.2/model")
    (column,) = model.columns
    for columns, error, cause in [
        ({"other": [1]}, ValueError, f"the model's are {column}"),
        ([1, 2], TypeError, "a mapping or a DataFrame, not list"),
        ({column: "1:2"}, TypeError, "a list or an array, not str"),
        ({column: [1j]}, TypeError, "cannot hold a complex"),
    ]:
        with pytest.raises(error, match=cause):
            model.predict(columns)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
def test_an_export_of_any_type_loads_as_other_libraries_round_it(dtype, tmp_path):
    import torch

    table, keys = heter_ps.Table(7, name="t"), np.arange(500)
    rows = np.random.default_rng(0).normal(size=(500, 7)) * np.logspace(-9, 4, 500)[:, None]
    rows = rows.astype(np.float32)
    table.assign(keys, rows)
    table.save(tmp_path / "run")
    (file,) = heter_ps.export(tmp_path / "run", tmp_path / "m", dtype=dtype)
    if dtype == "int8":
        scales = np.abs(rows).max(axis=1, keepdims=True) / np.float32(127)
        expected, stored = np.rint(rows / scales) * scales, load_file(file)
        decoded = stored["t.weights"] * stored["t.scales"][:, None]
        np.testing.assert_array_equal(decoded, expected[stored["t.keys"]])
    else:
        expected = torch.tensor(rows).to(getattr(torch, dtype)).float().numpy()
    np.testing.assert_array_equal(heter_ps.Table.load(tmp_path / "m").lookup(keys), expected)
    with pytest.raises(ValueError, match="float32, float16, bfloat16 or int8, not 'half'"):
        heter_ps.export(tmp_path / "run", tmp_path / "m", dtype="half")
