"""Joining the ranks' checkpoints into one that the unwrapped model loads."""

import collections
import glob
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_xla.distributed.fsdp.xla_fully_sharded_data_parallel import original_name


def consolidate_sharded_state_dicts(
    state_dict_list: Sequence[Mapping[str, Any]], shard_metadata: Mapping[str, Any]
) -> dict[str, Any]:
    """Takes each rank's `state_dict()`, in order, and any rank's `get_shard_metadata()`.

    Buffers are those of rank 0.
    """
    if len(state_dict_list) != shard_metadata["world_size"]:
        raise ValueError(
            f"The model has {shard_metadata['world_size']} shards, but {len(state_dict_list)} "
            "were given. Each rank must save, as with xm.save(..., master_only=False)."
        )
    whole = collections.OrderedDict()
    for name, value in state_dict_list[0].items():
        if name in shard_metadata["shard_info"]:
            value = torch.cat([state[name] for state in state_dict_list])
            shape = shard_metadata["shard_info"][name]["_orig_size"]
            if value.shape != shape:
                raise ValueError(
                    f"The shards of {original_name(name)} join to {list(value.shape)}, not "
                    f"{list(shape)}. They must come from different ranks of one run."
                )
        elif name in shard_metadata["buffer_info"]:
            value = value.to(shard_metadata["buffer_info"][name]["_orig_dtype"])
        whole[original_name(name)] = value
    return whole


def consolidate_sharded_model_checkpoints(
    ckpt_prefix: str, ckpt_suffix: str = "*.pth", save_path: str = "", save_model: bool = True
) -> tuple[dict[str, Any], str | None]:
    """Joins the files that match `ckpt_prefix + ckpt_suffix`. Each has a rank's `"model"` and
    `"shard_metadata"`.

    Returns the whole state, and the path at which it was saved under `"model"`.
    """
    pattern, target = ckpt_prefix + ckpt_suffix, save_path or f"{ckpt_prefix}_consolidated.pth"
    # An earlier result matches the default pattern too.
    paths = sorted(set(glob.glob(pattern)) - {target})
    if not paths:
        raise FileNotFoundError(f"No checkpoint matches {pattern}")
    shards = sorted(map(_load_shard, paths), key=lambda shard: shard[0]["rank"])
    metadata, ranks = shards[0][0], [each["rank"] for each, _ in shards]
    if any(ranks != list(range(each["world_size"])) for each, _ in shards):
        raise ValueError(
            f"{pattern} must match one file for each of {metadata['world_size']} ranks, but "
            f"matches those of the ranks {ranks}"
        )
    whole = consolidate_sharded_state_dicts([state for _, state in shards], metadata)
    if not save_model:
        return whole, None
    torch.save({"model": whole}, target)
    print(f"Joined {len(paths)} shards in {target}")
    return whole, target


def _load_shard(path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    saved = torch.load(path, map_location="cpu")
    if not isinstance(saved, Mapping) or not {"model", "shard_metadata"} <= saved.keys():
        raise ValueError(
            f"{path} must hold {{'model': model.state_dict(), "
            "'shard_metadata': model.get_shard_metadata()}"
        )
    return saved["shard_metadata"], saved["model"]
