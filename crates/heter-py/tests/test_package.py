"""The package as it is installed, its example and its manual."""

import re
import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import heter_ps

CRATE = Path(__file__).parents[1]


def test_it_imports_without_torch():
    program = "import sys, heter_ps; heter_ps.Table(2).pull([1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_wheel_is_typed_and_tied_to_no_python_or_torch():
    wheel = metadata.distribution("heter-ps")
    assert wheel.version == heter_ps.__version__
    assert "-abi3-" in wheel.read_text("WHEEL")
    assert [need for need in wheel.requires if "extra" not in need] == ["numpy>=1.24"]
    assert {"py.typed", "_native.pyi"} <= {file.name for file in wheel.files}


def test_the_stub_matches_the_native_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "heter_ps._native"]
    subprocess.run(command, check=True, cwd=tmp_path)


@pytest.mark.parametrize("module", [heter_ps, heter_ps.torch])
def test_every_public_item_is_documented(module):
    for name in module.__all__:
        item = getattr(module, name)
        # A dataclass without a docstring is given its signature as one.
        assert item.__doc__ and not item.__doc__.startswith(f"{name}("), name
        for member, value in vars(item).items():
            if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                assert value.__doc__ or member == "extra_repr", f"{name}.{member}"


@pytest.mark.parametrize(
    "page", ["README.md", "../../README.md", "../../docs/pytorch.md", "../../docs/optimizers.md"]
)
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (CRATE / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": "manual"})


def recommend(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["movielens.py", *map(str, arguments)])
    runpy.run_path(str(CRATE / "examples/movielens.py"), run_name="__main__")


def test_the_example_recommends_by_taste(tmp_path, monkeypatch, capsys):
    # Users like the films whose id is as odd or even as their own, so no film is more popular.
    random = np.random.default_rng(0)
    lines = [
        f"u{user},{2 * film + user % 2},5,,"
        for user in range(100)
        for film in random.choice(50, 30, replace=False)
    ]
    (tmp_path / "ratings.csv").write_text("\n".join(["userId,movieId,rating,,", *lines]))
    titles = [f'{film},"{"Odd" if film % 2 else "Even"}, The"' for film in range(100)]
    (tmp_path / "movies.csv").write_text("\n".join(["movieId,title", *titles]))
    for epochs in (5, 15):
        options = "--user", "u1", "--epochs", epochs, "--checkpoint", tmp_path / "run"
        recommend(monkeypatch, tmp_path, *options)
        printed = capsys.readouterr().out
    ours, popular = map(float, re.findall(r"recall at 10: (.*) \(.* (.*)\)", printed)[0])
    assert printed.startswith("epoch 6") and ours > 2 * popular
    assert printed.count("Odd, The") == 10


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item\n1,2", "must have the columns userId, movieId"),
        ("userId,movieId,rating\n1,2,3\n1,,3", "ratings.csv:3: it lacks one of"),
        ("userId,movieId,rating\n", "fewer than 10 ratings"),
    ],
)
def test_the_example_names_a_bad_file(text, cause, tmp_path, monkeypatch):
    (tmp_path / "ratings.csv").write_text(text)
    with pytest.raises(SystemExit, match=cause):
        recommend(monkeypatch, tmp_path)
