"""Models from `from_torch`: training, inference and generation, beside the fastest peers."""
