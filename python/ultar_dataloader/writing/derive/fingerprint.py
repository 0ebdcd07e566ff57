"""`Fingerprint`: what tells one function from another, whatever its name, its file and its process.

It covers the function's code, that of the user's functions that it names, and the immutable values
that any of them is bound to. It leaves out the state of objects, and the code of libraries.
"""

import dis
import enum
import functools
import inspect
import numbers
import os
import re
import sysconfig
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, Self

from msgspec import Struct

from ultar_dataloader.util.bytecode import codes_in, names_in
from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.util.wording import listed

_PLAIN = (type(None), numbers.Number, str, bytes, range, PurePath, enum.Enum)
_STORES = ("STORE_GLOBAL", "STORE_DEREF")
_STANDARD_FOLDER = re.escape(os.path.join(sysconfig.get_path("stdlib"), ""))
_LIBRARY_FOLDERS = re.compile(f"<frozen |.*/(site|dist)-packages/|{_STANDARD_FOLDER}")


class Fingerprint(Struct, frozen=True):
    tag: str
    parts: dict[str, str] = {}
    """A hash for each name that it covers. They only serve to say what has changed."""

    @classmethod
    def of(cls, function: Any, tag: str | None) -> Self:
        if tag is not None:
            if not isinstance(tag, str) or not tag:
                raise TypeError(f"tag must be some text, such as 'v2', not {tag!r}")
            return cls(tag)
        # A counter or a model that the function sets is its state, and does not count.
        walk = _Walk(function, assigned=_Walk(function, assigned=set()).stored)
        return cls(walk.digest[:16], walk.parts)

    def differences(self, other: "Fingerprint") -> str:
        """As the end of a sentence."""
        names = [name for name, x in self.parts.items() if other.parts.get(name, x) != x]
        return f", as {listed(names)} has changed" if names else ""


class _Walk:
    def __init__(self, function: Any, *, assigned: set[str]) -> None:
        self._assigned = assigned
        self.stored: set[str] = set()
        self.parts: dict[str, str] = {}
        self._numbers: dict[int, tuple[int, Any]] = {}
        # A user's own package may be installed like any library.
        is_plain = isinstance(top := inspect.unwrap(function), types.FunctionType)
        self._package = _package_of(top) if is_plain else None
        self.digest = short_hash(self._text(function, ()).encode(errors="backslashreplace"))

    def _text(self, value: Any, names: tuple[str, ...]) -> str:
        """`names` are all that the code in hand uses, and so the attributes that it may take."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, re.Pattern):
            return repr((value.pattern, value.flags))
        if isinstance(value, tuple):
            return repr([self._text(item, names) for item in value])
        if isinstance(value, frozenset):
            return repr(sorted(repr(item) for item in value if isinstance(item, _PLAIN)))
        if isinstance(value, functools.partial):
            return self._text((value.func, value.args, *sorted(value.keywords.items())), names)
        if isinstance(value, types.MethodType):
            code = getattr(value.__func__, "__code__", None)
            return self._text((value.__func__, value.__self__), names_in(code) if code else ())
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.ModuleType):
            return self._attributes([value], names)
        if isinstance(value, types.BuiltinFunctionType | types.MethodDescriptorType):
            return value.__qualname__
        for name in ("__wrapped__", "fget"):
            if isinstance(inner := _held(value, name), types.FunctionType):
                return self._function(inner)
        if isinstance(value, type):
            return self._attributes(value.__mro__, (*names, "__init__")) or value.__qualname__
        return self._attributes(type(value).__mro__, (*names, "__call__"))

    def _function(self, function: types.FunctionType) -> str:
        if id(function) in self._numbers:
            return f"function {self._numbers[id(function)][0]}"
        self._numbers[id(function)] = len(self._numbers), function
        code, bound = function.__code__, _closure_of(function)
        if not self._is_users(function, code.co_filename):
            # It may be a library's wrapper around one of the user's.
            inner = [x for x in bound.values() if isinstance(x, types.FunctionType)]
            return function.__qualname__ + self._text(tuple(inner), ())
        names, instructions = names_in(code), list(_instructions_in(code))
        self.stored.update(x.argval for x in instructions if x.opname in _STORES)
        self.stored.difference_update(*(x.co_cellvars for x in codes_in(code)))
        used = {x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        bound |= {name: function.__globals__[name] for name in used & function.__globals__.keys()}
        defaults = function.__defaults__, *sorted((function.__kwdefaults__ or {}).items())
        texts = [self._part(f"{code.co_name}()", _code_text(code) + self._text(defaults, names))]
        for name in sorted(bound.keys() - self._assigned):
            text = self._text(bound[name], names)
            texts.append(text if callable(bound[name]) else self._part(name, text))
        return repr(texts)

    def _attributes(self, owners: Any, names: tuple[str, ...]) -> str:
        """Of a module, or of a class and its bases. A method may name further ones."""
        own: dict[str, Any] = {}
        for owner in reversed(owners):
            module = owner if isinstance(owner, types.ModuleType) else inspect.getmodule(owner)
            path = getattr(module, "__file__", None)
            if self._is_users(module, path) if path else _package_of(owner) == "__main__":
                own |= vars(owner)
        wanted = list(dict.fromkeys(name for name in names if name in own))
        for name in wanted if isinstance(owners[0], type) else ():
            code = getattr(getattr(own[name], "__func__", own[name]), "__code__", None)
            wanted += [x for x in (names_in(code) if code else ()) if x in own and x not in wanted]
        # Modules and classes may name each other.
        names = tuple(x for x in names if not isinstance(own.get(x), types.ModuleType | type))
        found = [(x, self._text(own[x], names)) for x in sorted(set(wanted) - self._assigned)]
        return repr(found) if found else ""

    def _is_users(self, value: Any, path: str) -> bool:
        if (package := _package_of(value)) == "ultar_dataloader":
            return False
        return package == self._package or not _LIBRARY_FOLDERS.match(path)

    def _part(self, name: str, text: str) -> str:
        digest = short_hash(text.encode(errors="backslashreplace"))
        self.parts.setdefault(name, digest[:8])
        return digest


def _package_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(name).partition(".")[0].replace("__mp_main__", "__main__")


def _held(value: Any, name: str) -> Any:
    """An attribute, without running any code of the user's."""
    if isinstance(value, staticmethod | classmethod | property):
        return getattr(value, name, None)
    return inspect.getattr_static(value, name, None)


def _closure_of(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _instructions_in(code: types.CodeType) -> Iterator[dis.Instruction]:
    return (x for each in codes_in(code) for x in dis.get_instructions(each))


def _code_text(code: types.CodeType) -> str:
    """Without its lines, its docstring and the names of its locals."""

    def argument_of(instruction: dis.Instruction) -> Any:
        value = instruction.argval
        if instruction.opcode in dis.hasname:
            return value
        if instruction.opcode not in dis.hasconst:
            return instruction.arg
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return None if isinstance(value, types.CodeType) else value

    return repr([(x.opname, argument_of(x)) for x in _instructions_in(code)])
