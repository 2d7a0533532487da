"""Measuring the memory that code asks for."""

import tracemalloc
from unittest.mock import patch

from pullback.backends.cpu.runtime import memory


def bytes_taken(function):
    """The peak of Python's and NumPy's memory in a call, plus all blocks that the pool maps."""
    memory.release_idle()
    with patch.object(memory, "_map", wraps=memory._map) as mapping:
        tracemalloc.start()
        try:
            function()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    return peak + sum(call.args[0] for call in mapping.call_args_list)
