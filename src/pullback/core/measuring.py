"""Sizes that depend on the values of tensors, such as the number of true elements in a mask."""

from pullback.core.arrays import to_numpy
from pullback.core.control import has_effects
from pullback.core.errors import CompileError
from pullback.core.graph import Graph
from pullback.core.modes import modes, switched
from pullback.core.node import Node, leaves_behind, ops_behind
from pullback.core.recording import Recording
from pullback.core.tensor import Tensor, constant, resolve

PURPOSE = "makes a shape that depends on a tensor's values"


def can_measure(x: Tensor) -> bool:
    """Whether `x` changes from call to call of a compiled function, which can find it out first."""
    recording = modes.recording
    if recording is None or not recording.measures:
        return False
    node = resolve(x)._node
    ops = ops_behind([node])
    values = {each.input: each.outer._node.data for each in recording.captures.values()}
    unknown = [leaf for leaf in leaves_behind([node], ops) if leaf.data is None]
    is_computable = all(values.get(leaf) is not None for leaf in unknown)
    is_varying = bool(unknown) or any(op.call.is_sized for op in ops)
    return is_varying and is_computable and not any(has_effects(op.call) for op in ops)


def measure(count: Tensor) -> int:
    """The value of an integer scalar as a size. In a compiled function that may be a symbol."""
    recording = modes.recording
    if recording is None or not can_measure(count):
        return int(to_numpy(count, PURPOSE).item())
    node = resolve(count)._node
    size: int = recording.open_scope().size(_value_now(recording, node), is_free=recording.is_sized)
    recording.measured.append(node)
    return size


def _value_now(recording: Recording, node: Node) -> int:
    from pullback.ir.substitution import Substitution

    captures = recording.captures.values()
    substitute = Substitution([size.value for size in recording.open_scope().sizes])
    try:
        with switched(recording=None, observer=None):
            graph = substitute(Graph([each.input for each in captures], [node]))
            inputs = [constant(substitute(each.outer._node)) for each in captures]
            return int(to_numpy(graph.replay(inputs)[0]).item())
    except Exception as error:
        # If the function catches this, what it does next holds for these values alone.
        recording.refusal = CompileError(f"{recording.name}: finding a size raised {error!r}")
        raise
