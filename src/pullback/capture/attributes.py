"""Which attributes, of all the objects that were reached, the code that has run may read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from pullback.capture.facts import MISSING, Fact, UnnamedWatch
from pullback.capture.namespaces import Namespace, code_of, holds_state, used_by_library

Action = Callable[[], object]


class Attributes:
    """Gives `note` the fact about each attribute once, before any code that may read it runs."""

    def __init__(
        self,
        note: Callable[..., None],
        hand_over: Callable[[Any, str], None],
        when_run: Callable[[CodeType, Action], None],
    ) -> None:
        self._note, self._hand_over, self._when_run = note, hand_over, when_run
        self.names: set[str] = set()
        # Calling `optimizer.step()` does not make a guard of the counter `trainer.step`.
        self.methods: set[str] = set()
        self._opened: set[int] = set()
        self._namespaces: list[Namespace] = []
        self._waiting: dict[str | int, list[Action]] = defaultdict(list)
        """What to try again when a name is learned, or the object with this `id` is opened."""

    def learn(self, name: str, is_method: bool = False) -> None:
        """Code is about to read an attribute of this name, from any object."""
        known = self.methods if is_method else self.names
        if name not in known:
            known.add(name)
            self._wake(name)
            if name == "__getattribute__" and not is_method:
                self.open()

    def learn_path(self, path: str) -> None:
        """`getattr` takes a name with dots as one, and `attrgetter` as several."""
        for name in (path, *path.split(".")):
            self.learn(name)

    def open(self, owner: Any = MISSING) -> None:
        """Code is about to read attributes that it does not name, from `owner` or from anything."""
        bases = owner.__mro__ if issubclass(type(owner), type) else ()
        for key in {id(each) for each in (owner, *bases, *type(owner).__mro__)} - self._opened:
            self._opened.add(key)
            self._wake(key)

    def may_read(self, owner: Any, name: str) -> bool:
        return name in self.names or self.is_open(owner)

    def is_open(self, owner: Any = MISSING) -> bool:
        return id(owner) in self._opened or id(MISSING) in self._opened

    def when_read(self, owner: Any, name: str, action: Action) -> None:
        """Calls `action` now, and again whenever more code may read this attribute."""
        for key in (name, id(owner), id(MISSING)):
            self._waiting[key].append(action)
        action()

    def _wake(self, key: str | int) -> None:
        for action in list(self._waiting.get(key, ())):
            action()

    def add(self, namespace: Namespace, *, is_native: bool = False) -> None:
        """If the owner `is_native`, its own C code reads its fields."""
        self._namespaces.append(namespace)
        for name in namespace.native_fields() if is_native else ():
            self._read(namespace, name)
        owner, is_class = namespace.owner, namespace.is_class
        ours = used_by_library((owner if is_class else type(owner)).__mro__)
        for name in sorted(namespace.unread):
            member = namespace.stored.get(name)
            if namespace.is_our_module:
                pass  # Hundreds of its functions share the code of one wrapper.
            elif (is_class or namespace.is_module) and (code := code_of(member)):
                self._when_run(code, partial(self._read, namespace, name))
            elif name in ours or (ours and not is_class and holds_state(member)):
                self._read(namespace, name)
            elif is_class and name.startswith("__") and _is_special_method(name, namespace):
                self._read(namespace, name)  # Python calls it without naming it.
            self.when_read(owner, name, partial(self._read_if_named, namespace, name))

    def _read_if_named(self, namespace: Namespace, name: str) -> None:
        member = namespace.stored.get(name, len)  # A slot may hold a function too.
        is_code = callable(member) or hasattr(type(member), "__get__")
        is_value = name in self.names or (
            self.is_open(namespace.owner) and not namespace.is_internal(name)
        )
        if is_value or (name in self.methods and is_code):
            self._read(namespace, name)
        if name in self.names:
            self._hand_over(member, f"{namespace.label}.{name}")

    def _read(self, namespace: Namespace, name: str) -> None:
        if name in namespace.unread:
            self._note(fact := namespace.read(name), is_called=True)
            for field in fact.value if name == "__match_args__" else ():
                self.learn(field)

    def unnamed(self) -> list[UnnamedWatch]:
        return [watch for namespace in self._namespaces for watch in namespace.unnamed()]

    def absences(self, strings: Set[str], probes: bool, lists: bool) -> Iterator[Fact]:
        """Facts about what is not there. `lists` is whether a `Module` listed its members."""
        self._waiting.clear()
        names = frozenset(self.names | self.methods | strings)
        for namespace in self._namespaces:
            if probes or type(namespace.owner) is not FunctionType:
                yield from namespace.absences(None if self.is_open(namespace.owner) else names)
            if lists and used_by_library(type(namespace.owner).__mro__):
                yield from namespace.stateless()


def _is_special_method(name: str, namespace: Namespace) -> bool:
    """`__iter__ = None` counts, since it switches an operation off."""
    member = namespace.stored.get(name, MISSING)
    return callable(member) or (member is None and name != "__doc__")
