"""Noticing that a captured NumPy array has changed."""

from typing import Any

from numpy.typing import NDArray


class ArrayWatch:
    """Compares an array with what it held when a function was last seen to give its graph.

    Python code may have read any element, and a change that left the graph alone says nothing of
    the next one: `if array[0] > 5` is false for a while. So every change needs an audit.
    """

    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self._layout = array, (array.shape, array.dtype)
        self.accept()

    def accept(self) -> None:
        """Notes that the graph is right for what the array holds now."""
        self._held = self._array.tobytes()
        self.matches = 0
        """How many calls have found it so."""

    def holds(self) -> bool:
        array = self._array
        if (array.shape, array.dtype) != self._layout or array.tobytes() != self._held:
            return False
        self.matches += 1
        return True
