"""From a graph to a plan of native kernels. Nothing here knows a Python function or the tape.

| Files | Job |
|---|---|
| `plan` | The passes in order, and running the result |
| `simplify`, `pruning` | A smaller graph that does the same |
| `regions/` | Work on small tensors, as one function |
| `usage` | What a nest can do with each op, and how each value is read |
| `nesting`, `placement`, `writes`, `updates` | What is stored and where, and writes in place |
| `statements`, `elements`, `indices` | The nest that stores one value |
| `fusion`, `merging`, `groups` | Nests that share their loops |
| `lowering`, `reuse`, `control/` | Launches, and the blocks of loops and branches |
| `explain` | Each stage as text |
"""
