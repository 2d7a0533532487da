"""`draw`: a picture in a file."""

import json
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from pullback.capture.compiled import Compiled
from pullback.core.files import replacing
from pullback.core.handles import array_of
from pullback.core.tensor import Tensor
from pullback.drawing import diagram
from pullback.drawing.diagram import Box
from pullback.drawing.dot import as_dot, as_svg
from pullback.profiling import Profile

MOST_BOXES = 20_000


def as_page(boxes: Sequence[Box]) -> str:
    """One HTML file that needs nothing else."""
    numbers = {box: at for at, box in enumerate(boxes)}
    codes = {code: at for at, code in enumerate(dict.fromkeys(box.code for box in boxes))}
    described = [
        {
            **{name: getattr(box, name) for name in ("kind", "title", "shape", "timing", "notes")},
            "site": str(box.site or ""),
            "sources": [numbers[source] for source in box.sources],
            "code": codes[box.code],
        }
        for box in boxes
    ]
    # With no "<" in it, no text can end the script element that holds it.
    data = json.dumps({"boxes": described, "codes": list(codes)}).replace("<", "\\u003c")
    head, middle, tail = (files(__package__) / "page.html").read_text("utf-8").split("<!--slot-->")
    return head + as_svg(boxes) + middle + data + tail


_FORMATS = {".dot": as_dot, ".svg": as_svg, ".html": as_page}


def _boxes_of(subject: Any, profile: Profile | None) -> list[Box]:
    subject = getattr(subject, "__func__", subject)
    if isinstance(subject, Compiled):
        entry = subject.latest
        if entry is not None and entry.why_plain:
            raise ValueError(f"draw: this function has no plan, because {entry.why_plain}")
        if entry is None or entry.plan is None:
            raise ValueError("draw: this function has no plan. Call it first, on native kernels")
        return diagram.of_plan(entry.plan, entry, profile)
    if isinstance(subject, list | tuple):
        subject = {f"result {at}": y for at, y in enumerate(subject)}
    named = dict(subject) if isinstance(subject, Mapping) else {"result": subject}
    for y in named.values():
        if not isinstance(y, Tensor):
            raise TypeError(
                f"draw: needs expressions or a compiled function, got {type(y).__name__}"
            )
    named = {str(name): y for name, y in named.items()}
    if any(array_of(y) is None for y in named.values()):
        return diagram.of_expressions(named)
    if not any(y.requires_grad for y in named.values()):
        raise ValueError(
            "draw: this has no graph. Compute it from a pb.variable, or with requires_grad"
        )
    return diagram.of_histories(named)


def draw(subject: Any, path: str | os.PathLike[str], *, profile: Profile | None = None) -> None:
    """Writes a graph as `.dot`, `.svg`, or an `.html` page with pan, zoom and search.

    `subject` is an expression or a tensor with a history, a list or dict of those, or a compiled
    function that has run. Its kernels show their times in `profile`, if that is given.

    >>> import tempfile
    >>> x = pb.variable([1.0, 2.0], "x")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.draw(pb.derive(pb.sin(x) * x, x), f"{folder}/slope.dot")
    """
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(f"draw: the path must end in .dot, .svg or .html, got {os.fspath(path)!r}")
    boxes = _boxes_of(subject, profile)
    if len(boxes) > MOST_BOXES:
        raise ValueError(f"draw: can draw {MOST_BOXES:,} nodes, got {len(boxes):,}. Draw a part")
    text = _FORMATS[suffix](boxes)
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")
