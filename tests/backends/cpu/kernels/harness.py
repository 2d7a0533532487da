"""Runs a launcher on NumPy arrays, with no Tensor in between."""

import numpy as np

from pullback.backends.cpu import CpuBackend
from pullback.backends.cpu.program import CpuProgram
from pullback.backends.cpu.runtime import compiler, jit
from pullback.backends.portable import fused
from pullback.ir.formula import Formula, Instruction


def build(launcher, results, *operands, target=None, **params):
    """The program that fills the arrays `results` from the arrays `operands`."""
    program = CpuProgram(target or jit.host()[0])
    views = [
        program.argument(
            array.shape, array.dtype, [step // array.itemsize for step in array.strides]
        )
        for array in (*operands, *results)
    ]
    launcher(program, views[len(operands) :], *views[: len(operands)], **params)
    return program


def run(launcher, specs, *operands, **params):
    """The launcher's results, for a (shape, dtype) pair each. They start out as garbage."""
    results = [np.empty(shape, dtype) for shape, dtype in specs]
    for result in results:
        result.reshape(-1).view(np.uint8)[:] = 0xFF
    CpuBackend().finish(build(launcher, results, *operands, **params))([*operands, *results])
    return results


def assemblies(program):
    """The assembly of each function in a program, for the plainest processor of its target."""
    target = program.target
    machine = compiler.baseline(target, f"{target.architecture}-unknown-linux-gnu")
    codes = {code for step in program.steps for code in step.codes}
    return [compiler.assembly(code.generate(target), machine) for code in codes]


def random_layout(rng, array):
    """The same values with shuffled, reversed and spread strides."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, 2, -1], array.ndim)
    room = np.zeros((np.array(array.shape, int) * abs(steps))[order], array.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    return view


def evaluated(names, *operands, dtype=None):
    """The result of each named primitive on the same operands, all from one kernel."""
    inputs, count = tuple(operand.dtype for operand in operands), len(operands)
    dtype = np.dtype(inputs[-1] if dtype is None else dtype)
    instructions = tuple(Instruction(name, dtype, tuple(range(count))) for name in names)
    formula = Formula(inputs, instructions, tuple(range(count, count + len(names))))
    specs = [(np.broadcast(*operands).shape, dtype)] * len(names)
    return dict(zip(names, run(fused, specs, *operands, formula=formula), strict=True))
