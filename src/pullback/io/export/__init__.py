"""Functions in files: our own format, and ONNX."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pullback.core.modes import switched
from pullback.io.export.native import load_function, write_native
from pullback.io.export.recordings import Recorded
from pullback.io.export.tables import without_tables

__all__ = ["export", "load_function"]


@switched(recording=None, observer=None, grad_enabled=True)
def export(
    function: Callable[..., Any],
    examples: Sequence[Sequence[Any] | Mapping[str, Any]],
    path: str | os.PathLike[str],
) -> None:
    """Saves a function or a model with its weights, for `load_function` or, as `.onnx`, for ONNX.

    Each example is a tuple of arguments, or a dict of named ones. An axis that differs between
    them takes any size. All else about the arguments is fixed, and so is whatever Python the
    function reads. It must not change any tensor, so call `eval()` on a model first.

    >>> path = getfixture("tmp_path") / "mean.pb"
    >>> pb.export(lambda x: x.sum() / x.shape[0], [(pb.ones(2),), (pb.ones(3),)], path)
    >>> pb.load_function(path)(pb.arange(6.0))
    tensor(2.5)
    """
    if not callable(function) or not isinstance(path, str | os.PathLike):
        raise TypeError("export: takes a function or a model, a list of examples, and then a path")
    if Path(path).suffix.lower() == ".onnx":
        from pullback.io.export.onnx.decomposition import decomposed
        from pullback.io.export.onnx.model import write_onnx

        write_onnx(Recorded(function, examples, decomposed), Path(path))
    else:
        write_native(Recorded(function, examples, without_tables), Path(path))
