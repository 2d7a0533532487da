import base64
import os
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import pullback as pb
from pullback.ir.dtypes import ALL

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, links and modes")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.mark.parametrize("dtype", sorted(ALL, key=str), ids=str)
def test_every_dtype_and_layout(dtype, path, device, rng):
    raw = rng.integers(0, 2 if dtype == pb.bool else 256, 12 * dtype.itemsize, np.uint8)
    x = pb.tensor(raw.view(dtype).reshape(3, 4), device=device)
    tensors = [x, x.T, x[::-1, ::2], x[0, 0], x[:0], pb.broadcast_to(x[0], (2, 4))]
    pb.save(path, tensors)
    for got, expected in zip(pb.load(path, device), tensors, strict=True):
        assert (got.shape, got.dtype, got.device) == (expected.shape, dtype, x.device)
        assert got.numpy().tobytes() == expected.numpy().tobytes()


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 3, 4), (0, 4), (3, 0)])
@pytest.mark.parametrize("dtype", [pb.bfloat16, pb.complex128], ids=str)
def test_sparse_tensors_keep_their_pattern(shape, dtype, path, rng):
    locations = np.argwhere(rng.random(shape) < 0.4)
    values = np.arange(len(locations)).astype(dtype)  # The first is a stored zero.
    trained = pb.tensor(values, requires_grad=True)
    pb.save(path, {"matrix": pb.sparse.from_coo(locations, trained, shape)})
    matrix = pb.load(path)["matrix"]
    assert matrix.shape == shape
    assert_array_equal(matrix.to_coo()[0], locations)
    assert_array_equal(matrix.values.numpy(), values, strict=True)


