"""Transforms that record a function and replay it: batching, loops and branches."""
