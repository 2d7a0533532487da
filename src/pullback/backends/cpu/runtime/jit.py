"""From a kernel to an address that can be called: out of memory, off the disk, or compiled."""

import ctypes
import os
import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count
from typing import Any, Protocol

from pullback.backends import disk_cache, interrupts, settings
from pullback.backends.cpu.runtime import compiler, fingerprint, llvm, threads
from pullback.backends.cpu.runtime.compiler import Machine, baseline
from pullback.codegen.targets import BFLOAT16_PAIRS, TARGETS, Target
from pullback.ir.failures import Unsupported

MOST_LOADED = 2048
"""How many kernels stay in memory when no program uses them any more."""

_MOST_COMPILERS = 4
"""More threads would only wait for each other to generate IR, which takes the GIL."""

_LIBRARIES_PER_ENGINE = 64
"""An engine keeps 8 kB for each library that it ever held, until it is itself disposed of."""

_lock = threading.RLock()
_library_numbers = count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Function(Hashable, Protocol):
    """Whatever can write an IR module with one function, named `entry`."""

    def generate(self, target: Target, /) -> str: ...


class Loaded:
    """A function in memory. It stays there for as long as this object lives."""

    def __init__(self, address: int, unload: Callable[[], None]) -> None:
        self.address = address
        weakref.finalize(self, unload).atexit = False


_loaded: dict[tuple[Function, Target], Loaded] = {}  # The least recently used comes first.


@cache
@interrupts.deferred()
def host() -> tuple[Target, Machine]:
    """The best instruction set that this processor has, or the one that `PULLBACK_CPU` names."""
    triple, cpu, features = llvm.binding().host()
    present = {feature[1:] for feature in features if feature[0] == "+"}
    architecture = triple.partition("-")[0].replace("arm64", "aarch64")
    usable = [
        target
        for target in TARGETS.values()
        if target.architecture == architecture
        and (architecture == "aarch64" or present.issuperset(target.features))
    ]
    if not usable:
        raise Unsupported("native kernels need AVX2, AVX-512 or NEON")
    wanted = settings.choice("PULLBACK_CPU", [target.name for target in usable])
    if wanted not in ("auto", usable[0].name):
        return TARGETS[wanted], baseline(TARGETS[wanted], triple)
    best = usable[0].extended(BFLOAT16_PAIRS) if present.issuperset(BFLOAT16_PAIRS) else usable[0]
    return best, Machine(triple, cpu, ",".join(sorted(features, key=lambda each: each[1:])))


def load(functions: Iterable[Function], target: Target) -> dict[Function, Loaded]:
    """Each of `functions`. Those that must be compiled are compiled side by side."""
    with _lock:
        wanted = dict.fromkeys(functions)
        found = {each: _loaded[each, target] for each in wanted if (each, target) in _loaded}
        if missing := [each for each in wanted if each not in found]:
            # An interrupt would leave compilers running, or llvmlite's lock held for ever.
            with interrupts.deferred():
                found |= {function: _link(image) for function, image in _images(missing, target)}
        for function, loaded in found.items():
            _loaded.pop((function, target), None)
            _loaded[function, target] = loaded
        while len(_loaded) > MOST_LOADED:
            del _loaded[next(iter(_loaded))]
    return found


def _images(functions: list[Function], target: Target) -> list[tuple[Function, bytes]]:
    """For each function, a line that names the outside functions it calls, and its object code."""
    machine = host()[1]
    images, missing = [], []
    for function in functions:
        name = fingerprint.of(function, target)
        shortcut = name and disk_cache.key_of(name, *machine, compiler.recipe(machine))
        if shortcut and (image := disk_cache.read(shortcut)):
            images.append((function, image))
        else:
            missing.append((function, shortcut))
    compiled = []

    def generate(function: Function, shortcut: str | None) -> None:
        source = function.generate(target)
        key = disk_cache.key_of(source, *machine, compiler.recipe(machine))
        if (image := disk_cache.read(key)) is None:
            outside = " ".join(re.findall(r"^declare \w+ @(\w+)\(", source, re.MULTILINE))
            image = f"{outside}\n".encode() + compiler.object_code(source, machine)
            compiled.append(function)
            disk_cache.write(key, image)
        if shortcut:
            disk_cache.write(shortcut, image)
        images.append((function, image))

    if missing:
        _on_several_threads(generate, missing)
    settings.counts["compiled"] += len(compiled)
    settings.counts["loaded"] += len(images) - len(compiled)
    return images


def _on_several_threads(work: Callable[..., None], jobs: list[Any]) -> None:
    waiting = deque(jobs)
    failures: list[Exception] = []
    most = min(threads.get_num_threads(), _MOST_COMPILERS)

    def take_jobs() -> None:
        while not failures:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            try:
                work(*job)
            except Exception as failure:
                failures.append(failure)

    helpers = []
    with suppress(RuntimeError):  # The system may refuse a thread.
        for _ in range(min(len(jobs), most) - 1):
            helper = threading.Thread(target=take_jobs, name="pullback compiler")
            helper.start()
            helpers.append(helper)
    take_jobs()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]


def keep_forever(thing: Any) -> None:
    """Keeps `thing` alive even through the interpreter's exit, when workers may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


@lru_cache(maxsize=1)
def _engine(generation: int) -> llvm.Engine:
    return llvm.binding().engine()


def _address_of(name: str) -> int:
    """A function of CPython or of the C library: the only outside code that kernels call."""
    library: Any = ctypes.pythonapi
    if sys.platform == "win32" and not name.startswith("Py"):
        library = ctypes.windll.kernel32 if name[0].isupper() else ctypes.cdll.ucrtbase
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def _link(image: bytes) -> Loaded:
    outside, _, code = image.partition(b"\n")
    addresses = {name: _address_of(name) for name in outside.decode().split()}
    number = next(_library_numbers)
    engine = _engine(number // _LIBRARIES_PER_ENGINE)
    return Loaded(*engine.link(code, f"kernel{number}", addresses))
