"""The CPU's kernels and their launchers. Nothing here knows about Tensors."""
