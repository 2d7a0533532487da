"""The table of operations in ONNX Runtime, against its NumPy references.

`python -m tests.io.export.table [name ...]` tries every row in every dtype.
ONNX Runtime's optimizer drops the addition of a float64 constant that is 0 in float32, and such a
constant is in the polynomials of `i0e` and `i1e`. So their float64 rows are left out.
"""

import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.ir.dtypes import COMPLEX
from tests.io.export.running import exported
from tests.ops.checks import assert_matches_reference, dtypes_of
from tests.ops.table import all_rows


def check(row, sample, dtype, path):
    arrays = [np.asarray(each) for each in row.arrays(sample, dtype)]
    results = list(map(pb.tensor, exported(row.function, [arrays], path)(*arrays)))
    assert_matches_reference(row, results if len(results) != 1 else results[0], arrays, dtype)


def main(names, path):
    counts = Counter()
    for row in all_rows():
        if not row.traces or (names and row.name.split()[0] not in names):
            continue
        for dtype in set(dtypes_of(row)) - {*COMPLEX, pb.bfloat16}:
            if dtype == pb.float64 and row.name in ("i0e", "i1e"):
                continue
            for sample in row.samples if dtype == pb.float32 else row.samples[:1]:
                try:
                    check(row, sample, dtype, path)
                    counts["agree"] += 1
                except (NotImplementedError, pb.CompileError):
                    counts["are refused"] += 1
                except NoKernel:
                    counts["have no kernel in ONNX Runtime"] += 1
                    print(row.name, dtype, "has no kernel")
                except Exception as error:
                    counts["fail"] += 1
                    why = " ".join("".join(traceback.format_exception_only(error)).split())
                    print(row.name, dtype, why[:300], flush=True)
    print(", ".join(f"{count} {what}" for what, count in counts.items()))
    return counts["fail"] > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, use_kernels("twin"):
        sys.exit(main(sys.argv[1:], Path(folder, "row.onnx")))
