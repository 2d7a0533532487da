"""`load_function`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import nn
from tests.backends.processes import output_of, start


@pytest.fixture
def path(tmp_path):
    return tmp_path / "function.pb"


@pytest.fixture
def layer(path):
    layer = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    layer[0].load_state_dict({"weight": np.eye(2, 3), "bias": np.array([0, 0.5])})
    pb.export(layer, [(pb.ones((2, 3)),), (pb.ones((4, 3)),)], path)
    return layer


def test_a_fresh_process_runs_and_differentiates_it_at_other_sizes(path, layer):
    code = f"""
        import pullback as pb
        function = pb.load_function({str(path)!r})
        x = pb.full((7, 3), 0.25)
        print([function(x).tolist(), pb.grad(lambda x: function(x).sum())(x).tolist()])
    """
    values, slopes = json.loads(output_of(start(code)))
    expected = np.tanh([[0.25, 0.75]] * 7)
    assert_allclose(values, expected, rtol=1e-6)
    assert_allclose(slopes, np.pad(1 - expected**2, [(0, 0), (0, 1)]), rtol=1e-6)


def test_it_records_once_more_for_all_sizes(path, layer):
    function = pb.load_function(path)
    for rows in range(2, 12):
        assert function(np.ones((rows, 3), np.float32)).shape == (rows, 2)
    assert function.recordings == 2


def test_it_trains_maps_and_exports_again(path, layer, rng):
    function, x = pb.load_function(path), rng.normal(size=(5, 3)).astype(np.float32)
    assert list(function.state_dict()) == ["0.weight", "0.bias"]
    assert not function(x).requires_grad
    for model in (layer, function.requires_grad_()):
        model(x).sum().backward()
        pb.optim.SGD(model.parameters(), lr=0.1).step()
    pb.export(function, [(x,)], path)
    assert_allclose(pb.vmap(pb.load_function(path))(x[None])[0], layer(x).numpy(), rtol=1e-5)


def test_gradients_stop_where_they_did_and_sizes_come_back_plain(path):
    def function(x):
        return [(x * x.detach()).sum(), x.shape[0] + 1, {"note": "text", 2: None}]

    pb.export(function, [(pb.ones(2),), (pb.ones(3),)], path)
    x = pb.tensor([1.0, 2, 3, 4], requires_grad=True)
    total, *others = pb.load_function(path)(x)
    assert total.backward()[x].tolist() == [1, 2, 3, 4]
    assert others == [5, {"note": "text", 2: None}] and type(others[0]) is int


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((pb.ones((2, 4)),), ValueError, r"args\[0\] must have the shape \[any, 3\], got \[2, 4\]"),
        ((pb.ones((2, 3), pb.float64),), TypeError, "must be float32, got float64"),
        ((1.0,), TypeError, "must be a tensor"),
        ((), TypeError, "of length 1"),
    ],
)
def test_wrong_arguments(path, layer, arguments, error, message):
    with pytest.raises(error, match=message):
        pb.load_function(path)(*arguments)


def test_other_files_are_refused(path, layer):
    whole, state = path.read_bytes(), pb.load(path)
    path.write_bytes(whole[:-1])
    with pytest.raises(ValueError, match=r"load_function: .* truncated"):
        pb.load_function(path)
    for other, message in [(layer, "use pb.load"), (state | {"pullback function": 2}, "Upgrade")]:
        pb.save(path, other)
        with pytest.raises(ValueError, match=message):
            pb.load_function(path)


def places_in(value, path=()):
    yield path
    if isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def test_a_forged_program_is_refused_or_loads(path, layer, rng):
    state, refused = pb.load(path), 0
    text = state["program"].numpy().tobytes()
    places = list(places_in(json.loads(text)))[1:]
    for at in rng.choice(len(places), 60):
        program = part = json.loads(text)
        for key in places[at][:-1]:
            part = part[key]
        part[places[at][-1]] = [None, -1, 1 << 70, "pow", [], {"size": 99}][rng.integers(6)]
        pb.save(path, state | {"program": np.frombuffer(json.dumps(program).encode(), np.uint8)})
        try:
            pb.load_function(path)
        except ValueError:
            refused += 1
    assert refused > 30


def test_it_loads_onto_any_device(path, device):
    scale = pb.tensor([1.0, 10.0])
    pb.export(
        lambda x: x * scale + pb.arange(x.shape[0])[:, None],
        [[pb.ones((n, 2))] for n in (2, 3)],
        path,
    )
    found = pb.load_function(path, device)(pb.ones((2, 2), device=device))
    assert found.tolist() == [[1, 10], [2, 11]] and str(found.device) == device
