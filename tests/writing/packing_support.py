"""Makes sources for `pack`, runs it, and reads its shards back."""

import contextlib
import io
import zipfile
from typing import NamedTuple

import ultar_dataloader as ultar
from ultar_dataloader import cli


class Result(NamedTuple):
    status: int
    out: str
    err: str


def command(*words):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.main([str(word) for word in words])
    return Result(status, out.buffer.getvalue().decode(), err.getvalue())


def pack(*words, status=0):
    result = command("pack", *words)
    assert result.status == status, result.err
    return result


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def pairs(numbers):
    """All images first, so that a sample's members lie apart."""
    return {
        f"{n:04d}.{field}": f"{field} {n} ".encode() * (1 + n % 90)
        for field in ("jpg", "txt")
        for n in numbers
    }


def as_files(samples):
    return {
        f"{sample['__key__']}.{field}": value
        for sample in samples
        for field, value in sample.items()
        if not field.startswith("__")
    }


def packed(folder):
    return as_files(ultar.Dataset(folder, build_index=False))


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.glob("*.tar"))}
