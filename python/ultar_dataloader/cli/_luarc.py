"""Decide what the text of a .luarc.json lacks for Ultar's stubs, and add it."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SCHEMA = "https://raw.githubusercontent.com/LuaLS/vscode-lua/master/setting/schema.json"
_LIBRARY = "workspace.library"
_VERSION = "runtime.version"
_RUNTIME = "LuaJIT"
# The server accepts every setting with and without this prefix.
_PREFIX = "Lua."

Settings = dict[str, list[Any]]
"""By dotted name, the value under each of a setting's spellings."""


class UnsafeEditError(Exception):
    """Adding our settings would take a guess, or override a choice of the user's."""


def new_file(stubs: Path) -> str:
    settings = {"$schema": _SCHEMA, **_settings(stubs)}
    return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"


def required_settings(stubs: Path) -> str:
    """Give the settings as lines to paste into an object."""
    return ",\n".join(f"  {_member(name, value)}" for name, value in _settings(stubs).items())


def add_settings(text: str, *, stubs: Path, workspace: Path) -> str:
    """Return `text` with what it lacks inserted; no character is changed or removed."""
    if _parse(text + "\n{}", is_trial=True) == {}:  # It has at most comments.
        return text + "\n" * (text.lstrip("\ufeff")[-1:] not in ("", "\r", "\n")) + new_file(stubs)
    found = _parse(text)
    for version in found.get(_VERSION, ()):
        if version != _RUNTIME:
            raise UnsafeEditError(f"{_VERSION} is {_dumps(version)}, but scripts run on {_RUNTIME}")
    libraries = found.get(_LIBRARY, [])
    if not all(isinstance(library, list) for library in libraries):
        raise UnsafeEditError(f"{_LIBRARY} is not a list")
    if not all(_lists(library, stubs=stubs, workspace=workspace) for library in libraries):
        if len(libraries) > 1:
            # Which spelling the server obeys depends on the order of a hash table.
            raise UnsafeEditError(f"{_LIBRARY} is set more than once; keep one")
        found[_LIBRARY] = [[str(stubs), *libraries[0]]]
        text = _inserted(text, "[", _dumps(str(stubs)) + ", " * bool(libraries[0]), found)
    newline = "\r\n" if "\r\n" in text else "\n"
    for name, value in reversed(_settings(stubs).items()):
        if name not in found:
            ending = "," if found else newline
            found[name] = [value]
            text = _inserted(text, "{", f"{newline}  {_member(name, value)}{ending}", found)
    return text


def _inserted(text: str, opening: str, addition: str, wanted: Settings) -> str:
    """Put it after the bracket at which it gives these settings. Others may be in comments."""
    for bracket in re.finditer(re.escape(opening), text):
        trial = text[: bracket.end()] + addition + text[bracket.end() :]
        if _parse(trial, is_trial=True) == wanted:
            return trial
    raise UnsafeEditError("there is no safe place for the settings")


def _settings(stubs: Path) -> dict[str, object]:
    return {_LIBRARY: [str(stubs)], _VERSION: _RUNTIME}


def _parse(text: str, *, is_trial: bool = False) -> Settings:
    import json5

    try:
        root = json5.loads(text.lstrip("\ufeff"))
        if not isinstance(root, dict):
            raise ValueError("its top level is not an object")
    except (ValueError, RecursionError) as error:
        if is_trial:
            return {"": []}
        raise UnsafeEditError(f"it cannot be read as settings in JSON: {error}") from None
    settings: Settings = {}
    for name, value in _walk(root):
        settings.setdefault(name.removeprefix(_PREFIX), []).append(value)
    return settings


def _walk(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value under its dotted name, which makes nested and dotted keys alike."""
    for key, value in section.items():
        if isinstance(value, dict) and value and (prefix + key).removeprefix(_PREFIX) != _LIBRARY:
            yield from _walk(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _lists(library: list[Any], *, stubs: Path, workspace: Path) -> bool:
    """Tell whether an entry already leads to the stubs, however it is written."""
    for entry in map(str, library):
        entry = entry.replace("${workspaceFolder}", str(workspace.absolute()))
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
