"""The errors that `docs/accuracy.md` states, as what each row may have beyond its rounding."""

import numpy as np

ROUNDING = 8 * float(np.finfo(np.float32).eps)


def sizes(case):
    """The largest entry of each float or complex operand."""
    return [float(np.max(abs(x))) for x in case.arrays if x.dtype.kind in "fc"]


def of_saturation(case, part):
    """A slope that has saturated is right to a rounding of 1."""
    return ROUNDING * case.seeds.max() if part == "gradient" else 0


def of_normalisation(case, part):
    """The cotangent times the weight times the operand must be in range."""
    x, weight, *_ = sizes(case)
    is_beyond = case.seeds.max() * weight * np.clip(x, 1, 1e19) > 1e36
    return np.inf if part == "gradient" and is_beyond else 0


def of_attention(case, part):
    """The scores must be in range, and the slopes of their softmax saturate."""
    query, key, value, _ = sizes(case)
    if query * key > 1e36:
        return np.inf
    return of_saturation(case, part) * value * max(query, key, 1)


def of_cofactors(case, part):
    """They are rounded to the dtype before the cotangent multiplies them."""
    return 1e-37 * case.seeds.max() if part == "gradient" else 0


def beyond(power):
    """For a row that is several operations, of which the first would leave the range."""
    return lambda case, part: np.inf if abs(case.power) > power else 0


STATED = {
    **dict.fromkeys(["tanh", "tan", "atan", "sigmoid", "softmax", "sparse softmax"], of_saturation),
    **dict.fromkeys(["layer_norm", "rms_norm"], of_normalisation),
    "attention": of_attention,
    "linalg.det singular": of_cofactors,
    "checkpoint": beyond(18),
    "linalg.pinv of low rank": beyond(9),
}


def allowance(case, part):
    """The absolute error that the docs allow a `"value"` or a `"gradient"`."""
    return STATED[case.row.name](case, part) if case.row.name in STATED else 0
