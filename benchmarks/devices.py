"""The devices that benchmarks run on: "cpu", "cuda", and "emulated", which rehearses "cuda"."""

from contextlib import ExitStack

_until_exit = ExitStack()


def opened(library, device):
    """The name by which `library` knows `device`. Peers have no emulation, and take the CPU."""
    if device != "emulated":
        return device
    if library != "pullback":
        return "cpu"
    from tests.backends.cuda.emulation import emulated

    _until_exit.enter_context(emulated(count=1))
    return "cuda"
