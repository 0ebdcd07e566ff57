"""Runs `ultar-dataloader` in this process, and looks at what it leaves on disk."""

import contextlib
import io
import json
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import ultar_dataloader as ultar
from support import write_numbered, write_tar
from ultar_dataloader import cli

PROGRAM = [sys.executable, "-m", "ultar_dataloader"]

STEERING = "a\x1b[2J\n\t\x9b\udcffz"
"""A name with an escape sequence, a line end, a tab, a C1 control and a byte that is not UTF-8."""


class Result(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def is_harmless(self):
        return (self.out + self.err).replace("\n", "").replace("\t", "").isprintable()


def run(*words, stdin=b"", encoding="utf-8"):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        status = cli.main([str(word) for word in words])
    return Result(status, out.buffer.getvalue(), err.getvalue())


def numbered(tmp_path, row_counts=(3, 2), **options):
    """An indexed folder of `write_numbered`'s shards."""
    folder = write_numbered(tmp_path / "data", row_counts)
    return _indexed(folder, **options)


def keyed(tmp_path, *shards):
    """A folder with a key index, and a shard `N.tar` for each dict of members."""
    for number, members in enumerate(shards):
        write_tar(tmp_path / "data" / f"{number}.tar", members.items())
    return _indexed(tmp_path / "data", keys=True)


def _indexed(folder, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*the shard has no rows")
        ultar.index(folder, **options)
    return folder


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
