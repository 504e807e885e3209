"""The symbolic row on which a rule's `update` runs, and which records what it does."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any, NoReturn, TypeAlias

import numpy as np

Number: TypeAlias = "Value | float"

#: The operations so far, in the form of a stored program.
Tape = list[Any]

_OUTSIDE = (
    "a rule's values are symbols, which {} cannot take: use + - * / **, sqrt, abs, min, max, "
    "clamp, sign, where, sum and mean, as in row.g.sqrt()"
)


class Value:
    """A float32 of a rule: one for each element of the row, or one for the whole row.

    Every operation rounds once, and gives the same bits on a CPU and a GPU. A comparison gives 1 or
    0, for `where`, and is false if either side is NaN, but for `!=`.
    """

    __slots__ = ("_id", "_is_element", "_tape", "_test")
    # NumPy's scalars then leave `scalar * value` to this class.
    __array_priority__ = 1000
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tape: Tape, op: Any, is_element: bool) -> None:
        self._tape, self._id, self._is_element = tape, len(tape), is_element
        #: The comparison that it is the outcome of, if any.
        self._test: tuple[str, Value, Value] | None = None
        tape.append(op)

    def _apply(self, name: str, *inputs: Number) -> Value:
        values = [as_value(self._tape, one) for one in inputs]
        ids = [value._id for value in values]
        is_element = any(value._is_element for value in values)
        return Value(self._tape, {name: ids if len(ids) > 1 else ids[0]}, is_element)

    def _compare(self, name: str, a: Number, b: Number) -> Value:
        outcome = self._apply(name, a, b, 1.0, 0.0)
        outcome._test = name, as_value(self._tape, a), as_value(self._tape, b)
        return outcome

    def __add__(self, other: Number) -> Value:
        return self._apply("add", self, other)

    def __radd__(self, other: float) -> Value:
        return self._apply("add", other, self)

    def __sub__(self, other: Number) -> Value:
        return self._apply("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return self._apply("sub", other, self)

    def __mul__(self, other: Number) -> Value:
        return self._apply("mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return self._apply("mul", other, self)

    def __truediv__(self, other: Number) -> Value:
        return self._apply("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return self._apply("div", other, self)

    def __neg__(self) -> Value:
        return self._apply("neg", self)

    def __pos__(self) -> Value:
        return self

    def __pow__(self, power: float) -> Value:
        """Products and a root, for a `power` that is a multiple of 0.5 from -8 to 8."""
        if not isinstance(power, int | float) or abs(power) > 8 or power % 0.5:
            self.__rpow__(power)
        whole, half = divmod(abs(power), 1)
        first, *others = [self] * int(whole) + [self.sqrt()] * bool(half) or [self * 0 + 1]
        for factor in others:
            first = first * factor
        return first if power >= 0 else 1 / first

    def __rpow__(self, _: object) -> NoReturn:
        raise TypeError(
            "a power must be a constant multiple of 0.5 from -8 to 8; keep one such as "
            "beta ** step as per-row state, and multiply it by beta in each step"
        )

    def __lt__(self, other: Number) -> Value:
        return self._compare("if_less", self, other)

    def __gt__(self, other: Number) -> Value:
        return self._compare("if_less", other, self)

    def __le__(self, other: Number) -> Value:
        return self._compare("if_at_most", self, other)

    def __ge__(self, other: Number) -> Value:
        return self._compare("if_at_most", other, self)

    def __eq__(self, other: Number) -> Value:  # type: ignore[override]
        return self._compare("if_equal", self, other)

    def __ne__(self, other: Number) -> Value:  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> Value:
        return where(self, 0.0, 1.0)

    def __and__(self, other: Value) -> Value:
        return where(self, where(other, 1.0, 0.0), 0.0)

    def __or__(self, other: Value) -> Value:
        return where(self, 1.0, where(other, 1.0, 0.0))

    def sqrt(self) -> Value:
        """The square root."""
        return self._apply("sqrt", self)

    def abs(self) -> Value:
        """The absolute value."""
        return self._apply("abs", self)

    __abs__ = abs

    def min(self, other: Number) -> Value:
        """The smaller of the two; `other` if either is NaN."""
        return self._apply("if_less", self, other, self, other)

    def max(self, other: Number) -> Value:
        """The larger of the two; `other` if either is NaN."""
        return self._apply("if_less", other, self, self, other)

    def clamp(self, min: Number | None = None, max: Number | None = None) -> Value:
        """The nearest value from `min` to `max`."""
        raised = self if min is None else self.max(min)
        return raised if max is None else raised.min(max)

    def sign(self) -> Value:
        """1 above zero, -1 below it, and otherwise 0."""
        return where(self > 0, 1.0, where(self < 0, -1.0, 0.0))

    def sum(self) -> Value:
        """The sum over the row's elements, in an order that is the same on every device."""
        if not self._is_element:
            raise TypeError("this is one value for the whole row already, so it has no sum or mean")
        return Value(self._tape, {"sum": self._id}, False)

    def mean(self) -> Value:
        """The `sum` divided by the number of elements."""
        return self.sum() / Value(self._tape, "dim", False)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a rule runs once, on symbols, so if, and, or, min() and max() cannot see a value: "
            "write heter_ps.where(a < b, x, y), a & b, a | b or a.min(b)"
        )

    def __float__(self) -> NoReturn:
        raise TypeError(_OUTSIDE.format("float() and the math module"))

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(_OUTSIDE.format("indexing and loops"))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(_OUTSIDE.format("NumPy"))

    def __array_function__(self, *_: object) -> NoReturn:
        self.__array__()

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> NoReturn:
        # Torch's operators would turn a TypeError into one of Python's own.
        raise RuntimeError(_OUTSIDE.format("torch"))

    def __repr__(self) -> str:
        return f"<a symbol for each {'element' if self._is_element else 'row'}>"


