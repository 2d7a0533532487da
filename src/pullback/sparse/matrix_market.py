"""Matrix Market files, through SciPy.

SciPy's parser takes as much of each number as it understands and ignores the rest of the line, so
it would read `1.5D+03` and `1,5` as 1.5 and 1. Every line is therefore checked against what the
header promises, and brought to one spelling, before SciPy sees it.
"""

import codecs
import gzip
import io
import os
import re
import zlib
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback.core.files import replacing
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.operands import as_tensor
from pullback.sparse import checks
from pullback.sparse.construction import from_scipy
from pullback.sparse.superlu import in_double
from pullback.sparse.tensor import SparseTensor

MAX_SIZE = 1 << 24
_UNPACKED_BYTES, _UNPACKED_RATIO = 128 << 20, 100

_INDEX = rb"\d{1,18}+"
_INTEGER = rb"[-+]?+\d++"
_REAL = rb"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[edq][-+]?+\d++|[-+]\d{3})?+|inf(?:inity)?+|nan)"
_FIELDS = {
    "real": [_REAL],
    "double": [_REAL],
    "float": [_REAL],
    "integer": [_INTEGER],
    "unsigned-integer": [_INTEGER],
    "complex": [_REAL, _REAL],
    "pattern": [],
}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_SKIPPED = rb"[ \t]*+(?:%[^\n]*+)?+\n"
_SPELLING = bytes.maketrans(b"dq", b"ee")
_ARCHIVES = {
    "tar": rb"(?s:.{257})ustar(?:\x00|  \x00)",
    "zip": rb"PK\x03\x04",
    "bzip2": rb"BZh\d",
    "xz": rb"\xfd7zXZ",
}


class _Header(NamedTuple):
    form: str
    field: str
    symmetry: str
    rows: int
    columns: int
    lines: int


def read(path: str | os.PathLike[str], *, max_size: int = MAX_SIZE) -> SparseTensor | Tensor:
    """The matrix in a Matrix Market file, which may be gzipped, in double precision.

    A file in array form gives a dense tensor. Rows and columns cost memory even when empty, so a
    file that claims more of either than both `max_size` and its number of entries is refused.

    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.sparse.write(os.path.join(folder, "eye.mtx"), pb.sparse.eye(3))
    ...     pb.sparse.read(os.path.join(folder, "eye.mtx"))
    SparseTensor(shape=(3, 3), nnz=3, dtype=float64)
    """
    name = os.fspath(path)
    try:
        return _parse(_text_of(name), max_size)
    except ValueError as error:
        raise ValueError(f"read: {name}: {error}") from None


def _unpacked(packed: bytes) -> bytes:
    most, text = max(_UNPACKED_BYTES, _UNPACKED_RATIO * len(packed)), io.BytesIO()
    try:
        with gzip.open(io.BytesIO(packed)) as file:
            while text.tell() <= most and (piece := file.read(1 << 20)):
                text.write(piece)
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"the gzip data is truncated or damaged ({error})") from None
    if text.tell() > most:
        raise ValueError(f"it unpacks to over {most:,} bytes. If you trust it, unpack it first")
    return text.getvalue()


def _text_of(path: str) -> bytes:
    with open(path, "rb") as file:
        text = file.read()
    if text.startswith(b"\x1f\x8b"):
        text = _unpacked(text)
    for kind, signature in _ARCHIVES.items():
        if re.match(signature, text):
            raise ValueError(f"it is packed with {kind}. Unpack it, and read the .mtx file inside")
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16").encode()
    text = text.removeprefix(codecs.BOM_UTF8).lower()
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"


def _line_at(text: bytes, start: int) -> str:
    """A line's number and its text, for a message."""
    line = text[start : min(text.find(b"\n", start), start + 60)].decode(errors="replace")
    number = text.count(b"\n", 0, start) + 1
    return f"line {number}, {line.strip()!r}"


def _end_of(pattern: bytes, text: bytes, start: int) -> int:
    """Where the lines that match `pattern`, or are blank or comments, end."""
    match = re.compile(rb"(?:%b|%b)*+" % (pattern, _SKIPPED)).match(text, start)
    assert match is not None
    return match.end()


def _header(text: bytes) -> tuple[_Header, int]:
    """What the banner and the size line say, and where the entries start."""
    banner = re.match(
        rb"\s*+%%?matrixmarket[ \t]+matrix" + rb"[ \t]+(\S{1,40})" * 3 + rb"[ \t]*\n", text
    )
    if banner is None:
        raise ValueError(
            "needs a first line like '%%MatrixMarket matrix coordinate real general', got "
            + _line_at(text, 0)
        )
    form, field, symmetry = (word.decode(errors="replace") for word in banner.groups())
    fields = [each for each in _FIELDS if _FIELDS[each] or form != "array"]
    for word, known in [(form, ("coordinate", "array")), (field, fields), (symmetry, _SYMMETRIES)]:
        if word not in known:
            raise ValueError(f"the header has {word!r} where it needs one of {', '.join(known)}")
    start = _end_of(_SKIPPED, text, banner.end())
    names = ["rows", "columns"] + ["entries"] * (form == "coordinate")
    sizes = re.compile(_line_of([b"(%b)" % _INDEX] * len(names))).match(text, start)
    if sizes is None:
        found = _line_at(text, start) if start < len(text) else "the end of the file"
        raise ValueError(
            f"{form} form needs a line with the numbers of {', '.join(names)}, got {found}"
        )
    rows, columns, *entries = map(int, sizes.groups())
    if symmetry != "general" and rows != columns:
        raise ValueError(f"a {symmetry} matrix must be square, got {rows} by {columns}")
    triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    lines = entries[0] if entries else rows * columns if symmetry == "general" else triangle
    return _Header(form, field, symmetry, rows, columns, lines), sizes.end()


