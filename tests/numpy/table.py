"""Calls of each function that NumPy shares with `jax.numpy`, as text that either module can run.

A line gives names, a colon, and the lists of arguments that each is called with, apart by `|`.
The arrays in them are those of `ARRAYS`, and `np` is the module under test.
"""

import numpy as np

_rng = np.random.default_rng(0)

ARRAYS = {
    "s": np.array(0.37),
    "v": _rng.normal(size=5),
    "w": _rng.normal(size=5),
    "u": _rng.normal(size=3),
    "p": _rng.uniform(0.1, 0.9, 5),
    "rising": np.array([-1.1, -0.3, 0.15, 0.9, 1.7]),
    "m": _rng.normal(size=(3, 4)),
    "n": _rng.normal(size=(3, 4)),
    "tall": _rng.uniform(0.5, 2, (5, 2)),
    "q": _rng.normal(size=(3, 3)) + np.diag([4.0, 7.0, 10.0]),
    "t": _rng.normal(size=(2, 3, 4)),
    "z": _rng.normal(size=5) + 1j * _rng.normal(size=5),
    "i": np.array([3, 0, 2, 2, 1]),
    "j": np.array([12, -18, 0, 7, -4]),
    "k": np.array([[1, 0, 2, 1], [2, 2, 0, 1], [0, 1, 1, 2]]),
    "b": np.array([True, False, True, True, False]),
    "octets": np.array([[7, 200], [0, 255]], np.uint8),
}

CONSTANTS = {
    "holes": np.array([[0, np.nan, 0, 0], [np.nan, np.nan, 0, np.nan], [0, 0, 0, 0]]),
    "mask": np.array([[True, False, True, True], [False, True, True, False], [True] * 4]),
}
"""These stay NumPy's arrays."""

