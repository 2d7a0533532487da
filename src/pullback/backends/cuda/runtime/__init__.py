"""Compiling kernels, and running programs on a stream."""
