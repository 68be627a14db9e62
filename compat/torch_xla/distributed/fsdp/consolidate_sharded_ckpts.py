"""Joins the ranks' checkpoints into one that the unwrapped model loads."""

import argparse

from torch_xla.distributed.fsdp import consolidate_sharded_model_checkpoints


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ckpt_prefix", required=True, help="how the ranks' paths start")
    parser.add_argument("--ckpt_suffix", default="*.pth", help="a pattern for the rest of them")
    parser.add_argument("--save_path", default="", help="default: PREFIX_consolidated.pth")
    consolidate_sharded_model_checkpoints(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
