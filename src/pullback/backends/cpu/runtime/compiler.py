"""From LLVM IR to object code, on any number of threads at once."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from pullback.backends.cpu.runtime import llvm
from pullback.codegen.targets import Target


class Machine(NamedTuple):
    """What LLVM needs to know about a processor."""

    triple: str
    cpu: str
    features: str


def baseline(target: Target, triple: str) -> Machine:
    """The plainest processor that has the instruction set `target`."""
    return Machine(triple, target.baseline_cpu, ",".join("+" + name for name in target.features))


@cache
def recipe(machine: Machine) -> str:
    """All that shapes object code, apart from the IR and `machine` itself."""
    # Kernels arrive vectorised and unrolled, so these few passes are all that they need.
    passes = "sroa, simplify-cfg, loop-rotate; O2"
    return f"LLVM {llvm.binding().version()}; {passes}; {llvm.addressing(machine.triple)}"


_idle_generators: defaultdict[Machine, list[llvm.Generator]] = defaultdict(list)


def object_code(source: str, machine: Machine) -> bytes:
    """The module as an object file, for a machine of this one's architecture."""
    try:
        generator = _idle_generators[machine].pop()
    except IndexError:
        generator = llvm.binding().generator(*machine)
    code = generator.object_code(source)
    _idle_generators[machine].append(generator)
    return code


def assembly(source: str, machine: Machine) -> str:
    """The module as text to read, for any machine."""
    from pullback.backends.cpu.runtime.llvm import wrapped

    return wrapped.Generator(*machine).assembly(source)
