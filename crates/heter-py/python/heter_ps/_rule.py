"""`Rule`: an optimizer that is written in Python, and runs without it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn, Self
from weakref import WeakValueDictionary

from heter_ps import _native
from heter_ps._optimizers import Optimizer, built_in
from heter_ps._options import as_flag, as_real
from heter_ps._trace import Row

#: Names that mean something else on a row, on a rule, or in a torch optimizer's groups.
_RESERVED = {"w", "g", "dim", "params", "name", "update", "hyperparameters", "ranges"}
_RESERVED |= {"per_element", "per_row", "divide_by_show"}

#: The class of each program that this process has traced.
_CLASSES: WeakValueDictionary[str, type[Rule]] = WeakValueDictionary()


class Rule(Optimizer):
    """The base of your own optimizers. `MyRule(lr=0.05)` then works wherever `Adam(lr=0.05)` does.

        class MyRule(heter_ps.Rule):
            hyperparameters = {"lr": 0.01, "beta": 0.9}
            per_element = {"m": 0.0}

            def update(self, row):
                row.m = row.beta * row.m + row.g
                row.w = row.w - row.lr * row.m

    `update` runs once, on symbols, when the first instance is made. What it does becomes a program
    that CPUs and GPUs run, and that checkpoints and pickles keep: they load without the class.
    """

    #: What errors and checkpoints call it. The default is the name of the class.
    name: ClassVar[str]
    #: The default of each number that may change during training.
    hyperparameters: ClassVar[Mapping[str, float]] = {}
    #: The values that some of them may take, such as "[0, 1)" or "(0, inf)".
    ranges: ClassVar[Mapping[str, str]] = {}
    #: State with a value for each element of a row, and with one for the whole row. Each starts at
    #: a number, or at the hyperparameter that is named.
    per_element: ClassVar[Mapping[str, float | str]] = {}
    per_row: ClassVar[Mapping[str, float | str]] = {}
    #: Whether a table of CTR rows divides the gradient by the push's shows first.
    divide_by_show: ClassVar[bool] = False

    _program: ClassVar[str]
    _values: dict[str, Any]

    def __init__(self, lr: float | None = None, **hyperparameters: float) -> None:
        kind = type(self)
        if "_program" not in vars(kind):
            kind._program = _trace(kind)
            _CLASSES[kind._program] = kind
        given = hyperparameters if lr is None else {"lr": lr, **hyperparameters}
        vars(self)["_values"] = dict(kind.hyperparameters)
        vars(self).update(vars(self._with(given)))

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def update(self, row: Row) -> None:
        """Assigns `row.w` and the state, from their old values and the summed gradient `row.g`."""
        raise TypeError(f"{type(self).__name__} must define update(self, row)")

    @property
    def _name(self) -> str:  # type: ignore[override]
        return self.name

    def _settings(self) -> dict[str, Any]:
        return dict(self._values)

    def _with(self, changes: Mapping[str, Any]) -> Self:
        for name in changes.keys() - self._values.keys():
            known = ", ".join(self._values)
            raise TypeError(f"{self.name} has no hyperparameter {name!r} (it has: {known})")
        rule: Self = _bare(type(self), {**self._values, **changes})
        _native.check_optimizer(rule._rule())
        return rule

    def _rule(self) -> tuple[str, dict[str, float]]:
        return self._program, self._numbers(self._values)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(f"{self.name} has no attribute or hyperparameter {name!r}")
        return self._values[name]

    def __setattr__(self, name: str, _: object) -> NoReturn:
        raise AttributeError(
            f"cannot assign {name!r}: a rule's state is on its row, and other settings take a new "
            "instance"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self._rule() == other._rule()

    def __hash__(self) -> int:
        return hash(self._program)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_rule, self._rule()

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self._values.items())})"


def _bare(kind: Any, values: dict[str, Any]) -> Any:
    rule = object.__new__(kind)
    vars(rule)["_values"] = values
    return rule


def _trace(kind: type[Rule]) -> str:
    """The JSON of the rule's program."""
    if kind is Rule:
        raise TypeError("Rule is only a base: define a subclass with update(self, row)")
    declared = _declarations(kind)
    row = Row(kind.hyperparameters, kind.per_element, kind.per_row)
    # So `self.lr` follows a scheduler as `row.lr` does, where a number would be fixed for good.
    symbolic = _bare(kind, {name: getattr(row, name) for name in kind.hyperparameters})
    if symbolic.update(row) is not None:
        raise TypeError(f"{kind.name}.update returns a value, but must assign it to row.w")
    for name in (name for name in row._targets if name not in row._assigned):
        raise TypeError(
            f"{kind.name}.update never assigns row.{name}; changing a variable that was read from "
            "the row leaves the row as it is"
        )
    results = [getattr(row, name)._id for name in row._targets]
    return _native.check_program(json.dumps({**declared, "ops": row._tape, "results": results}))


def _declarations(kind: type[Rule]) -> dict[str, Any]:
    groups = {n: getattr(kind, n) for n in ("hyperparameters", "per_element", "per_row", "ranges")}
    for title, group in groups.items():
        if not isinstance(group, Mapping):
            raise TypeError(f"{kind.name}.{title} must be a dict, not {type(group).__name__}")
    names = [*kind.hyperparameters, *kind.per_element, *kind.per_row]
    for name in names:
        if not str(name).isidentifier() or name[0] == "_" or name in _RESERVED:
            raise ValueError(f"{kind.name} cannot declare the name {name!r}: choose another")
        if names.count(name) > 1 or (name in kind.hyperparameters and hasattr(kind, name)):
            raise ValueError(f"{kind.name} declares {name!r} twice")
    for name in kind.ranges.keys() - kind.hyperparameters.keys():
        raise ValueError(f"{kind.name}.ranges has {name!r}, which is no hyperparameter")

    def state(group: Mapping[str, float | str]) -> list[tuple[str, float | str]]:
        return [(n, at if isinstance(at, str) else as_real(n, at)) for n, at in group.items()]

    ranges = {name: str(kind.ranges.get(name, "(-inf, inf)")) for name in kind.hyperparameters}
    for name in (name for name in kind.ranges if not isinstance(kind.ranges[name], str)):
        raise TypeError(f'the range of {name!r} must be text, such as "[0, 1)"')
    return {
        "name": kind.name,
        "hyperparameters": [{"name": name, "range": range} for name, range in ranges.items()],
        "per_element": state(kind.per_element),
        "per_row": state(kind.per_row),
        "divide_by_show": as_flag("divide_by_show", kind.divide_by_show),
    }


def from_rule(kind: str, hyperparameters: dict[str, float]) -> Optimizer:
    """The inverse of `Optimizer._rule`. Pickles name it."""
    if not kind.startswith("{"):
        return built_in(kind, hyperparameters)
    program = _native.check_program(kind)
    stored = json.loads(program)
    values = {own["name"]: hyperparameters.get(own["name"]) for own in stored["hyperparameters"]}
    if (known := _CLASSES.get(program)) is None:
        attributes = {name: dict(stored[name]) for name in ("per_element", "per_row")}
        known = type(stored["name"], (Rule,), {"hyperparameters": values, **attributes})
        known._program, _CLASSES[program] = program, known
    rule: Rule = _bare(known, values)
    return rule._with(hyperparameters)
