"""Patches for what reads or sends the bytes of a tensor."""

import types

from torch_bellows._patches import (
    accelerators,
    checkpoints,
    processes,
    saving,
    storages,
)
from torch_bellows._patches.expectations import (
    IsA,
    Native,
    Parameters,
)
from torch_bellows._patches.patch import PASSES_THROUGH, Patch

SAME_BYTES = "Raises the device's late errors. The bytes are the same."

ROWS = (
    # Checkpoints
    *(
        Patch(
            target=f"torch.serialization:{opener}",
            expects=parameters,
            callers=("torch.serialization:save",),
            replace=replace,
            why="A late error must not destroy the file that `torch.save` overwrites.",
            off_device="`torch.save` opens its file after pickling, not before.",
        )
        for opener, parameters, replace in (
            ("_open_zipfile_writer", Parameters("name_or_buffer"), saving.open_zip_late),
            ("_open_file_like", Parameters("name_or_buffer", "mode"), saving.open_path_late),
        )
    ),
    Patch(
        target="torch.serialization:_save",
        expects=Parameters(
            "obj", "zip_file", "pickle_module", "pickle_protocol", "_disable_byteorder_record"
        ),
        callers=("torch.serialization:save",),
        replace=checkpoints.save_zip,
        why="Writes counts and sparse tensors so that they load without Bellows.",
        off_device=SAME_BYTES,
    ),
    Patch(
        target="torch.serialization:_legacy_save",
        expects=Parameters("obj", "f", "pickle_module", "pickle_protocol"),
        callers=("torch.serialization:save",),
        replace=checkpoints.save_legacy,
        why="The same for the older format, which `pickle` also uses for a storage.",
        off_device=SAME_BYTES,
    ),
    Patch(
        target="torch.serialization:register_package",
        expects=Parameters("priority", "tagger", "deserializer"),
        use=checkpoints.tag_storages,
        why='Tags the device\'s storages `b"cpu"`, which plain PyTorch reads as the CPU.',
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch.serialization:_maybe_decode_ascii",
        expects=Parameters("bytes_str"),
        callers=("torch.serialization:_load", "torch.serialization:_legacy_load"),
        replace=checkpoints.decode_location,
        why="Sends the storages with that tag back to the device.",
        off_device='A location that Python 2 wrote, read with `encoding="bytes"`, looks the same.',
    ),
    Patch(
        target="torch:UntypedStorage._write_file",
        expects=Native(),
        callers=("torch.serialization:_legacy_save",),
        replace=checkpoints.write_through_host,
        why="The older format would read memory at the storage's pointer, which is no address.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch:UntypedStorage._set_from_file",
        expects=Native(),
        callers=("torch.serialization:_legacy_load",),
        replace=checkpoints.read_through_host,
        why="The older format would write memory at the storage's pointer.",
        off_device=PASSES_THROUGH,
    ),
    *(
        Patch(
            target=target,
            when_imported=True,
            expects=IsA(types.FunctionType),
            callers=(caller,),
            replace=saving.compute_first,
            why=f"A late error must spare the files that `{caller.replace(':', '.')}` overwrites.",
            off_device="Ends the device's step.",
        )
        for target, caller in (
            ("torch.jit._script:RecursiveScriptModule.save", "torch.jit:save"),
            ("torch.export.pt2_archive._package:package_pt2", "torch.export:save"),
            (
                "torch.distributed.checkpoint.state_dict_saver:_save_state_dict",
                "torch.distributed.checkpoint:save",
            ),
        )
    ),
    Patch(
        target="torch.distributed.checkpoint.filesystem:_OverlappingCpuLoader",
        when_imported=True,
        expects=IsA(type),
        callers=("torch.distributed.checkpoint.filesystem:_write_files_from_queue",),
        replace=accelerators.download_first,
        why="On a machine with a GPU too, it would not bring the device's tensors to the host.",
        off_device=PASSES_THROUGH,
    ),
    # Storages
    Patch(
        target="torch:UntypedStorage.__getitem__",
        expects=Parameters("self", "*args", "**kwargs"),
        replace=storages.get_item,
        why="A slice would know only its pointer, and not the storage that it is part of.",
        off_device=PASSES_THROUGH,
    ),
    *(
        Patch(
            target=f"torch:UntypedStorage.{name}",
            expects=Native(),
            replace=storages.with_plain_size,
            why="Refuses a storage whose size is a count.",
            off_device=PASSES_THROUGH,
        )
        for name in ("__setitem__", "__len__")
    ),
    Patch(
        target="torch:UntypedStorage._byteswap",
        expects=Native(),
        callers=("torch:UntypedStorage.byteswap",),
        replace=storages.change_on_host,
        why="Would write memory at the storage's pointer.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch:UntypedStorage.share_memory_",
        expects=Parameters("self", "*args", "**kwargs"),
        replace=storages.share_memory,
        why="Warns that other processes will not see writes.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="torch:UntypedStorage.is_shared",
        expects=Native(),
        replace=storages.is_shared,
        why="Would be true of every storage on the device.",
        off_device=PASSES_THROUGH,
    ),
    # Other processes
    Patch(
        target="torch.multiprocessing.reductions:reduce_storage",
        expects=Parameters("storage"),
        callers=("torch.multiprocessing.reductions:init_reductions",),
        replace=processes.send_copies,
        why="Would raise on a queue's own thread, and leave the receiver waiting for ever.",
        off_device=PASSES_THROUGH,
    ),
    Patch(
        target="multiprocessing.pool:MaybeEncodingError.__init__",
        when_imported=True,
        expects=Parameters("self", "exc", "value"),
        replace=processes.survive_printing,
        why="A worker would die printing a tensor that raises, and its pool wait for ever.",
        off_device="The same for any result that can be neither pickled nor printed.",
    ),
)
