"""Runs the commands for versions, in this process or in others."""

import contextlib
import io
import json
import subprocess
import sys

from ultar_dataloader.cli import main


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