def as_value(tape: Tape, number: object) -> Value:
    if isinstance(number, Value):
        if number._tape is not tape:
            raise ValueError("this value belongs to another rule's update")
        return number
    if not isinstance(number, numbers.Real):
        raise TypeError(f"a rule computes with its values and numbers, not {type(number).__name__}")
    with np.errstate(over="ignore"):
        return Value(tape, {"constant": str(np.float32(float(number)))}, False)


def where(condition: Value, then: Number, otherwise: Number) -> Value:
    """In a rule, `then` where `condition` holds or is not zero, and elsewhere `otherwise`."""
    if not isinstance(condition, Value):
        raise TypeError(f"the condition must be one on a rule's values, not {condition!r}")
    if condition._test is None:
        return condition._apply("if_equal", condition, 0.0, otherwise, then)
    name, a, b = condition._test
    return condition._apply(name, a, b, then, otherwise)


class Row:
    """What `Rule.update` reads and assigns.

    It has the weights `w`, the summed gradient `g`, the number of elements `dim`, and each
    hyperparameter and piece of state under its name.
    """

    _tape: Tape
    _values: dict[str, Value]
    #: Whether each name that can be assigned has a value for each element, and those that were.
    _targets: dict[str, bool]
    _assigned: set[str]

    def __init__(
        self, hyperparameters: Iterable[str], per_element: Iterable[str], per_row: Iterable[str]
    ) -> None:
        tape: Tape = []
        values = {"w": Value(tape, "weight", True)}
        values |= {n: Value(tape, {"element_state": at}, True) for at, n in enumerate(per_element)}
        values |= {n: Value(tape, {"row_state": at}, False) for at, n in enumerate(per_row)}
        targets = {name: value._is_element for name, value in values.items()}
        values |= {n: Value(tape, {"hyper": at}, False) for at, n in enumerate(hyperparameters)}
        values |= {"g": Value(tape, "grad", True), "dim": Value(tape, "dim", False)}
        vars(self).update(_tape=tape, _values=values, _targets=targets, _assigned=set())

    def __getattr__(self, name: str) -> Value:
        if name not in self._values:
            known = ", ".join(self._values)
            raise AttributeError(f"the rule declares no {name!r} (its row has: {known})")
        return self._values[name]

    def __setattr__(self, name: str, number: Number) -> None:
        self.__getattr__(name)
        if name not in self._targets:
            raise AttributeError(f"row.{name} cannot be assigned: use a local variable")
        value = as_value(self._tape, number)
        if value._is_element and not self._targets[name]:
            raise TypeError(
                f"row.{name} is per-row state, but gets a value for each element: take its mean() "
                "or sum(), or declare it in per_element"
            )
        stored = Value([], None, self._targets[name])
        stored._tape, stored._id = value._tape, value._id
        self._values[name] = stored
        self._assigned.add(name)

    def __dir__(self) -> list[str]:
        return list(self._values)
