"""Whatever state the disk cache is in, it costs only time."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from pullback.backends import disk_cache, settings
from pullback.backends.cpu.runtime import fingerprint, jit
from pullback.codegen.routine import Code
from tests.backends.cpu.kernels.harness import evaluated
from tests.backends.processes import output_of, start


@pytest.fixture
def kernels_compiled(tmp_path, monkeypatch):
    """A function that checks a kernel as a new process would, and says how many it compiled."""

    def compute():
        monkeypatch.setattr(jit, "_loaded", {})
        before = settings.counts["compiled"]
        assert evaluated(["negative"], np.arange(3.0))["negative"].tolist() == [0, -1, -2]
        return settings.counts["compiled"] - before

    compute()
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(fingerprint, "_digest_of_sources", lambda: "one version")
    return compute


def test_a_cached_kernel_is_neither_compiled_nor_generated(kernels_compiled, monkeypatch):
    assert kernels_compiled() == 1
    monkeypatch.delattr(Code, "generate")
    assert kernels_compiled() == 0


def test_after_an_upgrade_kernels_are_generated_again(kernels_compiled, monkeypatch):
    kernels_compiled()
    monkeypatch.setattr(fingerprint, "_digest_of_sources", lambda: "another version")
    generate = Code.generate
    monkeypatch.setattr(Code, "generate", lambda *arguments: generate(*arguments) + "; changed")
    assert kernels_compiled() == 1


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:200] + b"\xcc" + data[201:]],
    ids=["empty", "cut short", "one byte"],
)
def test_a_damaged_entry_is_replaced(kernels_compiled, damage):
    kernels_compiled()
    for path, _ in disk_cache.entries():
        Path(path).write_bytes(damage(Path(path).read_bytes()))
    assert [kernels_compiled(), kernels_compiled()] == [1, 0]


def test_an_entry_under_the_wrong_name_is_refused(kernels_compiled):
    kernels_compiled()
    (first, _), (second, _) = disk_cache.entries()
    os.replace(first, second)
    assert kernels_compiled() == 1


@pytest.mark.parametrize("error", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_read_only_or_full_disk(kernels_compiled, monkeypatch, error):
    def fail_to_write(path, mode, **options):
        if mode == "rb":
            return open(path, mode, **options)
        if error == errno.ENOSPC:
            Path(path).write_bytes(bytes(50))
        raise OSError(error, os.strerror(error))

    monkeypatch.setattr(disk_cache, "open", fail_to_write, raising=False)
    assert [kernels_compiled(), kernels_compiled()] == [1, 1]
    assert disk_cache.entries() == []


def test_a_file_where_the_directory_should_be(kernels_compiled):
    Path(disk_cache.directory()).write_text("mine")
    assert kernels_compiled() == 1
    assert Path(disk_cache.directory()).read_text() == "mine"


def test_code_for_another_processor_is_never_loaded(kernels_compiled, monkeypatch):
    kernels_compiled()
    target, machine = jit.host()
    other = jit.baseline(target, machine.triple)._replace(cpu="generic")
    monkeypatch.setattr(jit, "host", lambda: (target, other))
    assert kernels_compiled() == 1


def test_racing_processes_leave_whole_entries(tmp_path):
    code = """
        import numpy as np
        from pullback.backends.settings import counts
        from tests.backends.cpu.kernels.harness import evaluated
        print(evaluated(["sqrt"], np.full(9, 16.0))["sqrt"].sum(), counts["compiled"])
    """
    racers = [start(code, PULLBACK_CACHE_DIR=tmp_path) for _ in range(3)]
    assert [output_of(racer).split()[0] for racer in racers] == ["36.0"] * 3
    assert output_of(start(code, PULLBACK_CACHE_DIR=tmp_path)) == "36.0 0"


def test_trimming_takes_the_oldest_kernels_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    keys = [disk_cache.key_of(str(number)) for number in range(5)]
    for age, key in enumerate(keys):
        disk_cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.kernel", (100 - age, 100 - age))
    disk_cache.trim(2500)
    assert [disk_cache.read(key) is not None for key in keys] == [True, True, False, False, False]
    assert (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize(
    ("system", "folder"),
    [("linux", "~/.cache"), ("darwin", "~/Library/Caches"), ("win32", "~/AppData/Local")],
)
def test_each_system_has_its_place(monkeypatch, system, folder):
    expected = Path(folder, "pullback").expanduser()
    with monkeypatch.context() as patch:
        for name in ("PULLBACK_CACHE_DIR", "XDG_CACHE_HOME", "LOCALAPPDATA"):
            patch.delenv(name, raising=False)
        patch.setattr("sys.platform", system)
        assert Path(disk_cache.directory()) == expected
