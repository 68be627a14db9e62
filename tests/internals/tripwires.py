"""Checks the rows of the tables against the installed libraries, and words what has changed."""

import importlib
import inspect
import re

import torch

from torch_bellows._patches.expectations import MISSING, parameters_of
from torch_bellows._patches.patch import applications, find


def advice(change, where, remedy):
    return f"\nWith PyTorch {torch.__version__}, {change}.\nLook at {where}.\n{remedy}."


def resolve(target):
    module, _, attribute = target.partition(":")
    try:
        return find(importlib.import_module(module), attribute)
    except ModuleNotFoundError:
        return MISSING


def describe(found):
    if found is MISSING:
        return "missing"
    if inspect.isfunction(found):
        return f"a function of ({', '.join(parameters_of(found))}) in {found.__code__.co_filename}"
    return str(getattr(found, "_schema", found))[:200]


def _stock(target):
    """What stood at `target` before any patch."""
    found = (each.stock for each in applications if each.patch.target == target)
    return next(found, resolve(target))


def _changes(patch):
    own = [each for each in applications if each.patch is patch]
    if not own:
        yield f"no module is called {patch.module}"
    name = patch.attribute.rpartition(".")[2]
    for each in own:
        if not patch.expects.holds_for(each.stock):
            yield f"{patch.target} should be {patch.expects}, but is {describe(each.stock)}"
        elif each.replacement is not MISSING:
            owner = find(each.module, patch.attribute.rpartition(".")[0])
            if inspect.getattr_static(owner, name) is not each.replacement:
                yield f"something else has replaced {patch.target} since"
    for caller in patch.callers:
        function = _stock(caller)
        if function is MISSING or not re.search(rf"\b{name}\b", inspect.getsource(function)):
            yield f"{caller} no longer uses {name}, so the patch may have no effect"


def complaints(patch):
    """Empty while the patch is in place and its target is as it expects."""
    action = patch.replace or patch.use
    where = f"{action.__code__.co_filename}, and at the row for {patch.target}"
    remedy = f"The patch is there for this reason: {patch.why} Fit it to every supported version"
    return [advice(change, where, remedy) for change in _changes(patch)]


def manual_row(patch):
    when = ", once imported" if patch.when_imported else ""
    target = f"`{patch.target.replace(':', '.')}`{when}"
    return f"| {target} | {patch.expects} | {patch.why} | {patch.off_device or 'No effect.'} |"
