"""Functions from text, whose source is found as a notebook's is."""

import linecache
from itertools import count

_cells = count(1)


def run_cell(text, names=None):
    """The globals after running `text`."""
    path, names = f"<cell {next(_cells)}>", {"__name__": "__main__"} if names is None else names
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    exec(compile(text, path, "exec"), names)
    return names
