"""Prints one line for each public name of the installed heter_ps package."""

import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import is_typeddict

import heter_ps
import heter_ps.torch

#: The special methods that programs reach through syntax.
PROTOCOLS = ("__contains__", "__getitem__", "__iter__", "__len__")


def parameters(path: str, function: Callable[..., object]) -> Iterator[str]:
    """One line for each parameter, so that adding a keyword removes no line."""
    yield f"{path}()"
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        named = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        place = "keyword" if named else at
        yield f"{path}() {place}: {parameter.replace(annotation=parameter.empty)}"


def members(path: str, kind: type) -> Iterator[str]:
    """What the package's own classes give to `kind`."""
    yield from parameters(path, kind)
    own = [base for base in kind.__mro__ if base.__module__.startswith("heter_ps")]
    for name in {name for base in own for name in vars(base)}:
        member = getattr(kind, name, None)
        if name in PROTOCOLS or not name.startswith("_"):
            routine = inspect.isroutine(member)
            yield from parameters(f"{path}.{name}", member) if routine else [f"{path}.{name}"]


def names(module: ModuleType) -> Iterator[str]:
    """Everything that `module` exports."""
    for name in module.__all__:
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if is_typeddict(value):
            yield from (f"{path}[{key!r}]" for key in value.__annotations__)
        elif inspect.isclass(value) and not issubclass(value, BaseException):
            yield from members(path, value)
        elif inspect.isroutine(value):
            yield from parameters(path, value)
        else:
            yield path


if __name__ == "__main__":
    print("\n".join([*names(heter_ps), *names(heter_ps.torch)]))
