"""The options of a table, and their checks."""

from __future__ import annotations

import json
import numbers
import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np

from heter_ps._optimizers import Adagrad, Optimizer

#: The name of a table that is given none.
DEFAULT_NAME = "table"

#: The name of a built-in rule or the JSON of a program, and the hyperparameters.
Rule = tuple[str, dict[str, float]]


@dataclass(frozen=True)
class Normal:
    """First values from a bell around zero, which ends at 3.46 times `std`."""

    std: float = 0.01


@dataclass(frozen=True)
class Uniform:
    """First values that are uniform between two bounds."""

    low: float
    high: float


class StorageOptions(TypedDict, total=False):
    """The keywords that say how rows are kept. `None` stands for the default."""

    #: The type of the stored weights: "float32", the default, "bfloat16" or "float16", also as a
    #: type of torch or NumPy. Pulls, gradients and the optimizer's state stay float32.
    dtype: object
    #: The most host memory that the table takes in each process, with its index and buffers. Rows
    #: beyond that lie in a scratch file. It changes no result.
    memory_bytes: int | None
    #: The folder of that file, on a disk. The default is the system's temporary folder.
    spill_dir: str | os.PathLike[str] | None
    #: The most memory that its rows take on a GPU. The others lie on the host. The default is
    #: `memory_bytes`, and without that the GPU holds them all.
    cache_bytes: int | None


#: A dtype, unless that is left to a checkpoint, and the JSON of the budgets.
Storage = tuple[str | None, str]


class TableOptions(StorageOptions, total=False):
    """The keywords of `StorageOptions`, and those that shape a table's rows and their life."""

    #: The first values of a row: a distribution or a constant. The default is `Normal(0.01)`.
    init: Normal | Uniform | float | None
    #: The most rows that the table holds, over all its shards and ranks.
    max_rows: int | None
    #: The same limit, as the bytes of whole rows with their keys and state.
    max_bytes: int | None
    #: Which rows make way at the limit: the least recently used, the least often pushed, or by
    #: default none, so that `TableFullError` is raised. Rows pulled since the last push go last.
    eviction: Literal["lru", "lfu", "refuse"] | None
    #: The fewest rows to evict at a time. The default is a 32nd of the limit, and under LRU at most
    #: 1,024.
    evict_at_once: int | None
    #: A key gets its row in the push that brings its occurrences to this. Until then it reads as
    #: zeros. Gradients that were taken at those zeros are dropped, that push's too.
    admit_after: int | None
    #: The most keys that are counted for admission. Beyond it, those seen longest ago start over.
    #: The default is the table's limit, and without one its rows or ten million, whichever is more.
    max_waiting: int | None
    #: `shrink` removes the rows that so many of the table's pushes have passed by.
    expire_after_steps: int | None
    #: `shrink` removes the rows that no push has reached in so many days of `advance_days`.
    expire_after_days: int | None
    #: Scales each row's summed gradient down to this Euclidean norm, if it is longer.
    clip: float | None
    #: Whether a push with a NaN, infinite or huge sum is skipped and counted, and not an error.
    skip_bad_pushes: bool | None
    #: Whether a push reloads offloaded optimizer state, as by default, or is an error.
    reload_on_push: bool | None
    #: Whether the keys of evicted and expired rows are kept for `take_evicted`.
    report_evicted: bool | None
    #: Whether changes are tracked, as `save(delta=True)` needs. A changed row takes 23 bytes.
    track_changes: bool | None


class Description(TypedDict):
    """A table's settings as the native code takes and gives them."""

    name: str
    dim: int
    optimizer: Rule
    scalar_optimizer: Rule | None
    #: The JSON in which a checkpoint keeps them.
    options: str
    #: The JSON of the budgets, which a checkpoint does not keep.
    tiers: str