_NEW = """
abs absolute arctan arcsinh asinh atan cos cosh exp exp2 expm1 negative positive: v | z | j
conj conjugate sign sin sinh square tan tanh angle isreal iscomplex: v | z | j
isfinite isinf isnan logical_not: m + holes | j
arccos acos arcsin asin arctanh atanh log log10 log1p log2 sqrt reciprocal: p | z
arccosh acosh: p + 1
cbrt ceil deg2rad degrees fabs floor rad2deg radians rint signbit trunc sinc i0 fix: 3 * v | j
frexp modf: 30 * v
spacing isneginf isposinf: v | np.array([np.inf, -np.inf, 0.0, -0.0, 5e-324])
add subtract multiply maximum minimum fmax fmin: v, w | m, s | j, i | v, 2 | b, v
divide true_divide arctan2 atan2 hypot logaddexp logaddexp2 copysign heaviside: v, w | j, i + 1
floor_divide mod remainder fmod divmod: 5 * v, w | j, i + 2 | j, -5
fmax fmin: m + holes, n | v, np.nan
pow power float_power: p, v | j, i | v, 2
nextafter: np.arange(3.0), 1.0
equal not_equal less less_equal greater greater_equal: v, w | i, 2
logical_and logical_or logical_xor: b, i | v, 0
bitwise_and bitwise_or bitwise_xor gcd lcm: j, i | j, 6
left_shift right_shift bitwise_left_shift bitwise_right_shift: j, i
invert bitwise_invert bitwise_not bitwise_count: j | b | octets
ldexp: v, j
matmul dot: m, n.T | u, m | v, w
dot inner kron outer: v, w | s, m | t, n[0]
matvec: t, n[0]
vecmat: u, t | z, np.outer(z, v)
vecdot vdot: v, w | z, z
vecdot: m, n, axis=0
tensordot: t, m | t, q, ([1], [0])
cross: q, u | m, n, axis=0
trace: m | t, 1, 2, 1
einsum: "ij,kj->ik", m, n, optimize=True | t, [0, 1, 2], m, [1, 2], [0] | q, [0, 1], q, [1, 2]
einsum_path: "ij,jk,kl", q, q, m
convolve correlate: v, u | u, v, "full" | v, u[:2], "same" | u[:2], v, "same" | v, m[0], "valid"
convolve correlate: z, u, "same" | m[0], z, "same" | i, j, "full"
clip: v, -0.5, s | v, max=0.2 | j, 0.5, None | m, n, 3
round around: 9 * v | 9 * v, 2 | j, -1 | z, 1
angle: z, deg=True
nan_to_num: m + holes, nan=2.0
isclose allclose: v, v + 1e-9 | v, w, atol=1.0
array_equal array_equiv: v, v | v, w | v, u | np.ones((2, 3)), np.ones(3)
array_equal: m + holes, m + holes, True
packbits: b | k, 0 | k, 1, "little"
unpackbits: octets | octets, 0, 11 | octets, 1, 20, "little" | octets, count=-3
sum prod max min amax amin mean std var all any ptp count_nonzero: t | t, 1 | k, (0, 1)
sum prod max min mean std var all any ptp count_nonzero median: t, axis=(2, 0), keepdims=True
sum prod mean std var all any: m, 1, where=mask
sum prod max min: m, 0, initial=0.5, where=mask | m[:0], 0, initial=2.0
sum mean cumsum: k, dtype=np.float32
std var nanstd nanvar: m, 1, ddof=1 | m, 0, mean=n[:1] | z
argmax argmin: t | t, 1, keepdims=True
nansum nanprod nanmax nanmin nanmean nanstd nanvar nanmedian: m + holes | m + holes, 0 | k
nanargmax nanargmin nancumsum nancumprod: m + holes | m + holes, 1
cumsum cumprod: m | m, 1 | b
cumulative_sum cumulative_prod: v | m, axis=1, include_initial=True
average: m | v, weights=p | m, 1, p[:4], True | t, (2, 0), n[:2].T ** 2, keepdims=True
median: v | m | t, 1 | k
quantile nanquantile: v, s | m, [0.1, 0.55], 1
quantile: t, [[0.3], [0.8]], (0, 2), keepdims=True
percentile nanpercentile: m, [0, 30, 100], 0 | k, 40
nanquantile: m + holes, [0.2, 0.7], 0
cov corrcoef: m | v, w | m, rowvar=False | v | np.stack([z, z * v])
cov: m, bias=True | v, w, fweights=i, aweights=p | m, n, ddof=2
histogram histogram_bin_edges: m | v, 3, (-1, 1) | m, rising | k, 4 | m, "sqrt"
histogram: v, 3, weights=w | m, rising, density=True, weights=n**2 | np.ones(3), 2
histogram2d: v, w, 2 | v, w, [rising, 3], weights=p | v, w, (2, 3), [[-1, 1], [-2, 2]], True
histogramdd: m.T, 2 | [v, w], (2, 3), weights=p | v, 3
bincount: i | i, v, 7 | b
digitize: v, rising | v, rising[::-1] | i, [0, 2], True | i, [2, 0], True | i, [2, 0]
searchsorted: rising, m | i, 2, "right", np.argsort(i)
sort argsort: m | m, 0 | m, None | z | k, stable=True
sort_complex: z | v
lexsort: (v, i) | k
partition argpartition: v, [0, 1, 2, 3, 4] | m, [0, 1, 2], 0
unique unique_all unique_counts unique_inverse: v | k
unique_values: rising[:1] | k[0, :1]
unique: k, True, True, True | k, return_counts=True, axis=1
isin union1d intersect1d setdiff1d setxor1d: j, i | v, v[1:3]
intersect1d: j, i, return_indices=True
where: b, v, w | i, s, 0 | mask, 1.0, m | k
nonzero flatnonzero argwhere: k | b
take: v, i | m, i, 1 | v, j, mode="wrap" | m, j, 0, mode="clip"
take_along_axis: m, k, 0
compress: b, v | b[:3], m, 1
extract: k, m
choose: k, [m, n, 2.0] | j, [v, w], mode="clip"
select: [b, i > 0], [v, w], s
piecewise: v, [v < 0, b], [np.sin, 2.0, lambda x: x * x]
apply_along_axis: np.sum, 1, t | lambda x: np.outer(x, x[:2]), 1, t | np.cumsum, 0, v
apply_over_axes: np.sum, t, [0, 2]
concatenate concat stack vstack hstack dstack column_stack: [v, w] | (m, n) | m
concatenate: [m, q], 1 | [m, v], None | [i, [0.5]]
stack: [m, n], -1
hstack: [s, v, 2]
block: [[q, m], [u, n[0]]] | [v, s, 1] | m
append: m, v | m, n, 1
insert: v, 1, s | m, 1, u, 1 | v, i, w | m, [1], u[:, None], 1 | v, 2, u | v, slice(1, 3), 0
delete: v, 1 | m, i[1:3], 0 | v, b | m, slice(None, None, 2), 1
tile: v, 2 | m, (2, 1, 2) | v, 1
repeat: m, 2 | v, i | m, 2, 0
resize: v, (3, 4) | m, 5
roll: v, 2 | m, (1, -1), (0, 1) | m, (1, 2), 1
pad: m, 1 | m, ((1, 2), (0, 1)), constant_values=((1, 2), (3, 4)) | v, 2, constant_values=s
pad: m, 2, "edge" | m, 4, "reflect" | m, 2, "symmetric" | m, 2, "wrap" | k, 1, "mean"
pad: m, 1, "maximum" | m, 1, "minimum" | m, 2, "median", stat_length=2
pad: m, (2, 3), "linear_ramp", end_values=(1, -1)
diag diagflat tril triu: v | u, -1
diagflat tril triu: m, 1
diff: v | m, 2, 0 | v, prepend=s, append=1.0 | b
ediff1d: m | v, s, u
gradient: v | m | m, s | m, 2.0, rising[:4], edge_order=2 | v, rising | k, axis=1, edge_order=2
trapezoid: m | v, rising | m, dx=s, axis=0 | m, n
interp: m, rising, w | v, rising[1:4], u, s, 7.0 | 3 * v, rising, w, period=2.5 | v, [0.1], [2]
interp: v, rising, z
unwrap: 5 * v | 5 * m, axis=0, period=3.0 | j, period=5 | j, 7, period=6
polyval: u, m | [1, 2], z
polyadd polysub polymul polydiv: v, u | u, v
polyder polyint: v | v, 2 | j
polyint: v, 2, u[:2]
poly: u | q | z
roots: np.poly(rising[:3]) | [1, 0, 0]
vander: v | v, 3, True | i, 1
polyfit: rising, w, 2 | rising, w, 1, full=True | rising[:4], m.T, 1, w=p[:4], cov=True
array copy: m | [[s, 1], [2, s * s]] | [v, w] | [1.5, 2] | 3
array: v, np.float32 | v, ndmin=3
astype: v, np.complex128 | 3 * v, np.int32
zeros ones: 3 | (2, 3), np.int32 | 2, complex
full: (2, 5), v | 3, 0.5
zeros_like ones_like: m | k, float | v, shape=(2, 2)
full_like: m, s | k, 2.5
empty: 0
empty_like: v[:0]
eye tri: 3 | 2, 4, 1 | 3, dtype=int
identity bartlett blackman hamming hanning diag_indices tril_indices triu_indices: 4
kaiser: 6, 9 * s | 1, 2.0
arange: 4 | 1, 2, 0.25 | stop=3 | 5, dtype=float
linspace logspace: 0, 1, 4 | s, u, 3, False | u, 2, 4, axis=1 | s, 1, 1
linspace: 0, s, 5, retstep=True | -3, 8, 4, dtype=int
logspace: 0, 1, 3, base=p
geomspace: 1, 1000, 4 | -p, -3, 3, False | z, 1j, 3
meshgrid: v, u | v, u, i, indexing="ij" | v, u, sparse=True
indices: (2, 3) | (2, 3), float, True
fromfunction: lambda r, c: r * s + c, (2, 3)
fromiter: (x * x for x in v), float | range(9), int, 3
frombuffer: bytes(16)
fromstring: "1 2", sep=" "
ix_: i, b
diag_indices_from tril_indices_from triu_indices_from: q
mask_indices: 3, np.triu, 1
ravel_multi_index: (i, i), (4, 5) | (j, i), (3, 3), ("wrap", "clip"), "F"
unravel_index: i, (2, 2) | k, (1, 3), "F"
shape ndim size iscomplexobj isrealobj iterable: m | s | z | [s, s] | 2
size: m, 1
isscalar: 2.0 | v
result_type: v, np.float32 | i, 2.0
can_cast: v, np.float32 | np.int32, np.float64
promote_types issubdtype: np.float32, np.float64
isdtype: np.float32, "real floating" | v.dtype, np.float64
broadcast_shapes: (2, 1), (3,)
linalg.cholesky linalg.eigvalsh linalg.det linalg.slogdet linalg.inv linalg.eigvals: q
linalg.cholesky: q, upper=True
linalg.eigvalsh: q, "U"
linalg.eig linalg.eigh: q
linalg.svd: m.T, False | m, compute_uv=False
linalg.svdvals linalg.pinv linalg.matrix_rank linalg.norm linalg.cond: m | q
linalg.matrix_norm linalg.vector_norm linalg.trace: t
linalg.norm linalg.cond: q, 1 | q, -2 | q, "fro"
linalg.matrix_rank: m, 1.0 | v
linalg.qr: m.T | m, "r"
linalg.solve: q, u | q, m
linalg.lstsq: m.T, n.T | m, u
linalg.matrix_power: q, 3 | q, -1
linalg.multi_dot: [u, q, m]
linalg.matmul: q, m
linalg.outer linalg.vecdot linalg.cross: u, q[0]
linalg.tensordot: t, m
linalg.tensorinv: q.reshape(3, 1, 3) | q.reshape(3, 3, 1), 1
linalg.tensorsolve: q.reshape(3, 3, 1), u | q.reshape(1, 3, 3), u, (0, 2)
fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft: v | m, 5, 0, "ortho"
fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn: m
fft.fftn fft.irfftn: t, (3, 4), (0, 2), "forward"
fft.fftshift fft.ifftshift: m | t, 1
fft.fftfreq fft.rfftfreq: 5 | 4, 0.1
add.reduce maximum.reduce subtract.reduce hypot.reduce fmin.reduce logaddexp.reduce: t | m, 1
multiply.reduce hypot.reduce logaddexp2.reduce: t, (0, 2), keepdims=True | m, None, initial=2.0
bitwise_and.reduce bitwise_xor.reduce gcd.reduce logical_xor.reduce: j | j[:0] | j, where=b
hypot.reduce: v[:1] - 9
divide.reduce: m, 1, initial=3.0
add.accumulate multiply.accumulate maximum.accumulate subtract.accumulate: v | t, 2 | j
add.reduceat maximum.reduceat: v, [0, 3, 1] | m, i[1:3], 1
add.outer subtract.outer less.outer divmod.outer: v, m
add: v, w, dtype=np.complex128
"""

