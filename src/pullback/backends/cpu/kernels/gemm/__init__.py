"""Matrix products.

| File | Job |
|---|---|
| `product` | The launcher: empty, complex, batched and vector cases become one form |
| `driver`, `partials` | The loops over blocks, and the sum of a depth that threads shared |
| `tiled`, `dots`, `shallow` | Methods: the usual one, for few rows or columns, for few steps |
| `narrow` | The method for a vector and a tall matrix with short rows |
| `prepacked` | The method for a weight that was packed ahead |
| `blocking`, `tile_choice` | The sizes of chunks and blocks, and of register tiles |
| `multiply`, `tile`, `packing` | The routines that multiply and fetch blocks |
| `batches` | A kernel of its own for a long batch of small matrices |
| `pairs` | bfloat16, where one instruction takes two steps along the depth |
| `strassen` | Large products from fewer smaller ones |
| `tuning` | The numbers for each processor |
"""

from pullback.backends.cpu.kernels.gemm.product import matmul
from pullback.backends.cpu.kernels.gemm.strassen import fast_matmul

__all__ = ["fast_matmul", "matmul"]
