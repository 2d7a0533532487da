"""What a person sees of an expression, and what can be done with one."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb

x, t = pb.variable(np.float64(0.7), "x"), pb.variable(np.float64(-1.3), "t")
v, A = pb.variable(np.array([1.0, 2.0, 3.0]), "v"), pb.variable(np.arange(9.0).reshape(3, 3), "A")
NAMES = {"x": x, "t": t, "v": v, "A": A, "sin": pb.sin, "cos": pb.cos, "exp": pb.exp}


@pytest.mark.parametrize(
    "source",
    ["v[0]", "v[1:]", "v[::-1]", "v[:2]", "A[1]", "A[:, 2]", "A[0, 1]", "A[1:, ::2]", "(v + 1)[2]",
     "x - (t + 1)", "x / (2 * t)", "-x * t", "(-x)**2", "-x**2", "x - x", "2 * (x % t)", "0 * x",
     "v[None]", "v[:, None]", "v[[0, 2]]", "A @ v", "v @ A @ v", "A.T @ (v + 1)", "x / 0"],
)  # fmt: skip
def test_it_prints_as_it_was_written(source):
    assert str(eval(source, NAMES)) == source


def test_constants_are_collected():
    assert str(2 * (x * 3) * t) == "6 * x * t"
    assert str(1 + x + 2 + 4 * x) == "3 + 5 * x"
    assert str(6 * x / 2) == "3 * x"
    assert str(pb.derive(pb.derive(5 * pb.sin(2 * x), x), x)) == "-20 * sin(2 * x)"
    assert str(x * t * x / 2 / t / 3) == "x**2 * t / (6 * t)"
    assert str(pb.derive(1 / (1 + x**2), x)) == "-2 * x / (1 + x**2)**2"
    assert str(x + pb.variable(np.float64(0), "x")) == "x + x"


def test_a_printed_formula_has_the_value_of_its_expression():
    rng = np.random.default_rng(0)
    forms = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "-{}", "{}**2", "sin({})", "{} % 3"]

    def source(depth):
        if not depth or rng.random() < 0.15:
            return rng.choice(["x", "t", "v[1]", "(x * 2)", "(-3 * t)", "(x + 0.5)", "(4 / t)"])
        return "(" + rng.choice(forms).format(source(depth - 1), source(depth - 1)) + ")"

    for _ in range(60):
        y = eval(source(3), NAMES)
        for expression in (y, pb.derive(y, x)):
            *lines, last = str(expression).split("\n")
            names = NAMES | {"floor_divide": pb.floor_divide}
            exec("\n".join(lines), names)
            assert_allclose(pb.evaluate(eval(last, names)), expression.evaluate(), atol=1e-12)


def test_printed_indices_and_products_have_the_value_of_their_expression():
    rng = np.random.default_rng(0)
    forms = ["{}[::-1]", "{}[None]", "{}[..., None]", "{}[0]", "{}[..., -1]", "{}[1:]", "{}.T",
             "{} @ v", "v @ {}", "A @ {}", "{}.reshape(-1)", "pb.stack([{}])",
             "{} * v"]  # fmt: skip
    names = NAMES | {"pb": pb, "reshape": pb.reshape}
    names["transpose"] = lambda x, order: pb.permute_dims(x, order)
    names["concat"] = lambda *parts, axis: pb.concat(parts, axis=axis)
    checked = 0
    for _ in range(400):
        source = rng.choice(["v", "A"])
        for form in rng.choice(forms, 3):
            source = f"({form.format(source)})"
        try:
            y = eval(source, names)
        except (IndexError, ValueError):
            continue
        if re.search(r"(?<![\w\])])\[", str(y)) is None:  # Python reads a stack as a list.
            assert_array_equal(eval(str(y), names).evaluate(), y.evaluate(), source, strict=True)
            checked += 1
    assert checked > 100


def test_a_long_sum_prints():
    total = x
    for at in range(3000):
        total = pb.sin(total) if at == 1500 else total * t + at
    assert len(str(total)) < 10_000


def test_latex():
    shown = (pb.sqrt(v[0]) / (x + 1) - 1e-9 * t**2)._repr_latex_()
    assert shown == (
        r"$\displaystyle \frac{\sqrt{{v}_{0}}}{x + 1} - 1 \times 10^{-9} \cdot {t}^{2}$"
    )
    greek = pb.variable(1.0, "theta") * pb.variable(1.0, "k2")
    assert greek._repr_latex_() == r"$\displaystyle \theta \cdot k_{2}$"
    assert pb.ones(2)._repr_latex_() is None


def test_a_name_is_never_markup():
    shown = pb.variable(1.0, "a_b$}\\input<i>\n")._repr_latex_()
    assert shown == r"$\displaystyle \mathrm{a\_b\$\}\backslash{}input\lt{}i\gt{}\ }$"


def test_small_derivatives_come_apart():
    assert str(pb.derive(v[0] ** 2 * v[2], v)) == "[2 * v[2] * v[0], 0, v[0]**2]"
    assert str(pb.jacobian([x * t, pb.sin(x)], x)) == "[t, cos(x)]"
    assert str(pb.jacobian(v[:2] ** 2, v)) == "[[2 * v[0], 0, 0], [0, 2 * v[1], 0]]"
    assert str(pb.jacobian(x * t, x)) == "t"
    assert str(pb.jacobian(A[0] @ v, v)) == "[A[0, 0], A[0, 1], A[0, 2]]"
    hessian = pb.jacobian(pb.derive((v[1] - v[0] ** 2) ** 2, v), v)
    assert str(hessian).endswith("-4 * v[0], 0], [-4 * v[0], 2, 0], [0, 0, 0]]")


@pytest.mark.parametrize("size", [3, 20])
def test_jacobians(size):
    values = np.linspace(0.5, 2, size)
    u, matrix = pb.variable(values, "u"), np.outer(values, values + 1)
    by_u, by_x, by_t = pb.jacobian(pb.tensor(matrix) @ pb.sin(u) + x * u[0], [u, x, t])
    expected = matrix * np.cos(values) + 0.7 * np.eye(size)[0]
    assert_allclose(by_u.evaluate(), expected)
    assert_allclose(pb.evaluate([by_x, by_t]), [[0.5] * size, [0] * size])
    hessian = pb.jacobian(pb.derive(pb.sum(u**3) + u[0] * u[1], u), u).evaluate()
    assert_allclose(hessian[:2, :2], [[3, 1], [1, 6 * values[1]]])


def test_substitute():
    inner = pb.exp(x)
    assert str(pb.substitute(x - 2 * t, {x: t, t: x})) == "t - 2 * x"
    assert list(map(str, pb.substitute([inner * x, t], {inner: t}))) == ["t * x", "t"]
    assert pb.substitute(x * v, {x: 0.1, v: 1}).tolist() == [0.1] * 3
    assert pb.derive(pb.substitute(inner * t, {t: x}), x).evaluate() == pytest.approx(
        1.7 * np.exp(0.7)
    )
    with pytest.raises(ValueError, match=r"'x' has shape \(\), got \(3,\)"):
        pb.substitute(x, {x: v})
    with pytest.raises(TypeError, match="not names"):
        pb.substitute(x, {"x": 1})


def test_substitute_finds_what_is_written_alike():
    assert str(pb.substitute(v[0] * v[1] + v[0], {v[0]: t})) == "t * v[1] + t"
    assert str(pb.substitute(pb.sin(2 * x) + pb.sin(3 * x), {2 * x: t})) == "sin(t) + sin(3 * x)"
    namesake = pb.variable(np.float64(0.7), "x")
    assert str(pb.substitute(pb.sin(x), {pb.sin(namesake): t})) == "sin(x)"


def test_lambdify_broadcasts_batches():
    xs, vs = np.array([[1.0], [2.0]]), np.arange(12.0).reshape(4, 3)
    total, scaled = pb.lambdify([x, v], [pb.sum(v), x * v])(xs, vs)
    assert_array_equal(total, [vs.sum(1)] * 2)
    assert_array_equal(scaled, xs[..., None] * vs)
    with pytest.raises(ValueError, match=r"'v' has shape \(3,\), got \(4,\)"):
        pb.lambdify(v, v)(np.ones(4))


def test_lambdify_under_the_transforms():
    function, grid = pb.lambdify([x, v], pb.sin(x) * v[1]), np.array([0.1, 0.2])
    assert_allclose(function(0.1, [0, 3, 0]), 3 * np.sin(0.1))
    slopes = pb.compile(pb.vmap(pb.grad(function), (0, None)))
    assert_allclose(slopes(grid, pb.ones(3, dtype=pb.float64)), np.cos(grid))
    first, second = pb.lambdify(x, [x, pb.ones(())])(2)
    assert (first, second) == (2, 1)
    with pytest.raises(ValueError, match="use 't', which is not among"):
        pb.lambdify(x, x * t)


def test_a_lambdified_function_pickles():
    function = pb.lambdify([t, x, v], [pb.derive(pb.sin(x) * v[1], x), v * x.detach()])
    loaded, values = pickle.loads(pickle.dumps(function)), np.arange(3.0)
    slope, scaled = pb.compile(loaded)(0.0, np.array([0.1, 0.2]), values)
    assert_allclose(slope, np.cos([0.1, 0.2]))
    assert_allclose(scaled, np.outer([0.1, 0.2], values))
    assert pb.grad(lambda x: loaded(0, x, values)[1].sum())(1.0) == 0
    free = pb.variable(np.ones(3), "free", free_axes=0)
    with pytest.raises(TypeError, match="free axes cannot be pickled"):
        pickle.dumps(pb.lambdify(free, free.mean()))


def test_lambdify_keeps_double_precision_and_stopped_gradients():
    narrow = pb.variable(1.0, "narrow")
    function = pb.lambdify(narrow, pb.exp(narrow) * narrow.detach())
    assert_allclose(pb.grad(function)(np.float64(0.1)), 0.1 * np.exp(0.1), rtol=1e-14)
    assert function(0.1).dtype == pb.float32
