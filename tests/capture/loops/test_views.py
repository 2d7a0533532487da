"""Views, aliases, and slices and masks whose lengths vary."""

import numpy as np
import pytest

import pullback as pb
from tests.capture.loops.sources import run_cell
from tests.capture.loops.ways import agrees, floats, integer, is_native


def function_of(parameters, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    return run_cell(f"import numpy as np\ndef f({parameters}):\n{body}")["f"]


VIEWS = [
    *("np.einsum('ii->i', a[1:])", "np.einsum('ji', a)"),
    *(
        "a[1]",
        "a[:, ::-2]",
        "a[1:][int(n)]",
        "a[n:, None, 1:]",
        "a[..., 0]",
        "a.T",
        "a.T[int(n)]",
        "a.real",
    ),
    *(
        "a.reshape(-1)[2:]",
        "a[1:].ravel()",
        "np.flip(a, 0)",
        "np.swapaxes(a, 0, 1)",
        "np.asarray(a)",
    ),
    *("np.split(a, 2)[1]", "np.expand_dims(a, 0)", "list(a)[2]", "[*a][0]", "a[:n].T"),
]
COPIES = [
    "np.einsum('ij->i', a)",
    "a.flatten()",
    "a[[0, 1]]",
    "a.copy()",
    "np.array(a)",
    "a + 0",
    "a[n, 1]",
    "a[:n].copy()",
]


@pytest.mark.parametrize("expression", VIEWS + COPIES)
def test_writes_pass_between_an_array_and_its_views_as_in_numpy(expression):
    lines = f"view = {expression}", "view *= 2", "a += 1", "a[1, 1] = 5", "return np.sum(view**3)"
    agrees(function_of("a, n", *lines), (floats(4, 3), integer(2)), (floats(4, 3), integer(1)))


def test_rows_are_views():
    def run(a):
        for row in a:
            row *= 2
            for j in range(1, len(row)):
                row[j] += row[j - 1]
        (x, y, _), *_ = a[:, :, None]
        a[0] = 7
        a[1], a[2] = a[2], a[1]  # Both end up as the second, as in NumPy.
        return x + y

    assert is_native(agrees(run, (floats(4, 3),)))


def test_the_librarys_own_writes_reach_views():
    def run(a):
        row, column = a[0], a[:, 1]
        np.add(row, 1, out=row)
        np.add.at(a, ([0, 0], [1, 1]), 1)
        return row, column

    agrees(run, (floats(4, 3),))


def test_swapped_buffers_stay_the_callers_arrays():
    def diffuse(u, v, steps):
        given = u
        for _ in range(steps):
            for i in range(1, len(u) - 1):
                v[i] = (u[i - 1] + u[i + 1]) / 2
            u, v = v, u
        u[0] = 9
        return u, given is u

    calls = [(floats(6), floats(6, seed=1), integer(steps)) for steps in range(4)]
    assert is_native(agrees(diffuse, *calls))


def test_a_write_reaches_the_array_that_a_branch_chose():
    def run(a, b):
        larger = a if a.sum() > b.sum() else b
        larger[0] = 0
        b += 1
        return larger * 1

    agrees(run, (floats(3), floats(3) + 1), (floats(3), floats(3) - 1))


def test_a_carried_view_is_unrolled_or_raises():
    def run(a, n):
        previous = a[0]
        for i in range(1, n):
            a[i - 1] += 1
            a[i] += previous
            previous = a[i]

    agrees(run, (floats(5, 2), 5))
    with pytest.raises(pb.CompileError, match=r"(?s)share memory.*a\[i - 1\] \+= 1.*copy"):
        pb.compile(pb.loops(run))(pb.tensor(floats(5, 2)), pb.tensor(5))


@pytest.mark.parametrize(
    "view", ["a.T.reshape(-1)", "np.diagonal(a)", "np.broadcast_to(a, (2, 3, 3))"]
)
def test_a_write_that_numpy_may_not_pass_on_raises(view):
    function = pb.loops(function_of("a", f"view = {view}", "view[0] = 1"))
    for way in (function, pb.compile(function)):
        with pytest.raises(pb.CompileError, match=r"view\[0\] = 1"):
            way(pb.ones((3, 3)))


VARYING = [
    *("x[:i].sum()", "np.prod(x[i:])", "x[: i + 1].max()", "np.argmin(x[i:])", "x[: i + 1].mean()"),
    *(
        "np.std(x[i:], ddof=0)",
        "np.linalg.norm(x[:i])",
        "np.cumsum(x[i:])[-1]",
        "x[i : i + 2].size",
    ),
    *("np.dot(np.flip(x[:i]), m[i, :i])", "(m[:i, :i] @ x[:i]).sum()", "(x @ m[:, i:]).min()"),
    *("np.outer(x[:i], x[i:]).sum()", "np.where(x[:i] > 0, x[:i], i).sum()", "x[k[:i]].sum()"),
    *("np.sum(m[:i].sum(axis=0) * x)", "m[i:].max(axis=1).sum()", "np.log(x[x > 0.1 * i]).sum()"),
    *("np.arange(i) @ x[:i]", "(np.ones((i, 2)) * m[:i, :2]).sum()"),
    *("m[x > 0.1 * i].mean()", "len(x[x > x[i]])", "(x[k[i] : k[i] + 2] * [1, 2]).sum()"),
]


@pytest.mark.parametrize("expression", VARYING)
def test_what_varies_in_length_is_native(expression):
    lines = "out = np.zeros(6)", "for i in range(6):", f"    out[i] = {expression}", "return out"
    arguments = floats(6), floats(6, 6), np.array([3, 0, 4, 1, 1, 2])
    assert is_native(agrees(function_of("x, m, k", *lines), arguments))


def test_writes_that_vary_in_length_are_native():
    def run(m, x, k):
        for i in range(5):
            m[i + 1 :, i] /= m[i, i]
            m[i + 1 :, i + 1 :] -= np.outer(m[i + 1 :, i], m[i, i + 1 :])
            x[1 : i + 1] = x[:i]
            x[k[:i]] += m[0, :i]
            part = x[:i] * 2
            part[::2] = 1
            x[:i] -= part
            x[x > m[i]] = np.sqrt(x[x > m[i]] ** 2 + 1)

    assert is_native(agrees(run, (floats(6, 6), floats(6), np.array([3, 0, 3, 1, 1, 2]))))


def test_the_padding_of_a_slice_spoils_no_gradient():
    def total(x, m, n):
        return np.log(x[:n]).sum() + np.sqrt(x[x > 0]).sum() + (x[:2] @ m[:, :n]).sum()

    x, m = pb.tensor([1.0, 4.0, 0.0, -1.0]), pb.tensor([[1, 2, np.nan], [3, 4, np.inf]])
    slopes = pb.compile(pb.grad(pb.loops(total)))(x, m, pb.tensor(2))
    assert slopes.tolist() == [4.5, 7.5, 0, 0]


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("(x[:n] + x[n:]).sum()", ValueError),
        ("x[n + 9 :].max()", ValueError),
        ("x[:n][n]", IndexError),
        ("x[1:][-n - 3]", IndexError),
        ("x[3 * n]", IndexError),
        ("np.sort(x[:n])[0] if x[0] > 0 else x[0]", pb.CompileError),
        ("x[:n].fill(0)", pb.CompileError),
    ],
)
def test_a_mistake_with_a_varying_slice_raises(expression, error):
    with pytest.raises(error):
        pb.compile(pb.loops(function_of("x, n", f"return {expression}")))(pb.ones(5), pb.tensor(2))


