"""Replacing the tensors inside any object."""

import collections
import copy
import types
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
# Numbers and text hold nothing. What code refers to is shared by all its users, and is not data.
_OPAQUE = (Tensor, int, float, str, bytes, type, types.ModuleType, types.FunctionType)


def with_tensors(data: Any, selects: Callable[[Tensor], bool], change: Callable[..., Any]) -> Any:
    """`data` with `change(x)` for each tensor that is selected. `data` itself is left as it is.

    Objects that lead to such a tensor are copied and keep their class. What was one object is still
    one, so cycles are too.
    """
    parts, changing = _survey(data, selects)
    copies: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        key = id(value)
        if key not in changing:
            return value
        if key in copies:
            return copies[key]
        if isinstance(value, Tensor):
            return copies.setdefault(key, change(value))
        items, attributes = parts[key]
        if _is_wrapper(value) or isinstance(value, (tuple, frozenset)):
            return copies.setdefault(key, _made_of(value, [*map(visit, items)]))
        result = copies[key] = copy.copy(value)
        _refill(result, [*map(visit, items)])
        for name, attribute in attributes.items():
            if id(attribute) in changing:
                _set_attribute(result, name, visit(attribute))
        return result

    return visit(data)


def _survey(data: Any, selects: Callable[[Tensor], bool]) -> tuple[dict[int, Any], set[int]]:
    """By id: each object's items and attributes, and the objects that lead to a selected tensor."""
    parts, holders = {}, collections.defaultdict(list)
    unseen, found = [data], []
    while unseen:
        value = unseen.pop()
        if isinstance(value, Tensor) and selects(value):
            found.append(id(value))
        elif not isinstance(value, _OPAQUE) and id(value) not in parts:
            items, attributes = parts[id(value)] = _items(value), _attributes(value)
            for part in (*items, *attributes.values()):
                holders[id(part)].append(id(value))
                unseen.append(part)
    changing = set()
    while found:
        changing.add(key := found.pop())
        found += holders.pop(key, [])
    return parts, changing


def _is_wrapper(value: Any) -> bool:
    """Whether it says itself which tensors it has, as `utils.DataWrapper` does."""
    return hasattr(type(value), "get_tensors") and hasattr(type(value), "from_tensors")


def _items(value: Any) -> list[Any]:
    if _is_wrapper(value):
        return list(value.get_tensors())
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return list(value) if isinstance(value, _COLLECTIONS) else []


def _attributes(value: Any) -> dict[str, Any]:
    own = dict(vars(value)) if type(value).__dictoffset__ else {}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name):
                own[name] = getattr(value, name)
    return own


def _made_of(value: Any, items: list[Any]) -> Any:
    if _is_wrapper(value):
        return value.from_tensors(items)
    if isinstance(value, PackedSequence):
        # PyTorch wants the batch sizes on the CPU, wherever the data is.
        items[1] = value.batch_sizes
    return getattr(value, "_make", type(value))(items)


def _refill(container: Any, items: list[Any]) -> None:
    if not items:
        return
    container.clear()
    if isinstance(container, dict):
        # Some subclasses, such as Transformers' outputs, refuse `update`.
        for key, item in zip(items[::2], items[1::2], strict=True):
            container[key] = item
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    """Goes around the class's own `__setattr__`, which a frozen dataclass makes raise."""
    if name in getattr(owner, "__dict__", ()):
        vars(owner)[name] = value
    else:
        object.__setattr__(owner, name, value)
