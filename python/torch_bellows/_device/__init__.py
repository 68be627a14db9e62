"""The parts of `torch.bellows`. Names and parameters are those of `torch.cuda`."""
