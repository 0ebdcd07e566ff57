"""What a function's compiled code refers to."""

from collections.abc import Iterator
from types import CodeType


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The code itself, then that of the functions and classes defined in it, at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def names_in(code: CodeType) -> tuple[str, ...]:
    """The names of the globals and attributes that the code uses, at any depth."""
    return tuple(name for each in codes_in(code) for name in each.co_names)
