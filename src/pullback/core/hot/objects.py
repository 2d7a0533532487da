"""Python's objects in the kernel language: their slots, their reference counts, and their API.

An object is its address, as an int64. Nothing here may be used by a free-threaded interpreter.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import int32, int64

_HEADER = object.__basicsize__ // 8
_TYPE, _SIZE, _FIRST_ITEM = _HEADER - 1, _HEADER, tuple.__basicsize__ // 8
"""Where an object has its type, and a tuple its length and its items, in words."""


@cache
def _word_of(kind: type, slot: str) -> int:
    """Where instances of `kind` keep a slot. It is found by putting something there."""
    probe: object = object.__new__(kind)
    mark = object()
    setattr(probe, slot, mark)
    words = (ctypes.c_size_t * (kind.__basicsize__ // 8)).from_address(id(probe))
    return list(words).index(id(mark))


class Objects:
    """Builds a built-in function that is bound to the tuple `constants`, which it fills.

    Values are borrowed, unless they come from `own`. Those are released when the function returns,
    so `own` must not be used inside a loop, and inside a branch only if that returns.
    """

    def __init__(self, k: Builder) -> None:
        self.k = k
        self.constants: list[Any] = []
        self._bound, self.arguments = Pointer(k, "%bound", int64), Pointer(k, "%arguments", int64)
        self._owned: list[Value] = []

    def constant(self, thing: Any) -> Value:
        if id(thing) not in map(id, self.constants):
            self.constants.append(thing)
        return self.item(self._bound.address(), list(map(id, self.constants)).index(id(thing)))

    def _word(self, thing: Value, at: Value | int) -> Value:
        word: Value = self.k.pointer(thing, int64)[at]
        return word

    def type_of(self, thing: Value) -> Value:
        return self._word(thing, _TYPE)

    def length(self, items: Value) -> Value:
        """Of a tuple."""
        return self._word(items, _SIZE)

    def item(self, items: Value, at: Value | int) -> Value:
        """Of a tuple."""
        return self._word(items, at + _FIRST_ITEM)

    def slot(self, thing: Value, kind: type, name: str) -> Value:
        """It is 0 if the slot is empty."""
        return self._word(thing, _word_of(kind, name))

    def retain(self, thing: Value) -> Value:
        self.k.call("Py_IncRef", thing)
        return thing

    def put_item(self, items: Value, at: Value | int, reference: Value) -> None:
        """Hands a reference over to an empty place in a new tuple."""
        self.k.pointer(items, int64)[at + _FIRST_ITEM] = reference

    def put_slot(self, thing: Value, kind: type, name: str, reference: Value) -> None:
        """Hands a reference over to a slot, and forgets what that held."""
        self.k.pointer(thing, int64)[_word_of(kind, name)] = reference

    def call_for_int(self, name: str, *arguments: Value | Pointer | int) -> Value:
        """Calls a function of the API whose result is a C `int`."""
        return self.k.call(name, *arguments).to(int32)

    def new(self, name: str, *arguments: Value | Pointer | int) -> Value:
        """A new reference from a function of the API. If that raises, so does this function."""
        reference = self.k.call(name, *arguments)
        self.raise_if(reference == 0)
        return reference

    def instance(self, kind: type) -> Value:
        """A new reference to an instance whose slots are empty."""
        return self.new("PyType_GenericAlloc", self.constant(kind), 0)

    def call(self, function: Value, arguments: Sequence[Value]) -> Value:
        """A new reference to a callable's result."""
        row = self.k.local(int64, len(arguments))
        for at, argument in enumerate(arguments):
            row[at] = argument
        return self.new("PyObject_Vectorcall", function, row, len(arguments), 0)

    def look_up(self, table: Value, key: Value) -> Value:
        """The value in a dict, or 0."""
        found = self.k.call("PyDict_GetItemWithError", table, key)
        with self.k.when(found == 0, is_rare=True):
            self.raise_if(self.k.call("PyErr_Occurred") != 0)
        return found

    def own(self, reference: Value) -> Value:
        self._owned.append(reference)
        return reference

    def _leave(self, reference: Value | int) -> None:
        for each in reversed(self._owned):
            self.k.call("Py_DecRef", each)
        self.k.leave(reference)

    def give(self, thing: Value) -> None:
        """Returns `thing`."""
        self._leave(self.retain(thing))

    def raise_if(self, condition: Value) -> None:
        """Returns with the exception that has been set."""
        with self.k.when(condition, is_rare=True):
            self._leave(0)

    def source(self) -> str:
        return self.k.module([self._bound, self.arguments, Value(self.k, "%count", int64)])
