"""`Model`: a model of `heter-ps train`, in this process."""

from __future__ import annotations

import datetime
import decimal
import json
import uuid
from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from heter_ps import _native
from heter_ps._arrays import Floats
from heter_ps._options import as_count

if TYPE_CHECKING:
    from _typeshed import StrPath

Column = list[str | float] | NDArray[Any]

_SPELLED = (int, np.integer, np.bool_, decimal.Decimal, datetime.date, datetime.time, uuid.UUID)


class Model:
    """A model that `heter-ps train` has saved, or its export, without optimizer state.

    It gives the numbers of `heter-ps predict`. Any number of threads may call it at once.

    Args:
        dir: A folder of checkpoints, of which the newest is taken, or an export.
        memory_bytes: A budget for the tables. The rows beyond it lie in a scratch file.
        spill_dir: The folder of that file, on a disk. The default is the system's temporary one.

    Raises:
        FileNotFoundError: If nothing is saved there.
        ValueError: If it is damaged, or holds tables but no such model.
    """

    def __init__(
        self, dir: StrPath, *, memory_bytes: int | None = None, spill_dir: StrPath | None = None
    ) -> None:
        if memory_bytes is not None:
            memory_bytes = as_count("memory_bytes", memory_bytes)
        elif spill_dir is not None:
            raise ValueError("spill_dir needs memory_bytes")
        self._native = _native.Model(dir, memory_bytes, spill_dir)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it predicts from."""
        return self._native.columns()

    @property
    def version(self) -> str:
        """The number of its checkpoint, or the id of its export."""
        return self._native.version()

    def refresh(self) -> bool:
        """Moves on to the newest save in its folder, and says whether there was one.

        Raises:
            ValueError: If that save is damaged. The model keeps the last good version.
        """
        return self._native.refresh()

    def predict(self, columns: Any) -> Floats:
        """Each row's probability, or its label if the model was trained with `--loss squared`.

        Args:
            columns: A mapping from names to lists or arrays, or a DataFrame of pandas, Polars or
                PyArrow. Values are as in the training data; `None` and NaN are missing ones.
                Columns that the model does not use are left out.

        Raises:
            ValueError: If a column is missing or of another length, or a value does not suit it.
        """
        used = []
        for name, values in _items(columns):
            takes_lists = self._native.takes_lists(name) if isinstance(name, str) else None
            if takes_lists is not None:
                used.append((name, _column(name, values, takes_lists)))
        return self._native.predict(used)

    def __repr__(self) -> str:
        return f"Model(version={self.version!r}, columns={self.columns!r})"


def _items(frame: Any) -> Iterable[tuple[Any, Any]]:
    if hasattr(frame, "items"):
        return list(frame.items())
    names = getattr(frame, "column_names", None) or getattr(frame, "columns", None)
    if names is None:
        raise TypeError(f"columns must be a mapping or a DataFrame, not {type(frame).__name__}")
    return [(name, frame[name]) for name in names]


def _column(name: str, values: Any, takes_lists: bool) -> Column:
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise TypeError(f"column {name!r} must be a list or an array, not {type(values).__name__}")
    dtype = getattr(values, "dtype", None)
    # NumPy would make floats of whole numbers with gaps, and round large ids.
    is_plain = isinstance(dtype, np.dtype) or "float" in str(dtype).lower()
    if np.ma.isMaskedArray(values):
        values = np.ma.asarray(values).tolist()
    elif is_plain or hasattr(values, "__dlpack__"):
        values = np.asarray(values)
        if values.ndim == 0:
            raise TypeError(f"column {name!r} must be a list or an array, not one value")
        if values.ndim == 1 and values.dtype.kind in "iuf":
            kind = values.dtype.kind
            size = 4 if kind == "f" and values.itemsize <= 4 else 8
            return np.require(values, f"{kind}{size}", ["C", "A"])
    elif hasattr(values, "to_pylist"):
        values = values.to_pylist()
    return [value if type(value) is str else _cell(name, value, takes_lists) for value in values]


def _cell(name: str, value: Any, takes_lists: bool) -> str | float:
    """`value` as a file would have it. A float is left for the native half to spell."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, str | float):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.floating):
        # A float32 has the digits that it was made of, unless that would round an id.
        return float(value) if float(value).is_integer() else float(str(value))
    if isinstance(value, np.datetime64):
        return "" if np.isnat(value) else str(value.astype("datetime64[us]").item())
    if isinstance(value, _SPELLED):
        return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
    if not (takes_lists and isinstance(value, Mapping | list | tuple | np.ndarray)):
        raise TypeError(f"column {name!r} cannot hold a {type(value).__name__}")

    def text(item: Any) -> str:
        cell = _cell(name, item, False)
        return cell if isinstance(cell, str) else "" if cell != cell else repr(float(cell))

    if isinstance(value, Mapping):
        items = [f"{text(key)}:{text(weight)}" for key, weight in value.items()]
    else:
        items = [text(item) for item in value]
    return json.dumps(items, ensure_ascii=False)
