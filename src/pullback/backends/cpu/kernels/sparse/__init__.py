"""Kernels for CSR matrices. A batch arrives as one block-diagonal matrix, with int32 indices.

| File | Job |
|---|---|
| `shares` | Which rows and entries each chunk takes |
| `driver` | One result for each row: blocks, epilogues, and rows that several chunks share |
| `product`, `sweep` | Sparse times dense and the sampled product: launchers, and the inner loops |
| `rows` | Sums and softmax along rows, and moving values between rows and entries |
| `triangles` | The values of sparse times sparse, and their gradients |
| `structure` | New patterns: the transpose, and that of a product |
| `elimination`, `supernodal` | A Cholesky factor's structure, its values, and solving with it |

A pattern is validated when it is made. Kernels that a saved graph can name still clamp each index
that they follow, so a damaged file cannot lead them outside a buffer.
"""
