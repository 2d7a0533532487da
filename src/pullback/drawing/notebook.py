"""HTML for notebooks. It needs no extra, and its size is bounded for any tensor."""

from html import escape
from typing import Any

import numpy as np

from pullback.core.handles import array_of, spec_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX

_MOST_CELLS = 12
_PIXELS = 96


def _captioned(caption: str, body: str) -> str:
    return f'<div><div style="opacity:.7;font:12px monospace">{escape(caption)}</div>{body}</div>'


def _shown(size: int) -> list[int | None]:
    half = _MOST_CELLS // 2
    return (
        list(range(size))
        if size <= _MOST_CELLS
        else [*range(half), None, *range(size - half, size)]
    )


def tensor_html(x: Tensor) -> str | None:
    """A matrix as a table shaded by size and sign, and other values as their text."""
    if array_of(x) is None:  # A notebook would prefer any HTML to the formula's LaTeX.
        return None
    caption = str(spec_of(x)) + ", requires grad" * x.requires_grad
    if x.ndim != 2 or not x.size:
        return _captioned(caption, f"<pre>{escape(str(x))}</pre>")
    rows, columns = map(_shown, x.shape)
    picked = x.detach()[[at or 0 for at in rows]][:, [at or 0 for at in columns]].numpy()
    sizes = np.nan_to_num(np.abs(picked.astype(complex)), posinf=0)
    shades = 0.45 * (sizes / (sizes.max() or 1))

    def cell(i: int, j: int) -> str:
        if rows[i] is None or columns[j] is None:
            return "<td>…</td>"
        value = picked[i, j].item()
        colour = "194,90,10" if x.dtype not in COMPLEX and value < 0 else "37,99,184"
        text = value if isinstance(value, int) else f"{value:.4g}"
        return f'<td style="background:rgba({colour},{shades[i, j]:.2f})">{text}</td>'

    lines = ("".join(cell(i, j) for j in range(len(columns))) for i in range(len(rows)))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return _captioned(
        caption, f'<table style="font:12px monospace;text-align:right">{body}</table>'
    )


def pattern_html(matrix: Any) -> str:
    """Where a sparse tensor's entries lie. A batch's matrices are drawn over each other."""
    shape = np.maximum(matrix.shape[-2:], 1)
    grid = np.maximum(shape * min(_PIXELS, shape.max()) // shape.max(), 1)
    cells = matrix.to_coo()[0].numpy()[:, -2:] * grid // shape
    taken = np.unique(cells[:, 0] * grid[1] + cells[:, 1])
    path = "".join(f"M{cell % grid[1]} {cell // grid[1]}h1v1h-1z" for cell in taken.tolist())
    height, width = grid * 240 // grid.max()
    picture = (
        f'<svg width="{width}" height="{height}" viewBox="0 0 {grid[1]} {grid[0]}" '
        f'shape-rendering="crispEdges" style="border:1px solid #8a9099">'
        f'<path d="{path}" fill="#2563b8"/></svg>'
    )
    return _captioned(repr(matrix), picture)
