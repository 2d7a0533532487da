"""What to write instead of a name from another library."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

FOR_PACKAGE = {
    "arrange": "pb.arange",
    "array": "pb.tensor or pb.asarray",
    "bmm": "pb.matmul",
    "cat": "pb.concat",
    "clamp": "pb.clip",
    "concatenate": "pb.concat",
    "dot": "pb.matmul or pb.vecdot",
    "from_numpy": "pb.asarray",
    "jit": "pb.compile",
    "long": "pb.int64",
    "manual_seed": "pb.seed",
    "rand": "pb.random.uniform(shape)",
    "randint": "pb.random.integers",
    "randn": "pb.random.normal(shape)",
    "relu": "pb.nn.relu",
    "rsqrt": "x ** -0.5",
    "softmax": "pb.nn.softmax",
    "stop_gradient": "x.detach()",
    "transpose": "pb.permute_dims or pb.swapaxes",
    "unsqueeze": "pb.expand_dims",
}

FOR_NN = {
    "BCEWithLogitsLoss": "the function pb.nn.binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "the function pb.nn.cross_entropy",
    "MSELoss": "the function pb.nn.mse_loss",
    "ParameterDict": "a plain dict in an attribute",
    "ParameterList": "a plain list in an attribute",
    "functional": "the functions in pb.nn itself, such as pb.nn.relu",
}

FOR_TENSOR = {
    "at": "x[i] = v, on a .copy() if x must stay as it is",
    "clamp": "x.clip(low, high)",
    "clone": "x.copy()",
    "contiguous": "x itself, since every operation takes any layout",
    "cuda": 'x.to("cuda")',
    "data": "x.detach() to read the value, and x.set(value) to write it",
    "dim": "x.ndim",
    "float": "x.astype(pb.float32)",
    "long": "x.astype(pb.int64)",
    "masked_fill": "pb.where(mask, value, x)",
    "numel": "x.size",
    "partition": "x[...] = pb.numpy.partition(x, kth)",
    "permute": "x.transpose(order)",
    "pow": "x ** y",
    "relu": "pb.nn.relu(x)",
    "resize": "x = pb.numpy.resize(x, shape), which repeats x, or pb.pad for zeros",
    "softmax": "pb.nn.softmax(x)",
    "unsqueeze": "pb.expand_dims(x, axis)",
    "view": "x.reshape(shape)",
    "zero_": "x.grad = None to clear a gradient, or x.set(pb.zeros_like(x))",
}


def missing(
    owner: str, name: str, hints: Mapping[str, str], names: Iterable[str] = ()
) -> AttributeError:
    """The error for an attribute that is not there, with its counterpart if it has one.

    A name that merely looks alike is no hint: `median` is not `mean`. Only case and underscores
    may differ.
    """
    hint = hints.get(name)
    if hint is None and not name.startswith("_"):
        hint = next((each for each in names if _letters(each) == _letters(name)), None)
    return AttributeError(f"{owner} has no attribute {name!r}" + (f". Use {hint}" if hint else ""))


def _letters(name: str) -> str:
    """A trailing underscore stays, since it marks a write in PyTorch."""
    return name[:-1].replace("_", "").lower() + name[-1:].lower()


class Absent:
    """A Tensor attribute that only raises its hint. `__getattr__` would slow every other one."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> NoReturn:
        raise missing("Tensor", self._name, FOR_TENSOR)

    def __set__(self, instance: Any, value: Any) -> NoReturn:
        raise missing("Tensor", self._name, FOR_TENSOR)
