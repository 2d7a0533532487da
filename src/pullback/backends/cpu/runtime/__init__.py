"""Compiling kernels, loading them, and running programs on threads."""
