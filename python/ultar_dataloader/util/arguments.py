"""Checks of arguments, made before any of them enters C."""

import operator
import os
import re
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, TypeVar

PathLike: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Paths: TypeAlias = "PathLike | Iterable[PathLike]"
Backend = Literal["auto", "uring", "threads"]

POSITION_MAX = 2**62
"""No count of rows and no position is larger."""

_Choice = TypeVar("_Choice")


def whole(name: str, value: Any, *, least: int = 0, most: int = POSITION_MAX) -> int:
    """Return `value` as an int, which numpy's and torch's integers can become too."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


def byte_count(name: str, value: Any) -> int:
    """Return a size that is a number, or text such as `500MB` or `1.5 GiB`."""
    if isinstance(value, str):
        found = re.fullmatch(r"(?ai)(\d+\.?\d*) ?(?:([kmgtp])(i)?)?b?", value.strip())
        if not found:
            raise ValueError(f"{name} must be a size, such as '500MB' or '20GiB', not {value!r}")
        power = "kmgtp".index(found[2].lower()) + 1 if found[2] else 0
        value = float(found[1]) * (1024 if found[3] else 1000) ** power
    is_rounded = isinstance(value, float) and abs(value) < POSITION_MAX
    return whole(name, round(value) if is_rounded else value)


def seed_of(value: Any) -> int:
    """Return a seed as 64 bits. It may be negative, as `hash` gives them."""
    return whole("seed", value, least=-(2**63), most=2**64 - 1) % 2**64


def choice(name: str, value: _Choice, choices: tuple[_Choice, ...]) -> _Choice:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[choices.index(value)]


def optional_folder(name: str, path: "PathLike | None") -> bytes | None:
    encoded = None if path is None else os.fsencode(path)
    if encoded is not None and (not encoded or 0 in encoded):
        raise ValueError(f"{name} must be a path, not {path!r}")
    return encoded


def path_list(paths: Paths) -> list[bytes]:
    """Return one path or several as a list."""
    if isinstance(paths, set | frozenset):
        raise TypeError("a set has another order in each process; give a list, such as sorted(...)")
    several = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    encoded = [os.fsencode(path) for path in several]
    if not encoded:
        raise ValueError("no shard, folder or pattern is given")
    return encoded
