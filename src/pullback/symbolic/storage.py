"""Expressions in a file, which holds data alone: loading one runs no code from it.

The file is the line `pullback graph 1`, the length of a JSON header in 8 little-endian bytes, the
header, the arrays' bytes one after another, and a CRC-32 of everything before it in 4 bytes.
"""

import json
import os
import zlib
from collections.abc import Mapping

from pullback.core.files import replacing
from pullback.core.graph import Graph
from pullback.core.handles import node_of
from pullback.core.modes import switched
from pullback.core.node import Node, Variable, leaves_behind
from pullback.core.tensor import Tensor, wrap
from pullback.symbolic.encoding import MALFORMED, MOST_HEADER_BYTES, Reader, Writer
from pullback.symbolic.free_axes import at_sizes

VERSION = 1

_MAGIC = b"pullback graph "


def save_graph(path: str | os.PathLike[str], expressions: Mapping[str, Tensor]) -> None:
    """Saves named expressions, with their variables' current values. The file is replaced at once.

    >>> import tempfile
    >>> x = pb.variable([1.0, 2.0], "x")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.save_graph(f"{folder}/square.graph", {"y": x * x})
    ...     sorted(pb.load_graph(f"{folder}/square.graph"))
    ['x', 'y']
    """
    if not isinstance(expressions, Mapping) or not all(
        isinstance(name, str) and isinstance(y, Tensor) for name, y in expressions.items()
    ):
        raise TypeError('save_graph: needs a path, and then a dict such as {"y": y}')
    named = {name: node_of(y) for name, y in expressions.items()}
    graph = Graph([], list(named.values()))
    taken = dict(named)
    for leaf in leaves_behind(graph.outputs, graph.ops):
        if isinstance(leaf, Variable) and taken.setdefault(leaf.name, leaf) is not leaf:
            raise ValueError(
                f"save_graph: two different things are named {leaf.name!r}. Rename one"
            )
    writer = Writer("save_graph")
    header = json.dumps({"names": list(named), **writer.graph(at_sizes(graph))}).encode()
    if len(header) > MOST_HEADER_BYTES:
        raise ValueError(f"save_graph: the operations take more than {MOST_HEADER_BYTES:,} bytes")
    checksum = 0
    with replacing(path) as draft, draft.open("wb") as file:
        for part in (
            b"%s%d\n" % (_MAGIC, VERSION),
            len(header).to_bytes(8, "little"),
            header,
            *writer.blobs,
        ):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(checksum.to_bytes(4, "little"))


def load_graph(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The expressions and the variables in a file from `save_graph`, by name, on the CPU.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pb.save_graph(f"{folder}/double.graph", {"y": pb.variable(1.0, "x") * 2})
    ...     loaded = pb.load_graph(f"{folder}/double.graph")
    >>> loaded["x"].set(5.0)
    >>> float(loaded["y"].evaluate())
    10.0
    """
    with open(path, "rb") as file:
        try:
            first_line = file.readline(len(_MAGIC) + 12)
            _check_version(first_line)
            with switched(recording=None):
                return _parse(first_line, memoryview(file.read()))
        except MALFORMED as error:
            why = error if type(error) is ValueError else f"it is malformed ({error!r:.200})"
            raise ValueError(f"load_graph: cannot load {os.fspath(path)}: {why}") from None


def _check_version(first_line: bytes) -> None:
    version = first_line.removeprefix(_MAGIC).removesuffix(b"\n")
    if not first_line:
        raise ValueError("it is empty")
    if _MAGIC in first_line.replace(b"\0", b"") and not version.isdigit():
        raise ValueError("it was cut short, or changed as if it were text. Copy it as binary")
    if not first_line.startswith(_MAGIC):
        raise ValueError("it is not a file from pb.save_graph. For a checkpoint, use pb.load")
    if int(version) != VERSION:
        raise ValueError(f"it has format version {int(version)}. Upgrade pullback to read that")


def _parse(first_line: bytes, rest: memoryview) -> dict[str, Tensor]:
    length = int.from_bytes(rest[:8], "little")
    if zlib.crc32(rest[:-4], zlib.crc32(first_line)) != int.from_bytes(rest[-4:], "little"):
        raise ValueError("it is damaged or cut short: its checksum is wrong")
    if length > min(len(rest) - 12, MOST_HEADER_BYTES):
        raise ValueError(f"its header claims {length:,} bytes")
    header = json.loads(bytes(rest[8 : 8 + length]))
    inputs, leaves, outputs = Reader(rest[8 + length : -4]).graph(header)
    if inputs:
        raise ValueError("it has inputs that are not variables")
    named: dict[str, Node] = {leaf.name: leaf for leaf in leaves if isinstance(leaf, Variable)}
    named |= zip(map(str, header["names"]), outputs, strict=True)
    return {name: wrap(node) for name, node in named.items()}