TEXT = st.text(st.characters(exclude_categories=()), max_size=4)
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
NESTED = st.recursive(
    PLAIN | st.complex_numbers() | st.builds(pb.tensor, st.integers(0, 9)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(PLAIN, inner),
    max_leaves=10,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(state=NESTED)
def test_any_structure_comes_back(state, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "structure"
    pb.save(path, state)
    assert repr(pb.load(path)) == repr(state)


def test_names_that_would_collide(path):
    names = ["a.b", "__metadata__", "", "tensor", 1, "1"]
    state = {name: pb.tensor(at) for at, name in enumerate(names)} | {"a": {"b": pb.tensor(9)}}
    pb.save(path, state)
    assert repr(pb.load(path)) == repr(state)


def test_others_read_ours_and_we_read_theirs(path):
    layer = pb.nn.Linear(2, 3)
    pb.save(path, layer.state_dict())
    assert_array_equal(load_file(path)["weight"], layer.weight.numpy())
    values = np.array([[0.5, -448.0]])
    kinds = {"half": ml_dtypes.bfloat16, "byte": ml_dtypes.float8_e4m3fn}
    save_file({name: values.astype(kind) for name, kind in kinds.items()}, path, {"format": "pt"})
    loaded = {name: (value.dtype, value.tolist()) for name, value in pb.load(path).items()}
    assert loaded == dict.fromkeys(kinds, (pb.bfloat16, values.tolist()))


def test_random_state_comes_back(path):
    pb.save(path, pb.random.get_state())
    expected = pb.random.normal(3)
    pb.random.set_state(pb.load(path))
    assert_array_equal(pb.random.normal(3), expected)


VERSION_1 = """
kAIAAAAAAAB7Il9fbWV0YWRhdGFfXyI6eyJwdWxsYmFjayI6IntcInZlcnNpb25cIjoxLFwiY3JjMzJcIjoxMTQ0Mjc1NTc0LFwi
c3RhdGVcIjp7XCJkaWN0XCI6W1tcInBsYWluXCIsW251bGwse1widHVwbGVcIjpbMSwyLjVdfSx7XCJkaWN0XCI6W1szLFwiXFx1
MDBlOVwiXV19LHtcImNvbXBsZXhcIjpbMC4wLDEuMF19XV0sW1wid1wiLHtcInRlbnNvclwiOlwid1wifV0sW1wielwiLHtcImNv
bXBsZXgxMjhcIjpcInpcIn1dLFtcIkFcIix7XCJzcGFyc2VcIjpbMix7XCJ0ZW5zb3JcIjpcIkEucm93X2xlbmd0aHNcIn0se1wi
dGVuc29yXCI6XCJBLmNvbHVtbnNcIn0se1widGVuc29yXCI6XCJBLnZhbHVlc1wifV19XV19fSJ9LCJ6Ijp7ImR0eXBlIjoiRjY0
Iiwic2hhcGUiOlsyXSwiZGF0YV9vZmZzZXRzIjpbMCwxNl19LCJBLnZhbHVlcyI6eyJkdHlwZSI6IkYzMiIsInNoYXBlIjpbMV0s
ImRhdGFfb2Zmc2V0cyI6WzE2LDIwXX0sInciOnsiZHR5cGUiOiJGMzIiLCJzaGFwZSI6WzJdLCJkYXRhX29mZnNldHMiOlsyMCwy
OF19LCJBLmNvbHVtbnMiOnsiZHR5cGUiOiJJMzIiLCJzaGFwZSI6WzFdLCJkYXRhX29mZnNldHMiOlsyOCwzMl19LCJBLnJvd19s
ZW5ndGhzIjp7ImR0eXBlIjoiSTMyIiwic2hhcGUiOlsyXSwiZGF0YV9vZmZzZXRzIjpbMzIsNDBdfX0gICAgIAAAAAAAAAhAAAAA
AAAAEEAAAKBAAACAPwAAAEABAAAAAQAAAAAAAAA=
"""


def test_version_1_still_opens(path):
    path.write_bytes(base64.b64decode(VERSION_1))
    state = pb.load(path)
    assert state["plain"] == [None, (1, 2.5), {3: "é"}, 1j]
    assert (state["w"].tolist(), state["z"].tolist()) == ([1.0, 2.0], 3 + 4j)
    assert state["A"].to_dense().tolist() == [[0, 5], [0, 0]]


def test_a_refused_save_leaves_the_old_file(path):
    pb.save(path, "old")
    loop = []
    loop.append(loop)
    for error, message, state in [
        (TypeError, r"set at \['a', 0\]", {"a": [set()]}),
        (ValueError, "32 deep", loop),
        (ValueError, "the limit is", "x" * (9 << 20)),
    ]:
        with pytest.raises(error, match=message):
            pb.save(path, state)
    with pytest.raises(TypeError, match="path first"):
        pb.save({}, path)
    with pytest.raises(ValueError, match="folder"):
        pb.save(path.parent, 1)
    with pytest.raises(FileNotFoundError, match="absent"):
        pb.save(path.parent / "absent" / "file", 1)
    assert (pb.load(path), list(path.parent.iterdir())) == ("old", [path])


@posix_only
@pytest.mark.parametrize("is_killed", [True, False])
def test_a_save_that_is_cut_off_leaves_the_old_file(is_killed, path):
    # At the limit the system kills the process in the middle of a write, or fails as a full disk.
    script = f"""
import resource, signal, sys, pullback as pb
state, save = pb.asarray(bytearray(1 << 20)), pb.save
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if is_killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
save(sys.argv[1], state)
"""
    pb.save(path, "old")
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    if is_killed:
        assert run.returncode == -signal.SIGXFSZ
    else:
        assert "OSError: save:" in run.stderr
        assert list(path.parent.iterdir()) == [path]
    assert pb.load(path) == "old"


@posix_only
def test_links_and_permissions_are_kept(path):
    link, usual = path.with_name("latest"), path.with_name("usual")
    usual.touch()
    pb.save(path, 1)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    pb.save(link, 2)
    assert (link.is_symlink(), pb.load(path), path.stat().st_mode & 0o777) == (True, 2, 0o640)
