"""The ways to read a shard, and child processes to read in."""

import subprocess
import sys
import textwrap

import ultar_dataloader as ultar
from support import REPOSITORY

FORMATS = ["msgpack", "rows", "jsonl"]


def by_number(path, **options):
    dataset = ultar.Dataset(path, **options)
    return (dataset[i] for i in range(len(dataset)))


def by_take(path, **options):
    dataset = ultar.Dataset(path, **options)
    return dataset.take(reversed(range(len(dataset))))[::-1]


def by_iteration(path, **options):
    return iter(ultar.Dataset(path, **options))


def by_script(path, **options):
    """Samples without `__key__` and `__url__`, from one shard that has its index."""
    script = REPOSITORY / "examples" / "lua" / "read_shard.lua"
    for row in ultar.DataLoader.from_file(script, {"tar_path": path}, **options):
        yield {field[1:].lower(): payload for field, payload in row.items()}


WAYS = [by_number, by_take, by_iteration, by_script]


def python_command(code, *arguments):
    prelude = "import os, sys\nimport ultar_dataloader as ultar\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments):
    """Run code that has `os`, `sys` and `ultar`; check that it ends well, and return its output."""
    command = python_command(code, *arguments)
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()
