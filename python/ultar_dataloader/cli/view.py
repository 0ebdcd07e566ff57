"""The subcommands for looking at data: `view` and `mount`."""

import argparse
import errno
import functools
import os
import secrets
import socket
from typing import Any

from ultar_dataloader.cli._arguments import add_data_command, inputs_of, open_dataset, whole_number
from ultar_dataloader.cli._command import CommandError, Commands, say
from ultar_dataloader.storage.urls import has_secret, without_secrets
from ultar_dataloader.util.extras import imported
from ultar_dataloader.util.wording import counted, printable

_PORT = 8731


def register(commands: Commands) -> None:
    view = add_data_command(
        commands,
        "view",
        _view,
        help="look at samples, versions and batches in a browser",
        description="Serve pages that show a dataset. Nothing is changed.",
    )
    mount = add_data_command(
        commands,
        "mount",
        _mount,
        help="show a dataset's members as files",
        description="Until Ctrl-C, mount a dataset read-only, each member as KEY.FIELD.",
    )
    add, port = view.add_argument, whole_number(0, 65535)
    add(
        "others",
        metavar="MORE",
        nargs="*",
        default=[],
        help="the other datasets of a mix, in its order",
    )
    add("--port", metavar="N", type=port, help=f"(default: {_PORT}, or else a free one)")
    add("--host", metavar="ADDRESS", help="listen there (default: 127.0.0.1)")
    add("--lengths", metavar="FILE", help="for batches: a plan's lengths or ids, as .npy")
    add("--weights", metavar="FILE", help="for batches: the weights of the rows, as .npy")
    mount.add_argument("folder", metavar="DIR", help="an empty folder; it is created if need be")
    mount.add_argument(
        "--join",
        metavar="OTHER",
        action="append",
        default=[],
        help="add the fields of these shards or tables, by key",
    )


def _require(extra: str, *modules: str) -> None:
    try:
        for module in modules:
            imported(module, extra=extra)
    except ImportError as error:
        raise CommandError(str(error)) from None


def _view(arguments: argparse.Namespace) -> int:
    _require("viewer", "jinja2", "starlette", "uvicorn", "PIL", "simplejpeg")
    from ultar_dataloader.viewer.web.app import serve
    from ultar_dataloader.viewer.web.batches import Arrays
    from ultar_dataloader.viewer.web.pages import Pages
    from ultar_dataloader.viewer.web.shelf import Named, Shelf

    named = []
    for path in [arguments.data, *arguments.others]:
        own = argparse.Namespace(**vars(arguments) | {"data": path})
        # Any part of a query may be a secret.
        given = os.fsencode(path)
        name = printable(without_secrets(given).partition(b"?")[0] if has_secret(given) else given)
        named.append(
            Named(name, functools.partial(open_dataset, own), functools.partial(inputs_of, own))
        )
    pages = Pages(Shelf(named), Arrays(_array(arguments.lengths), _array(arguments.weights)))
    token = secrets.token_urlsafe(24)
    with _listener(arguments.host or "127.0.0.1", arguments.port) as listener:
        say(f"viewing at http://{_address(listener)}/?token={token}")
        serve(pages, listener, token)
    return 0


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _array(path: str | None) -> Any:
    import numpy as np

    try:
        return None if path is None else np.lib.format.open_memmap(path, "r")
    except ValueError:
        raise CommandError(
            f"{path!r} is no array of numbers or text; write it with numpy.save"
        ) from None


def _listener(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, _PORT if port is None else port), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listener(host, 0)
        raise CommandError(
            f"cannot listen there: {error.strerror}; check --host and --port"
        ) from None


def _mount(arguments: argparse.Namespace) -> int:
    try:
        _require("mount", "mfusepy")
    except OSError:
        raise CommandError(
            "libfuse was not found; install it, as with `apt install fuse3`"
        ) from None
    from ultar_dataloader.viewer.mount.filesystem import mount

    dataset, folder = open_dataset(arguments), arguments.folder
    for other in arguments.join:
        dataset = dataset.join(other, "left")
    os.makedirs(folder, exist_ok=True)
    if os.listdir(folder):
        raise CommandError(
            f"{folder!r} is not empty, and a mount would hide its files; give another"
        )
    say(f"mounting {counted(len(dataset), 'row')} at {folder}; Ctrl-C unmounts")
    try:
        mount(dataset._view, folder)
    except RuntimeError:
        raise CommandError(
            f"{folder!r} cannot be mounted; it takes /dev/fuse and fusermount3"
        ) from None
    return 0
