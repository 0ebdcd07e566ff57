"""The live objects of a class, for a library that keeps no list of them and has no hook."""

import gc
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


def instances_of(kind: type[T]) -> list[T]:
    """It takes some tens of milliseconds, and misses what `gc.freeze` has set aside."""
    return [x for x in gc.get_referrers(*_with_subclasses(kind)) if issubclass(type(x), kind)]


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield from _with_subclasses(subclass)
