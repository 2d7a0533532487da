"""Fourier transforms, with lengths odd and even, cut and padded, in each scaling."""

from pullback.ir.dtypes import ALL, FLOAT, HALF, INEXACT
from tests.ops.rows import like_numpy

ANY, REAL = INEXACT - HALF, FLOAT - HALF
SIGNALS = [[(4, 3)], [(3, 2, 5)]]
WITH_NONE = [*SIGNALS, [(4, 0)]]

ROWS = [
    *(
        like_numpy(f"fft.{name}", WITH_NONE, dtypes, n, 0, norm, label=f"{n} {norm}")
        for name, dtypes in [("fft", ANY), ("rfft", REAL), ("irfft", ANY)]
        for n, norm in [(None, "backward"), (5, "ortho"), (2, "forward")]
    ),
    like_numpy("fft.ifft", SIGNALS, ANY),
    like_numpy("fft.hfft", SIGNALS, ANY, 5),
    like_numpy("fft.ihfft", SIGNALS, REAL, norm="forward"),
    *(like_numpy(f"fft.{name}", SIGNALS, ANY) for name in ["fft2", "ifft2", "irfft2", "fftn"]),
    like_numpy("fft.rfft2", SIGNALS, REAL),
    like_numpy("fft.ifftn", SIGNALS, ANY, (2, 5), (1, 0), "ortho"),
    like_numpy("fft.rfftn", SIGNALS, REAL, (-1, 4), (1, 0)),
    like_numpy("fft.irfftn", SIGNALS, ANY, (3, 6), (-1, 0), "forward"),
    like_numpy("fft.fftshift", SIGNALS, ALL),
    like_numpy("fft.ifftshift", SIGNALS, ALL, axes=-1),
]
