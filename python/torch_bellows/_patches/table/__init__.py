"""Every patch that Bellows makes. docs/pytorch-internals.md prints these rows."""

from torch_bellows._patches.table import counts, libraries, storage, training, transforms

PATCHES = (*counts.ROWS, *transforms.ROWS, *storage.ROWS, *training.ROWS, *libraries.ROWS)
