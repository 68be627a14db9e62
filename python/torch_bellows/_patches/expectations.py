"""What a patch takes for granted about its target. The tests check it, and the manual prints it."""

import abc
import inspect
from typing import Any

# Stands for a target that does not exist.
MISSING: Any = object()


class Expectation(abc.ABC):
    @abc.abstractmethod
    def __str__(self) -> str:
        """A noun phrase, such as "a function of `(self, indent)`"."""

    @abc.abstractmethod
    def holds_for(self, target: Any) -> bool: ...


class Parameters(Expectation):
    """A function with just these parameters. Write `*args` and `**kwargs` with their stars."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __str__(self) -> str:
        return f"a function of `({', '.join(self._names)})`"

    def holds_for(self, target: Any) -> bool:
        return inspect.isfunction(target) and parameters_of(target) == self._names


def parameters_of(function: Any) -> tuple[str, ...]:
    stars: dict[Any, str] = {
        inspect.Parameter.VAR_POSITIONAL: "*",
        inspect.Parameter.VAR_KEYWORD: "**",
    }
    parameters = inspect.signature(function).parameters.values()
    return tuple(stars.get(each.kind, "") + each.name for each in parameters)


class Native(Expectation):
    """Python cannot see the parameters of what is written in C++."""

    def __str__(self) -> str:
        return "defined in C++"

    def holds_for(self, target: Any) -> bool:
        is_python = inspect.isfunction(target) or isinstance(target, property)
        return target is not MISSING and not is_python


class Absent(Expectation):
    def __str__(self) -> str:
        return "not defined"

    def holds_for(self, target: Any) -> bool:
        return target is MISSING


class IfDefined(Expectation):
    """For a target that only some supported versions have. In the others, no patch is made."""

    def __init__(self, expectation: Expectation) -> None:
        self._expectation = expectation

    def __str__(self) -> str:
        return f"{self._expectation}, or not at all"

    def holds_for(self, target: Any) -> bool:
        return target is MISSING or self._expectation.holds_for(target)


class PlainConstructor(Expectation):
    def __str__(self) -> str:
        return "inherited from `object`"

    def holds_for(self, target: Any) -> bool:
        return target is object.__new__


class HasKey(Expectation):
    def __init__(self, key: object) -> None:
        self._key = key

    def __str__(self) -> str:
        return f"a dict with the key `{self._key}`"

    def holds_for(self, target: Any) -> bool:
        return isinstance(target, dict) and self._key in target


class IsA(Expectation):
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __str__(self) -> str:
        return f"of the type `{self._kind.__name__}`"

    def holds_for(self, target: Any) -> bool:
        return isinstance(target, self._kind)


class Schema(Expectation):
    def __init__(self, schema: str) -> None:
        self._schema = schema

    def __str__(self) -> str:
        return f"the operator `{self._schema}`"

    def holds_for(self, target: Any) -> bool:
        return str(getattr(target, "_schema", "")) == self._schema