def _line_of(numbers: list[bytes]) -> bytes:
    return rb"[ \t]*+" + rb"[ \t]++".join(numbers) + _SKIPPED


def _entries(text: bytes, start: int, header: _Header) -> bytes:
    """The checked lines of entries, as SciPy reads them right."""
    numbers = [_INDEX] * 2 * (header.form == "coordinate") + _FIELDS[header.field]
    if (end := _end_of(_line_of(numbers), text, start)) < len(text):
        is_last_line = text.index(b"\n", end) == len(text) - 1
        hint = "truncated" if is_last_line else "mislabelled"
        raise ValueError(
            f"each {header.field} entry in {header.form} form is {len(numbers)} plain numbers, got "
            f"{_line_at(text, end)}. Is the file {hint}?"
        )
    body = re.sub(rb"%[^\n]*", b"", text[start - 1 :]).translate(_SPELLING)
    body = re.sub(rb"\n[ \t\n]+", b"\n", body)[1:]
    if (lines := body.count(b"\n")) != header.lines:
        cause = "is truncated" if lines < header.lines else "has too many"
        raise ValueError(
            f"the header promises {header.lines} entries, but the file {cause}: {lines}"
        )
    # Fortran leaves out the letter of an exponent that has three digits.
    body = re.sub(rb"-(?<=[\d.]-)", b"e-", body)
    return re.sub(rb"\+(?<=[\d.]\+)", b"e+", body).replace(b"+", b"")


def _parse(text: bytes, max_size: int) -> SparseTensor | Tensor:
    header, start = _header(text)
    form, field, symmetry, rows, columns, lines = header
    if max(rows, columns) > max(max_size, lines):
        raise ValueError(
            f"it claims {rows:,} rows and {columns:,} columns for {lines:,} entries. If that is "
            f"right, pass a max_size above the present {max_size:,}"
        )
    body = _entries(text, start, header)
    if form == "array" and not lines:
        return pb.zeros((rows, columns), dtype=pb.complex128 if field == "complex" else pb.float64)
    field = field if field in ("complex", "pattern") else "real"
    sizes = f"{rows} {columns} {lines}" if form == "coordinate" else f"{rows} {columns}"
    clean = f"%%MatrixMarket matrix {form} {field} {symmetry}\n{sizes}\n".encode() + body
    try:
        matrix = checks.scipy_module("read", "io").mmread(io.BytesIO(clean), spmatrix=False)
    except (ValueError, OverflowError) as error:
        cause = re.sub(r"^Line (\d+)", lambda line: f"entry {int(line[1]) - 2}", str(error))
        raise ValueError(f"{cause} (the matrix is {rows} by {columns}, counted from 1)") from None
    if form == "array":
        _check_diagonal(matrix.diagonal(), symmetry)
        return pb.tensor(matrix)
    if symmetry != "general":
        _check_triangle(matrix, header)
    return from_scipy(matrix)


def _check_triangle(matrix: Any, header: _Header) -> None:
    """SciPy lists the file's own entries first, and then their mirror images."""
    rows, columns = (np.asarray(each[: header.lines], np.int64) for each in matrix.coords)
    below, above = rows > columns, rows < columns
    keys = (rows * header.rows + columns)[below], (columns * header.rows + rows)[above]
    if below.any() and above.any() and (both := np.intersect1d(*keys)).size:
        row, column = (int(each) + 1 for each in divmod(both[0], header.rows))
        raise ValueError(
            f"a {header.symmetry} file holds one triangle, but this has both ({row}, {column}) and "
            f"({column}, {row}). Should its header say general?"
        )
    _check_diagonal(matrix.data[: header.lines][rows == columns], header.symmetry)


def _check_diagonal(diagonal: Any, symmetry: str) -> None:
    must_be_zero = {"skew-symmetric": diagonal, "hermitian": diagonal.imag}
    if np.any(must_be_zero.get(symmetry, 0)):
        raise ValueError(f"its diagonal is not that of a {symmetry} matrix. Is it mislabelled?")


def write(path: str | os.PathLike[str], A: SparseTensor | TensorLike) -> None:
    """Writes a matrix as a Matrix Market file, gzipped if `path` ends in `.gz`.

    Every digit of double precision is kept. A dense tensor is written in array form.

    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.sparse.write(os.path.join(folder, "a.mtx.gz"), [[1.0, 2.0]])
    ...     pb.sparse.read(os.path.join(folder, "a.mtx.gz")).tolist()
    [[1.0, 2.0]]
    """
    matrix = A if isinstance(A, SparseTensor) else as_tensor(A)
    if matrix.ndim != 2:
        raise ValueError(f"write: a Matrix Market file holds one matrix, got shape {matrix.shape}")
    host = in_double(matrix.to_scipy() if isinstance(matrix, SparseTensor) else matrix.numpy())
    buffer = io.BytesIO()
    checks.scipy_module("write", "io").mmwrite(buffer, host, symmetry="general")
    is_packed = os.fspath(path).lower().endswith(".gz")
    content = gzip.compress(buffer.getbuffer(), 6, mtime=0) if is_packed else buffer.getbuffer()
    try:
        with replacing(path) as draft:
            draft.write_bytes(content)
    except ValueError as error:
        raise ValueError(f"write: {os.fspath(path)}: {error}") from None
