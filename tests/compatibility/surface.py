"""The package's public names and their arguments, as plain data."""

import inspect
import re
from importlib import import_module

import pullback as pb

NAMESPACES = (
    "", "distributed", "fft", "linalg", "nn", "nn.init", "optim", "optim.lr_scheduler", "random",
    "sparse", "special", "testing",
)  # fmt: skip


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("pullback")


def _exported(module):
    if hasattr(module, "__all__"):
        return module.__all__
    own = vars(module).items()
    return [name for name, x in own if getattr(x, "__module__", None) == module.__name__]


def public_objects():
    """Every exported function, class and constant, by its path from `pb`."""
    found = {}
    for namespace in NAMESPACES:
        module = import_module(f"pullback.{namespace}") if namespace else pb
        for name in _exported(module):
            if name[0] != "_" and not inspect.ismodule(value := getattr(module, name)):
                found[f"{namespace}.{name}".lstrip(".")] = value
    return found


def _members(kind):
    for name in dir(kind):
        value = inspect.getattr_static(kind, name)
        is_operator = name.startswith("__") and inspect.isfunction(value) and _is_ours(value)
        is_hint = type(value).__name__ == "Absent"
        if (name[0] != "_" or is_operator) and not is_hint and name != "__init__":
            yield name, getattr(kind, name)


def parameters(value):
    """A list of `[name, kind, default]`, where the default is its text or None."""
    if not (callable(value) and _is_ours(value)):
        return None
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:  # An exception's class has none.
        return None
    return [
        [
            x.name,
            x.kind.name,
            None if x.default is x.empty else re.sub(" at 0x.*", "", repr(x.default)),
        ]
        for x in found
    ]


def describe():
    """The `parameters` of every public object, and of every public member of a class."""
    found = public_objects()
    for path, value in list(found.items()):
        if inspect.isclass(value) and _is_ours(value):
            found |= {f"{path}.{name}": member for name, member in _members(value)}
    return {path: parameters(value) for path, value in sorted(found.items())}
