"""`Sealed`: a secret that reaches the user's workers, and stays out of every other pickle."""

import gc
import os
from types import FunctionType, ModuleType
from typing import Any, Generic, TypeVar

from ultar_dataloader.util.bytecode import names_in

_Value = TypeVar("_Value")

_known: dict[bytes, Any] = {}
"""The values that a pickle may name. It can outlive its original, so they are kept for good."""

_is_in_use = False


class Sealed(Generic[_Value]):
    """Its pickle has only a random name, which this process and its forks know.

    What multiprocessing sends to another process has the value too. It uses a pickler of its own.
    """

    def __init__(self, value: _Value | None, name: bytes = b"") -> None:
        global _is_in_use
        from multiprocessing.reduction import ForkingPickler

        self._value, self._name = value, name or os.urandom(16)
        ForkingPickler.register(Sealed, lambda x: (Sealed, (x.value, x._name)))
        _is_in_use = True

    @property
    def value(self) -> _Value | None:
        """None in a process that was not given it."""
        return _known.get(self._name) if self._value is None else self._value

    def __reduce__(self) -> tuple[Any, ...]:
        if self._value is not None:
            _known[self._name] = self._value
        return Sealed, (None, self._name)


class Handover:
    """The secrets within a task, to send beside it. An executor may log a task, but not these."""

    def __init__(self, task: object) -> None:
        found = _sealed_in(task) if _is_in_use else []
        self._values = {x._name: x.value for x in found if x.value is not None}

    def accept(self) -> None:
        _known.update(self._values)


def _sealed_in(task: object) -> list[Sealed[Any]]:
    """Wherever a pickler could come upon one. Only the executor knows how to run its own."""
    found, seen, waiting = [], set(), [task]
    while waiting:
        each = waiting.pop()
        if id(each) in seen or isinstance(each, type | ModuleType):
            continue
        seen.add(id(each))
        if isinstance(each, Sealed):
            found.append(each)
        elif not isinstance(each, FunctionType):
            waiting += filter(gc.is_tracked, gc.get_referents(each))
        elif each.__module__ == "__main__" or "<" in each.__qualname__:
            # Such a function is sent with all that it names, and any other by its own name.
            waiting += [each.__closure__, each.__defaults__, each.__kwdefaults__]
            waiting += map(each.__globals__.get, names_in(each.__code__))
    return found
