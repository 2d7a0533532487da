"""The table of launchers: the names that primitives may give as their `kernel`.

A name that is not here is an error as soon as its primitive is made. A launcher's module is loaded
when it is first needed.
"""

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import TypeAlias

from pullback.ir.failures import Unsupported

Launcher: TypeAlias = Callable[..., None]
"""`launcher(program, results, *operands, **params)`. `pullback.ir.program` has the contract."""

CPU_ONLY = {"cpu": "pullback.backends.cpu.kernels"}
BOTH = CPU_ONLY | {"cuda": "pullback.backends.cuda.kernels"}
PORTABLE = dict.fromkeys(BOTH, "pullback.backends")

LAUNCHERS: dict[str, Mapping[str, str | Launcher]] = {
    "attention.backward": BOTH,
    "attention.forward": BOTH,
    "checks.require": BOTH,
    "convolution.launchers.forward": BOTH,
    "convolution.launchers.input_gradient": BOTH,
    "convolution.launchers.kernel_gradient": BOTH,
    "convolution.launchers.pack_kernel": CPU_ONLY,
    "convolution.launchers.packed_forward": CPU_ONLY,
    "convolution.pooling.pool_scatter": BOTH,
    "convolution.pooling.pool_select": BOTH,
    "cross_entropy.backward": BOTH,
    "cross_entropy.forward": BOTH,
    "fourier.forward": CPU_ONLY,
    "fourier.inverse": CPU_ONLY,
    "gemm.fast_matmul": BOTH,
    "gemm.matmul": BOTH,
    "gemm.product.pack_matrix": CPU_ONLY,
    "gemm.product.packed_matmul": CPU_ONLY,
    "indexing.gather": PORTABLE,
    "indexing.iota": PORTABLE,
    "indexing.running": PORTABLE,
    "indexing.scatter": PORTABLE,
    "linalg.cholesky": CPU_ONLY,
    "linalg.cofactors": CPU_ONLY,
    "linalg.det": CPU_ONLY,
    "linalg.inv": CPU_ONLY,
    "linalg.lu_factor": CPU_ONLY,
    "linalg.row_order": CPU_ONLY,
    "linalg.slogdet": CPU_ONLY,
    "linalg.solve": CPU_ONLY,
    "linalg.solve_triangular": CPU_ONLY,
    "linalg.solve_tridiagonal": CPU_ONLY,
    "nests.launch": BOTH,
    "norm.backward": BOTH,
    "norm.forward": BOTH,
    "portable.concat": PORTABLE,
    "portable.fused": PORTABLE,
    "portable.number": PORTABLE,
    "portable.single": PORTABLE,
    "portable.softmax_backward": PORTABLE,
    "portable.write_slice": PORTABLE,
    "random.philox": BOTH,
    "reduce.reduce": BOTH,
    "region.launch": CPU_ONLY,
    "softmax.forward": BOTH,
    "sorting.argsort": CPU_ONLY,
    "sorting.searching.search": CPU_ONLY,
    "sorting.sort": CPU_ONLY,
    "sparse.elimination.rows": CPU_ONLY,
    "sparse.elimination.tree": CPU_ONLY,
    "sparse.product.matmul": BOTH,
    "sparse.product.matmul_and_sampled": BOTH,
    "sparse.product.sampled": BOTH,
    "sparse.rows.permute": BOTH,
    "sparse.rows.row_sum": BOTH,
    "sparse.rows.softmax": BOTH,
    "sparse.rows.spread": BOTH,
    "sparse.structure.product_columns": CPU_ONLY,
    "sparse.structure.product_lengths": CPU_ONLY,
    "sparse.structure.transpose": CPU_ONLY,
    "sparse.supernodal.factor": CPU_ONLY,
    "sparse.supernodal.solve": CPU_ONLY,
    "sparse.triangles.triangle_sum": CPU_ONLY,
}
"""For each `"module.function"`, and each kind of device: the package that holds the module.

A launcher that is already loaded may stand in its package's place.
"""


def check(name: str) -> None:
    if name not in LAUNCHERS:
        raise LookupError(f"there is no launcher named {name!r}. Add a row to {__name__}.LAUNCHERS")


@cache
def find(name: str, kind: str) -> Launcher:
    """The launcher for one kind of device. Raises `Unsupported` if its row leaves that kind out."""
    check(name)
    package = LAUNCHERS[name].get(kind)
    if package is None:
        raise Unsupported(f"{name} has no {kind} kernel")
    if not isinstance(package, str):
        return package
    module, _, function = name.rpartition(".")
    launcher: Launcher = getattr(import_module(f"{package}.{module}"), function)
    return launcher
