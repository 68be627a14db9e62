"""What the files in checkpoints/ hold. They are never written again: add new ones beside them."""

import torch


def contents(device):
    base = torch.arange(12.0).reshape(3, 4).to(device) * 2
    on_cpu = torch.arange(6)
    selection = base[base > 15]
    return {
        "base": base,
        "tied": base,
        "column": base[1:, 2],
        "transposed": base.t(),
        "parameter": torch.nn.Parameter(base + 1),
        "narrow": base.to(torch.bfloat16),
        "mask": base > 3,
        "empty": base.new_empty(0, 2),
        "selection": selection,
        "count": selection.size(0),
        "coo": base.to_sparse(),
        "csr": base.to_sparse_csr(),
        "on_cpu": on_cpu,
        "view_on_cpu": on_cpu[2:],
    }


def write(folder, version):
    """Needs Bellows to be imported."""
    torch.manual_seed(7)
    torch.rand(3, device="bellows")
    saved = contents("bellows") | {"generator_state": torch.bellows.get_rng_state()}
    saved["next_draw"] = torch.rand(4, device="bellows").cpu()
    torch.save(saved, f"{folder}/{version}-zip.pt")
    torch.save(saved, f"{folder}/{version}-legacy.pt", _use_new_zipfile_serialization=False)
