"""Runs the commands for versions, in this process or in others."""

import contextlib
import io
import json
import os
import subprocess
import sys

from ultar_dataloader.cli import main
from ultar_dataloader.storage.location import LocalLocation


def run(*words, status=0):
    """Return standard output; or for a failure, all that was printed."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        found = main(list(map(str, words)))
    assert found == status, err.getvalue()
    return out.buffer.getvalue().decode() + (err.getvalue() if status else "")


def start(*words):
    command = [sys.executable, "-m", "ultar_dataloader", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def log(data):
    """Oldest first."""
    return [json.loads(line) for line in reversed(run("log", data, "--json").splitlines())]


def diff(data, old, new):
    return json.loads(run("diff", data, old, new, "--json"))


def numbers(dataset):
    return [int(sample["__key__"]) for sample in dataset]


def overlay(data, text, *words, status=0):
    path = data.parent / "labels.csv"
    path.write_text(text)
    try:
        return run("commit", data, "--overlay", path, *words, status=status)
    finally:
        path.unlink()


class Killed(BaseException):
    pass


def purge_finishes_within(change_count, folder, monkeypatch):
    """Run `purge`, and kill it if it would change more files than that."""
    left = iter(range(change_count))

    def dying(real):
        def call(*arguments, **options):
            if next(left, None) is None:
                raise Killed
            return real(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for owner, name in ((os, "replace"), (LocalLocation, "remove"), (LocalLocation, "create")):
            patch.setattr(owner, name, dying(getattr(owner, name)))
        try:
            run("purge", folder)
        except Killed:
            return False
    return True
