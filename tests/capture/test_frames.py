"""What runs is watched, wherever its file lies and however it was found."""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
import threading
import time
import types
from pathlib import Path
from types import SimpleNamespace as NS

import numpy as np
import pytest

import pullback as pb
from pullback import nn
from tests.capture.scenarios import X, thrice


def follows(f, change):
    compiled = pb.compile(f)
    before = thrice(compiled, X)[-1].tolist()
    change()
    assert compiled(X).tolist() == f(X).tolist() != before
    assert compiled.recordings == 2


def setting(owner, name, value=2.0):
    return lambda: setattr(owner, name, value)


def test_custom_vjp_rule_under_grad_is_watched():
    config = NS(alpha=1.0)
    reverse = pb.custom_vjp(lambda x: x)
    reverse.defvjp(lambda x: (x, None), lambda _, g: (-config.alpha * g,))
    follows(pb.grad(lambda x: reverse(x).sum()), setting(config, "alpha"))


def test_model_in_a_file_whose_name_starts_with_random(tmp_path, monkeypatch):
    path = tmp_path / "random_features.py"
    path.write_text(
        "import pullback as pb\n"
        "class Net(pb.nn.Module):\n"
        "    def __init__(self): self.drop = pb.nn.Dropout(1.0)\n"
        "    def forward(self, x): return self.drop(x)\n"
    )
    spec = importlib.util.spec_from_file_location("random_features", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "random_features", module)
    spec.loader.exec_module(module)
    model = module.Net()
    follows(model, model.eval)


def test_model_behind_functools_cache():
    get_model = functools.cache(lambda: nn.Dropout(1.0))
    follows(lambda x: get_model()(x), lambda: get_model().eval())


@pytest.mark.parametrize(
    "make",
    [lambda: type("CFG", (), {}), lambda: types.ModuleType("my_config"), threading.local],
    ids=["class", "module", "thread_local"],
)
def test_attribute_that_is_first_set_later(make):
    config = make()
    follows(lambda x: x * getattr(config, "scale", 1.0), setting(config, "scale"))


def test_none_attribute_becomes_a_layer():
    class Net(nn.Module):
        def __init__(self):
            self.first, self.adapter = nn.ReLU(), None

        def forward(self, x):
            for layer in self.children():
                x = layer(x)
            return x

    model = Net()
    follows(model, setting(model, "adapter", nn.Tanh()))


def test_contextmanager_used_as_a_decorator():
    config = NS(scale=1.0, current=0.0)

    @contextlib.contextmanager
    def scaling():
        config.current = config.scale
        yield
        config.current = 0.0

    scaled = scaling()(lambda x: x * config.current)
    follows(lambda x: scaled(x), setting(config, "scale"))


def test_patched_library_layer(monkeypatch):
    model = nn.ReLU()
    follows(model, lambda: monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: 2 * x))


def test_override_added_to_a_subclass_of_a_library_layer():
    class Mine(nn.ReLU):
        pass

    follows(Mine(), setting(Mine, "forward", lambda self, x: 2 * x))


def test_swapped_class():
    class Plain(nn.Module):
        def forward(self, x):
            return x

    class Doubled(Plain):
        def forward(self, x):
            return 2 * x

    model = Plain()
    follows(model, setting(model, "__class__", Doubled))


