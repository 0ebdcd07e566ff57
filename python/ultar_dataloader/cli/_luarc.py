"""Decide what the text of a .luarc.json lacks for Ultar's stubs, and add it."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ultar_dataloader.cli import _jsonc
from ultar_dataloader.cli._jsonc import Node

_SCHEMA = "https://raw.githubusercontent.com/LuaLS/vscode-lua/master/setting/schema.json"
_LIBRARY = "workspace.library"
_VERSION = "runtime.version"
_RUNTIME = "LuaJIT"
# The server accepts every setting with and without this prefix.
_PREFIX = "Lua."


class UnsafeEditError(Exception):
    """Adding our settings would take a guess, or override a choice of the user's."""


def new_file(stubs: Path) -> str:
    settings = {"$schema": _SCHEMA, **_settings(stubs)}
    return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"


def required_settings(stubs: Path) -> str:
    """Give the settings as lines to paste into an object."""
    return ",\n".join(f"  {_member(name, value)}" for name, value in _settings(stubs).items())


def add_settings(text: str, *, stubs: Path, workspace: Path) -> str:
    """Return `text` with what it lacks inserted; no character is changed or removed.

    Raises `JsoncError` or `UnsafeEditError` where that cannot be done.
    """
    if _jsonc.is_blank(text):
        separator = "" if text.lstrip(_jsonc.BOM)[-1:] in ("", "\r", "\n") else "\n"
        return text + (separator + new_file(stubs)).replace("\n", _jsonc.newline_of(text))
    return _add_version(_add_library(text, stubs=stubs, workspace=workspace))


def _settings(stubs: Path) -> dict[str, object]:
    return {_LIBRARY: [str(stubs)], _VERSION: _RUNTIME}


def _add_library(text: str, *, stubs: Path, workspace: Path) -> str:
    root = _parse_object(text)
    libraries = _find(root, _LIBRARY)
    if not libraries:
        return _add_setting(text, root, _LIBRARY, [str(stubs)])

    for library in libraries:
        if library.kind != "array":
            raise UnsafeEditError(f"line {_jsonc.line_of(text, library)}: {_LIBRARY} is not a list")
    if all(_lists(library, stubs=stubs, workspace=workspace) for library in libraries):
        return text
    if len(libraries) > 1:
        # Which spelling the server obeys depends on the order of a hash table.
        lines = " and ".join(str(_jsonc.line_of(text, library)) for library in libraries)
        raise UnsafeEditError(f"lines {lines}: {_LIBRARY} is set more than once; keep one")
    return _jsonc.append(text, libraries[0], _dumps(str(stubs)))


def _add_version(text: str) -> str:
    root = _parse_object(text)
    versions = _find(root, _VERSION)
    if not versions:
        return _add_setting(text, root, _VERSION, _RUNTIME)
    for version in versions:
        if version.string != _RUNTIME:
            raise UnsafeEditError(
                f"{_VERSION} is {text[version.start : version.end]}, "
                f"but loader scripts run on {_RUNTIME}"
            )
    return text


def _parse_object(text: str) -> Node:
    root = _jsonc.parse(text)
    if root.kind != "object":
        raise UnsafeEditError("its top level is not an object")
    return root


def _walk(node: Node, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Yield each value under its dotted name, which makes nested and dotted keys alike."""
    # Of a key that one object repeats, the server keeps the last.
    values = {item.key: item.value for item in node.items if item.key is not None}
    for key, value in values.items():
        yield prefix + key, value
        yield from _walk(value, f"{prefix}{key}.")


def _find(root: Node, setting: str) -> list[Node]:
    return [value for name, value in _walk(root) if name.removeprefix(_PREFIX) == setting]


def _add_setting(text: str, root: Node, setting: str, value: object) -> str:
    """Add a setting beside its relatives, spelled as the file spells the others."""
    section, _, leaf = setting.partition(".")
    for parent in _find(root, section):
        if parent.kind == "object":
            return _jsonc.append(text, parent, _member(leaf, value))
    for name, parent in _walk(root):
        if f"{name}." == _PREFIX and parent.kind == "object":
            return _jsonc.append(text, parent, _member(setting, value))
    if any(name.startswith(_PREFIX) for name, _ in _walk(root)):
        setting = _PREFIX + setting
    return _jsonc.append(text, root, _member(setting, value))


def _lists(library: Node, *, stubs: Path, workspace: Path) -> bool:
    """Tell whether an entry already leads to the stubs, however it is written."""
    for item in library.items:
        if item.value.string is None:
            continue
        entry = item.value.string.replace("${workspaceFolder}", str(workspace.absolute()))
        entry = re.sub(r"\$\{env:(\w+)\}", lambda match: os.environ.get(match[1], match[0]), entry)
        try:
            if stubs.samefile(workspace / os.path.expanduser(entry)):
                return True
        except (OSError, ValueError):
            # An entry may well name a folder on somebody else's machine.
            continue
    return False


def _member(name: str, value: object) -> str:
    return f"{_dumps(name)}: {_dumps(value)}"


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
