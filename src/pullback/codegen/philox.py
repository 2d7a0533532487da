"""Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words for each counter.

The 32-bit words are held in 64-bit lanes, so one multiplication gives both halves of a product.
"""

from typing import Any

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_LOW = 0xFFFFFFFF


def block(seed: Any, draw: Any, index: Any) -> tuple[Any, Any, Any, Any]:
    """The words for the counter `(index, draw)` under the key `seed`.

    All three are uint64: a kernel's values, or arrays.
    """
    a, b, c, d = index & _LOW, index >> 32, draw & _LOW, draw >> 32
    keys = [seed & _LOW, seed >> 32]
    for _ in range(_ROUNDS):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, c = (second >> 32) ^ b ^ keys[0], (first >> 32) ^ d ^ keys[1]
        b, d = second & _LOW, first & _LOW
        keys = [(key + step) & _LOW for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return a, b, c, d