def test_a_model_from_an_installed_package(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    paths = sysconfig.get_paths("venv", {"base": tmp_path, "platbase": tmp_path})
    Path(paths["purelib"], "zoo.py").write_text(
        "import pullback as pb\n"
        "class Net(pb.nn.Module):\n"
        "    def __init__(self): self.drop = pb.nn.Dropout(1.0)\n"
        "    def forward(self, x): return self.drop(x)\n"
    )
    script = (
        "import pullback as pb, zoo\n"
        "net = zoo.Net(); net.train(); f = pb.compile(lambda x: net(x))\n"
        "for _ in range(3): f(pb.ones(2))\n"
        "net.eval(); assert f(pb.ones(2)).tolist() == [1, 1]"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([Path(paths["scripts"], "python"), "-c", script], env=environment, check=True)


def test_a_branch_on_the_clock_is_refused_where_warnings_are_errors():
    end = time.time() + 1000
    f = pb.compile(lambda x: x * (2 if time.time() > end else 1))
    with pytest.raises(pb.CompileError, match=r"time\.time, at .*test_frames"):
        thrice(f, X)


def test_a_clock_in_a_branch_that_is_not_taken_costs_nothing():
    config = NS(verbose=False)
    f = pb.compile(lambda x: x * 2 if not config.verbose else print(time.time(), np.random.rand()))
    for _ in range(4):
        np.random.rand()
        assert f(X).tolist() == [2, 4]
    assert f.recordings == 1


def test_a_new_way_through_python_gets_guards_of_its_own():
    array, config = np.ones(2, np.float32), NS(gain=1.0)

    def late():
        return config.gain

    f = pb.compile(lambda x: x * array * (late() if array[0] > 1 else 1.0))
    thrice(f, X)
    array[0] = 2
    thrice(f, X)
    config.gain = 3.0
    assert f(X).tolist() == [6, 6]


def test_a_cache_may_grow():
    mask = functools.lru_cache(64)(lambda size: pb.arange(size) > 0)
    f = pb.compile(lambda x: (x * mask(len(x))).sum())
    for _ in range(2):
        assert [thrice(f, pb.ones(n))[-1].item() for n in range(2, 12)] == list(range(1, 11))
    assert f.recordings == 10


def test_a_models_counters_are_not_watched_when_it_lists_its_parameters():
    model = nn.Linear(2, 2)
    model.steps, model.losses = 0, []
    f = pb.compile(lambda: sum(weight.sum() for weight in model.parameters()))
    for model.steps in range(5):
        model.losses.append(f().item())
    assert f.recordings == 1


def replace_a_method_of_tensor(monkeypatch):
    return lambda x: x.exp(), lambda: monkeypatch.setattr(pb.Tensor, "exp", pb.sin)


def replace_an_inner_function(monkeypatch):
    return nn.ReLU(), lambda: monkeypatch.setattr(nn.activations, "relu", pb.sin)


def write_behind_an_interface(monkeypatch):
    ones = np.ones(2, np.float32)
    holder = NS(__array_interface__=ones.__array_interface__, kept=ones)
    return lambda x: x * np.array(holder), lambda: ones.fill(0)


def add_a_module(monkeypatch):
    change = functools.partial(monkeypatch.setitem, sys.modules, "late_one", sys)
    return lambda x: x * ("LATE_ONE".lower() in sys.modules), change


def take_a_lock(monkeypatch):
    lock = threading.Lock()
    return lambda x: x * (lock.acquire(False) and not lock.release()), lock.acquire


@pytest.mark.parametrize(
    "unseen",
    [
        replace_a_method_of_tensor,
        replace_an_inner_function,
        write_behind_an_interface,
        add_a_module,
        take_a_lock,
    ],
)
def test_the_checking_mode_finds_what_guards_cannot_see(unseen, monkeypatch):
    f, change = unseen(monkeypatch)
    checked = pb.compile(f, check=True)
    assert [y.tolist() for y in thrice(checked, X)] == [pytest.approx(f(X).tolist())] * 3
    change()
    with pytest.raises(pb.CompileError, match="did different things"):
        checked(X)


def test_a_counter_that_nothing_reads_costs_one_audit(capsys):
    state = NS(gain=2.0, step=0)
    f = pb.compile(lambda x: print("ran") or x * state.gain)
    for step in range(20):
        state.step = step // 4
        assert f(X).tolist() == [2, 4]
    assert (f.recordings, capsys.readouterr().out.count("ran")) == (1, 3)


def test_the_exception_being_handled_is_watched():
    f = pb.compile(lambda x: x * (1 if sys.exception() is None else 2))
    thrice(f, X)
    try:
        raise KeyError
    except KeyError:
        assert f(X).tolist() == [2, 4]
    assert f(X).tolist() == [1, 2]