def test_what_a_varying_slice_cannot_do_is_unrolled():
    def medians(x):
        for i in range(1, len(x)):
            x[i] = np.sort(x[:i])[i // 2] + x[i]

    assert not is_native(agrees(medians, (floats(5),)))


def test_outside_loops_a_varying_array_can_do_all_that_others_can():
    def run(x, y, n):
        y[y > 0] = x[: len(y[y > 0])][::-1]
        return np.sort(x[:n]), x[x > 0], x[x > 0][0], np.median(x[x < 0])

    agrees(
        run, (floats(7), floats(7, seed=1), integer(3)), (floats(7, seed=2), floats(7), integer(5))
    )


def test_a_view_whose_shape_is_set_stays_a_view():
    @pb.loops
    def run(a):
        row = a[0]
        row.shape = (2, 2)
        row[1] = 3

    run(a := pb.zeros((2, 4)))
    assert a.tolist() == [[0, 0, 3, 3], [0] * 4]


class Grid:
    def __init__(self, cells):
        self.cells = cells

    def __getitem__(self, at):
        return self.cells[at] if at < len(self.cells) else 0.0

    def __setitem__(self, at, value):
        self.cells[at] = value

    @property
    def cleared(self):
        self.cells[0] = 0


def test_a_class_may_index_an_array_that_it_holds():
    def run(a):
        grid = Grid(a[1])
        for i in range(4):
            grid[i] += grid[i + 1]

    assert is_native(agrees(run, (floats(2, 4),)))


def test_a_write_by_code_that_is_not_converted_is_passed_on_or_raises():
    names = {}
    exec("def clear(x):\n    x[0] = 0", names)
    agrees(lambda a: names["clear"](a[1]) or 0, (floats(2, 4),))
    with pytest.raises(ValueError, match="into a view"):
        pb.loops(lambda a: Grid(a[1]).cleared)(pb.ones((2, 4)))


def test_the_rows_of_one_of_numpys_own_arrays_are_read_natively_and_written_by_python():
    def run(x, is_written):
        table, total = np.tri(3), 0.0
        for row in table:
            if is_written:
                row *= 2
            total += row @ x
        return total + table.sum()

    assert is_native(agrees(run, (floats(3), False)))
    assert not is_native(agrees(run, (floats(3), True)))
