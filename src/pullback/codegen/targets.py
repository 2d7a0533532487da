"""The numbers that differ between processors."""

from dataclasses import dataclass, replace

from pullback.ir.dtypes import DType, real_part, working

WORKSPACE_BYTES = 4 << 20
"""The size of the private memory that each thread lends to the chunk that it runs."""

LINE_BYTES = 64
"""The size of a cache line. Where lines are longer, prefetches only repeat themselves."""


@dataclass(frozen=True)
class Target:
    """An instruction set, as LLVM names it and as kernels size themselves for it."""

    name: str
    architecture: str
    baseline_cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int

    def lanes(self, dtype: DType) -> int:
        """How many values of `dtype` (or parts, if complex) one register holds when computing."""
        return self.vector_bytes // real_part(working(dtype)).itemsize

    def has(self, extension: tuple[str, ...]) -> bool:
        return set(extension) <= set(self.features)

    def extended(self, extension: tuple[str, ...]) -> "Target":
        return replace(self, features=(*self.features, *extension))


BFLOAT16_PAIRS = ("avx512bf16", "sse4a")
"""An extension of AVX-512. The second feature singles out AMD: on Intel, float32 is faster."""

_AVX2_FEATURES = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512_FEATURES = (*_AVX2_FEATURES, "avx512f", "avx512vl", "avx512bw", "avx512dq")

AVX512 = Target("avx512", "x86_64", "x86-64-v4", _AVX512_FEATURES, vector_bytes=64, registers=32)
AVX2 = Target("avx2", "x86_64", "x86-64-v3", _AVX2_FEATURES, vector_bytes=32, registers=16)
NEON = Target("neon", "aarch64", "generic", ("neon",), vector_bytes=16, registers=32)

TARGETS = {target.name: target for target in (AVX512, AVX2, NEON)}
"""Every instruction set that has kernels, the fastest of each architecture first."""
