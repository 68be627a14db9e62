"""Keeps a distributed checkpoint whole until the save that overwrites it has ended.

Its `.metadata` names the ranks' files, and is written last. So the new files get new names, and
the old ones go once nothing names them.
"""

import dataclasses
import functools
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

Function = Callable[..., Any]

_RANK_FILE = re.compile(r"__\d+_(?P<save>[0-9a-f]{32}_)?\d+\.distcp")


def name_files_anew(stock: Function) -> Function:
    @functools.wraps(stock)
    def prepare_global_plan(self: Any, plans: list[Any]) -> Any:
        # Ranks that save without collectives, and some subclasses, have chosen their names.
        are_named = any(plan.storage_data is not None for plan in plans)
        plans = stock(self, plans)
        if are_named or not isinstance(self.path, Path) or not (self.path / ".metadata").exists():
            return plans
        save = uuid.uuid4().hex
        return [_with_prefix(plan, f"__{rank}_{save}_") for rank, plan in enumerate(plans)]

    return prepare_global_plan


def _with_prefix(plan: Any, prefix: str) -> Any:
    storage_data = dataclasses.replace(plan.storage_data, prefix=prefix)
    return dataclasses.replace(plan, storage_data=storage_data)


def remove_older_files(stock: Function) -> Function:
    @functools.wraps(stock)
    def finish(self: Any, metadata: Any, results: list[list[Any]]) -> None:
        stock(self, metadata, results)
        names = {each.storage_data.relative_path for own in results for each in own}
        saves = {_save_of(name) for name in names}
        if any(saves):
            for file in self.path.iterdir():
                if _RANK_FILE.fullmatch(file.name) and _save_of(file.name) not in saves:
                    file.unlink(missing_ok=True)

    return finish


def _save_of(name: str) -> str | None:
    match = _RANK_FILE.fullmatch(name)
    return match["save"] if match else None
