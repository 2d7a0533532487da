"""Steps of random programs that move elements about: what nests must see through.

Each takes a generator and a tensor with at least one axis, and is exact on small integers.
"""

import pullback as pb

MOST_ELEMENTS = 6000


def choose(rng, options):
    return options[rng.integers(len(options))]


def _axis(rng, x):
    return int(rng.integers(x.ndim))


def _window(rng, x):
    def bounds(size):
        first = int(rng.integers(size))
        wide, narrow = slice(min(1, size - 1), max(size - 1, 1)), slice(first, first + 2)
        wide = wide if size > 2 else slice(None)
        return choose(rng, [slice(None), slice(None), wide, narrow, slice(first, None, 2)])

    return tuple(map(bounds, x.shape))


def _indices(rng, size, shape):
    return pb.tensor(rng.integers(-size, size, shape).astype(choose(rng, ["i8", "i4"])))


def rolled(rng, x):
    return pb.roll(x, int(rng.integers(-3, 4)), _axis(rng, x)) - choose(rng, [0, x])


def padded(rng, x):
    widths = rng.integers(0, 3, (x.ndim, 2)) * (rng.random((x.ndim, 1)) < 0.6)
    mode = choose(rng, ["constant", "constant", "edge", "wrap"])
    return pb.pad(x, widths.tolist(), mode, constant_values=int(rng.integers(2)))


def differenced(rng, x):
    axis = _axis(rng, x)
    return pb.diff(x, axis=axis) if x.shape[axis] > 1 else x


def joined(rng, x):
    pieces = [choose(rng, [x, -x, x + 1, pb.zeros_like(x)]) for _ in range(rng.integers(1, 4))]
    return choose(rng, [pb.concat, pb.stack])([x, *pieces], choose(rng, [_axis(rng, x), -1]))


def regrouped(rng, x):
    divisors = [count for count in range(1, 13) if x.size % count == 0]
    count = choose(rng, divisors)
    x = pb.permute_dims(x, rng.permutation(x.ndim).tolist()) if rng.random() < 0.4 else x
    return x.reshape(choose(rng, [(count, -1), (-1, count), (x.shape[0], -1), (-1,)]))


def gathered(rng, x):
    axis = _axis(rng, x)
    size = x.shape[axis]
    if rng.random() < 0.3:
        return pb.take_along_axis(x, _indices(rng, size, x.shape), axis)
    shape = choose(rng, [(), (3,), (70,), (size,), (66, 2)][: 3 + 2 * (x.ndim < 3)])
    return x[(slice(None),) * axis + (_indices(rng, size, shape),)]


def summed_by_segment(rng, x):
    count = choose(rng, [1, 3, 40])
    return pb.segment_sum(x, pb.tensor(rng.integers(count, size=len(x))), count)


def written(rng, x):
    """A few writes into a copy, with reads of it between them."""
    y, seen = x + 0, 0
    for _ in range(rng.integers(1, 4)):
        key = choose(rng, [_window(rng, x), _indices(rng, len(x), 3), int(rng.integers(len(x)))])
        old = y[key].copy()
        if rng.random() < 0.5:
            y[key] = choose(rng, [old * 2, pb.flip(old), 1, x[key] - seen])
        else:
            y[key] += choose(rng, [old, pb.flip(x[key])])
        seen = old.max()
    return y + seen


def centred(rng, x):
    """A reduction that is broadcast back, and then perhaps a second one."""
    axis = choose(rng, [-1, -1, _axis(rng, x)])
    y = x - choose(rng, [pb.max, pb.min, pb.sum])(x, axis, keepdims=True)
    return y + pb.sum(pb.sign(y), axis, keepdims=True) if rng.random() < 0.5 else y


def accumulated(rng, x):
    if rng.random() < 0.2:
        return pb.cumulative_prod(pb.sign(x), axis=_axis(rng, x))
    return pb.cumulative_sum(x, axis=_axis(rng, x), include_initial=bool(rng.integers(2)))


def ramped(rng, x):
    ramp = pb.arange(x.shape[-1])
    return pb.where(ramp % 3 == 0, x, pb.roll(ramp, 1).astype(x.dtype))


def mixed(rng, x):
    """A product with a short depth."""
    if x.ndim < 2 or x.shape[-1] > 4:
        return x
    return x @ pb.tensor(rng.integers(-1, 2, (x.shape[-1], rng.integers(1, 4))), x.dtype)


STEPS = [
    rolled, padded, differenced, joined, regrouped, gathered, summed_by_segment, written, centred,
    accumulated, ramped, mixed,
]  # fmt: skip


def indexed_step(rng, x):
    y = choose(rng, STEPS)(rng, x)
    return y if y.size <= MOST_ELEMENTS else y.reshape(-1)[: MOST_ELEMENTS // 2]