def describe_table(
    name: str, dim: int, optimizer: Optimizer | None, options: Mapping[str, Any]
) -> Description:
    """Checks the types of a table's settings. The native code checks how they go together."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    given = _given(options, TableOptions.__annotations__)
    dtype, tiers = _storage(given)
    return {
        "name": name,
        "dim": as_count("dim", dim),
        "optimizer": as_rule(Adagrad(lr=0.05) if optimizer is None else optimizer),
        "scalar_optimizer": None,
        "options": json.dumps({**_saved_form(given), "dtype": dtype or "float32"}),
        "tiers": tiers,
    }


def describe_storage(options: Mapping[str, Any]) -> Storage:
    return _storage(_given(options, StorageOptions.__annotations__))


def _given(options: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    for option in options.keys() - known.keys():
        raise TypeError(f"there is no option {option!r} (a table has: {', '.join(known)})")
    return {option: value for option, value in options.items() if value is not None}


def _storage(given: Mapping[str, Any]) -> Storage:
    budgets = given.keys() & {"memory_bytes", "cache_bytes"}
    tiers: dict[str, Any] = {option: as_count(option, given[option]) for option in budgets}
    if "spill_dir" in given:
        if not isinstance(given["spill_dir"], str | os.PathLike):
            raise TypeError(f"spill_dir must be a path, not {type(given['spill_dir']).__name__}")
        tiers["spill_dir"] = os.path.abspath(given["spill_dir"])
    if (dtype := given.get("dtype")) is None:
        return None, json.dumps(tiers)
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in ("float32", "bfloat16", "float16"):
        raise ValueError(f"dtype must be 'float32', 'bfloat16' or 'float16', not {dtype!r}")
    return name, json.dumps(tiers)


def as_rule(optimizer: Optimizer) -> Rule:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be like heter_ps.Adagrad(lr=0.05), not {optimizer!r}")
    return optimizer._rule()


def as_count(name: str, value: Any, *, least: int = 0, bits: int = 64) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    count = operator.index(value)
    if not least <= count < 2**bits:
        raise ValueError(f"{name} is {count}, but must be at least {least} and below 2**{bits}")
    return count


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not abs(float(value)) <= float(np.finfo(np.float32).max):
        raise ValueError(f"{name} is {value}, but must be a finite float32")
    return float(value)


def _saved_form(given: Mapping[str, Any]) -> dict[str, Any]:
    saved: dict[str, Any] = {
        flag: as_flag(flag, given.get(flag, False))
        for flag in ("skip_bad_pushes", "report_evicted", "track_changes")
    }
    reloads = as_flag("reload_on_push", given.get("reload_on_push", True))
    saved["refuse_push_if_offloaded"] = not reloads
    saved["init"] = _init(given.get("init", Normal()))
    saved["expiry"] = _one_of(given, "expire_after_", steps=64, days=32)
    for option, bits in (("evict_at_once", 64), ("admit_after", 32), ("max_waiting", 64)):
        if option in given:
            saved[option] = as_count(option, given[option], bits=bits)
    if "clip" in given:
        saved["clip"] = as_real("clip", given["clip"])
    eviction = given.get("eviction", "refuse")
    if eviction not in ("lru", "lfu", "refuse"):
        raise ValueError(f"eviction must be 'lru', 'lfu' or 'refuse', not {eviction!r}")
    if limit := _one_of(given, "max_", rows=64, bytes=64):
        saved["limit"] = [limit, eviction]
    elif given.keys() & {"eviction", "evict_at_once"}:
        raise ValueError("eviction needs a limit: give max_rows or max_bytes")
    return saved


def _init(init: Any) -> dict[str, Any]:
    if isinstance(init, Normal):
        return {"normal": {"std": as_real("std", init.std)}}
    if isinstance(init, Uniform):
        return {"uniform": {"low": as_real("low", init.low), "high": as_real("high", init.high)}}
    return {"constant": as_real("init", init)}


def _one_of(given: Mapping[str, Any], prefix: str, **bits: int) -> dict[str, int] | None:
    """The count of an option that comes in several units, under its unit."""
    counts = {
        unit: as_count(prefix + unit, given[prefix + unit], bits=bits[unit])
        for unit in bits
        if prefix + unit in given
    }
    if len(counts) > 1:
        raise ValueError(f"give only one of {' and '.join(prefix + unit for unit in counts)}")
    return counts or None
