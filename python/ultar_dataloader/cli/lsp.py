"""The subcommands that point an editor at the Lua stubs: `types-path` and `init-lsp`."""

import argparse
import os
from pathlib import Path

from ultar_dataloader.cli import _luarc
from ultar_dataloader.cli._command import CommandError, Commands
from ultar_dataloader.cli._luarc import UnsafeEditError
from ultar_dataloader.util.atomic import NO_ROOM, write_atomically
from ultar_dataloader.util.text import encoding_of


def register(commands: Commands) -> None:
    init_lsp = commands.add_parser(
        "init-lsp",
        help="set up lua-language-server for loader scripts",
        description="Write a .luarc.json that gives lua-language-server Ultar's stubs. An existing "
        "file is only added to; where that is not safe, it is left untouched and the settings to "
        "add are printed.",
    )
    init_lsp.add_argument(
        "-d",
        "--dir",
        type=Path,
        default=Path(),
        help="the folder that your editor opens (default: the current one)",
    )
    init_lsp.set_defaults(run=_run_init_lsp)

    types_path = commands.add_parser(
        "types-path",
        help="print the folder of the Lua stubs",
        description="Print the folder of the Lua stubs, for workspace.library.",
    )
    types_path.set_defaults(run=_run_types_path)


def _run_types_path(arguments: argparse.Namespace) -> int:
    print(_find_stubs())
    return 0


def _run_init_lsp(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.dir
    if not folder.is_dir():
        raise CommandError(f"{folder} is not a folder; create it, or name another with --dir")
    stubs = _find_stubs()

    # The server reads .luarc.jsonc only where there is no .luarc.json.
    path = folder / ".luarc.json"
    if not os.path.lexists(path) and (folder / ".luarc.jsonc").exists():
        path = folder / ".luarc.jsonc"

    try:
        outcome = _configure(path, stubs=stubs)
    except (UnsafeEditError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            cause = f"{cause}; make room, and run the command again"
        raise CommandError(
            f"{path}: {cause}\n"
            "Nothing was changed. To use the stubs, give that file these settings, keeping any "
            f"other library entries:\n\n{_luarc.required_settings(stubs)}"
        ) from error
    print(f"{path}: {outcome}")
    return 0


def _find_stubs() -> Path:
    package = Path(__file__).resolve().parent.parent
    # A wheel has the stubs inside the package, a checkout at its root.
    for folder in (package / "lua-types", package.parent.parent / "lua-types"):
        if (folder / "ultar" / "loader.lua").is_file():
            return folder
    raise CommandError(f"the Lua stubs are missing from {package}; reinstall ultar-dataloader")


def _configure(path: Path, *, stubs: Path) -> str:
    """Give the file at `path` our settings, and say what that took."""
    if not os.path.lexists(path):
        write_atomically(os.path.realpath(path), _encode(_luarc.new_file(stubs)))
        return "created"
    if not path.is_file():
        raise UnsafeEditError("it is neither a file nor a link to one")

    before = _decode(path.read_bytes())
    after = _luarc.add_settings(before, stubs=stubs, workspace=path.parent)
    if after == before:
        return "already set up"

    if path.suffix == ".jsonc":
        raise UnsafeEditError("a new .luarc.json would hide the settings in this file")
    # A rename would get past the first of these and break the second, without a word.
    status = path.stat()
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise UnsafeEditError("it is read-only")
    if status.st_nlink > 1:
        raise UnsafeEditError("it has other hard links, which would keep the old content")
    write_atomically(os.path.realpath(path), _encode(after))
    return "updated"


def _decode(content: bytes) -> str:
    if not encoding_of(content).startswith("utf-8"):
        raise UnsafeEditError("it is not UTF-8, which lua-language-server needs; save it as UTF-8")
    # The server accepts a comment in Latin-1, say, so such bytes must come through unchanged.
    return content.decode(errors="surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