_VIEWS = """
reshape: m, -1 | t, (4, -1), order="F"
ravel: m | m, "F"
transpose permute_dims: t | t, (1, 0, 2)
matrix_transpose fliplr flipud flip squeeze linalg.matrix_transpose linalg.diagonal: t
swapaxes moveaxis rollaxis: t, 0, 2 | t, -1, 0
flip expand_dims: t, (0, 2)
squeeze: m[:1], 0
atleast_1d atleast_2d atleast_3d: s | v | m | t, u
broadcast_to: v, (2, 5)
broadcast_arrays: m, s
rot90: m | t, 2 | t, -1, (2, 1) | m, 0
real imag: z
diag diagonal: m | m, -1
diagonal: t, 1, 2, 0
unstack: m | m, axis=1
split array_split: m, 2, 1 | v, [1, 3] | v, [4, 2, 9]
array_split: v, 3
vsplit hsplit dsplit: t, [1]
trim_zeros: j[2:] | i[1:], "b" | k[2:]
asarray asanyarray ascontiguousarray from_dlpack: m
"""

_WRITES = """
put: v, i[:3], u[:2] | m, [-1, 5], s | m, j, w, "wrap" | v, j[:2], 7, "clip"
place putmask: v, b, u[:2] | m, k, s
put_along_axis: m, k[:1], n[:1], 0 | m, i[:2], s, None
fill_diagonal: m, s | q, u[:2] | tall, u, True
copyto: m, n[0] | m, n, where=mask
nan_to_num: m, False
sin: v, w | v, out=w, where=b
multiply: v, v, v | v, s, out=(w,)
divmod: v, 0.3, p, w
sum mean max median: m, 1, out=u
cumsum: v, out=w
dot: q, m, n
clip: v, 0, 1, v
add.at subtract.at multiply.at maximum.at power.at: p, i, w | tall, (i, i % 2), s
add.at minimum.at: m, (slice(None), i), w | m, (1, slice(2)), s | v, b, u
negative.at: v, i
"""


def _calls(table):
    for line in table.strip().splitlines():
        names, _, argument_lists = line.partition(": ")
        for name in names.split():
            yield from (f"np.{name}({arguments})" for arguments in argument_lists.split(" | "))


NEW, VIEWS, WRITES = (list(_calls(table)) for table in (_NEW, _VIEWS, _WRITES))
"""Calls whose results are new arrays, views of their arguments, and written into an argument."""
