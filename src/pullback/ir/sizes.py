"""Arithmetic on sizes."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
