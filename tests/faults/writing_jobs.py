"""Every command that writes, as a job that can be stopped and run again.

A job's function gets a folder for its input and one that it may change, and sets both up.
"""

import random
import shutil
from collections.abc import Callable
from typing import NamedTuple

from fault_support import COMMAND, python
from fuzz_targets import command

import ultar_dataloader as ultar
from support import BINARY, numbers_of, write_numbered, write_tar


class Job(NamedTuple):
    command: list
    caches: tuple = ()
    """The names of files that a stopped job may leave absent, or describing part of its work."""
    look: Callable = lambda: None
    """Gives what a reader sees, where that must change in one step."""
    varying: str = "$^"
    """Matches the files that hold a time, and so differ from run to run."""
    unnamed: str = "$^"
    """Matches the files whose very names are random."""
    is_repeatable: bool = True
    """Whether a run after the one that has done the job changes nothing."""


def shards(folder):
    return write_numbered(folder / "data", [150] * 6)


def _indexing(inputs, data, *options):
    def look():
        """At a copy, since a dataset builds the indexes that are missing."""
        shutil.rmtree(inputs)
        return numbers_of(ultar.Dataset(shutil.copytree(data, inputs)))

    return Job([BINARY, data, *options], caches=("ultar.manifest",), look=look)


def index(inputs, work):
    ultar.index(shards(work), meta_rule=".json:.n")
    return _indexing(inputs, work / "data", "--reset")


def index_with_keys(inputs, work):
    ultar.index(write_numbered(work / "data", [150] * 2), keys=True)
    return _indexing(inputs, shards(work), "--keys")


def _library_call(code, *arguments):
    """Ends as a command would on one of our errors, and with a traceback on any other."""
    guarded = f"try:\n    {code}\nexcept ultar.UltarError as error:\n    sys.exit(str(error))"
    return Job(python(guarded, *arguments))


def dataset(inputs, work):
    code = "assert numbers_of(ultar.Dataset(sys.argv[1])) == list(range(900))"
    return _library_call(code, shards(work))


def join(inputs, work):
    ultar.index(shards(inputs))
    table = inputs / "labels.csv"
    table.write_text("key,label\n" + "".join(f"{n:06d},{n:040d}\n" for n in range(900)))
    code = (
        "rows = ultar.Dataset(sys.argv[1]).join(sys.argv[2]); "
        "assert [int(row['label']) for row in rows] == list(range(900))"
    )
    return _library_call(code, inputs / "data", table)


def export(inputs, work):
    ultar.index(shards(work))
    return Job([*COMMAND, "export", work / "data", "--to", "energon"])


def export_with_sqlite(inputs, work):
    return Job([*export(inputs, work).command, "--sqlite"])


def extract(inputs, work):
    noise = random.Random(0).randbytes
    members = [(f"{n % 3}/{n}.{field}", noise(5000)) for n in range(30) for field in "ab"]
    ultar.index(write_tar(inputs / "a.tar", members))
    return Job([*COMMAND, "extract", inputs / "a.tar", work / "out", "--skip-existing"])


def init_lsp(inputs, work):
    (work / ".luarc.json").write_text('{"hint.enable": true}\n')
    return Job([*COMMAND, "init-lsp", "--dir", work])


def pack(inputs, work):
    for n in range(12):
        (inputs / f"{n}.jpg").write_bytes(random.Random(n).randbytes(9000))
    words = ["pack", inputs, work / "out", "--shard-size", "40KB"]
    return Job([*COMMAND, *words], varying=r"\.utix$|\.ultar-pack\.json$")


def _rows(place, **options):
    return [x | {"__url__": ""} for x in ultar.Dataset(place, build_index=False, **options)]


def _committed(folder):
    data = write_numbered(folder / "data", [20, 20], padding=500)
    ultar.index(data, keys=True)
    command("commit", data)
    command("delete", data, "000001")
    return data


def _new_version(data, name, *words):
    def look():
        latest = max(int(path.name) for path in data.glob(".ultar/versions/0*"))
        return latest, _rows(data, version=latest)

    return Job(
        [*COMMAND, name, data, *words],
        look=look,
        varying=r"/versions/0|ultar\.history",
        is_repeatable=False,
    )


def commit(inputs, work):
    data = _committed(work)
    ultar.index(write_numbered(data, [20, 20, 20], padding=500), keys=True)
    return _new_version(data, "commit")


def commit_overlay(inputs, work):
    (inputs / "fixes.csv").write_text("key,cls\n000002,cat\n")
    return _new_version(_committed(work), "commit", "--overlay", inputs / "fixes.csv")


def delete(inputs, work):
    return _new_version(_committed(work), "delete", "000002")


def revert(inputs, work):
    return _new_version(_committed(work), "revert", 1)


def _change(data):
    noise = random.Random(0).randbytes
    write_tar(data / "0001.tar", [(f"new{n}.txt", noise(2000)) for n in range(20)])
    ultar.index(data, keys=True)
    command("commit", data)


def _in_store(store, *words):
    unnamed = r"/(packs|recipes|indexes|leases)/[^.]"
    return Job(
        [*COMMAND, *words], look=lambda: _rows(store), varying="/contents/0", unnamed=unnamed
    )


def push(inputs, work):
    data, store = _committed(inputs), work / "store"
    command("push", data, store)
    _change(data)
    return _in_store(store, "push", data, store)


def pull(inputs, work):
    data, store = _committed(inputs), inputs / "store"
    command("push", data, store)
    command("pull", store, work / "out")
    _change(data)
    command("push", data, store)
    words = ["pull", store, work / "out"]
    return Job([*COMMAND, *words], caches=("0001.tar.utix", "ultar.manifest"))


def gc(inputs, work):
    data, store = _committed(inputs), work / "store"
    command("push", data, store)
    _change(data)
    command("push", data, store)
    return _in_store(store, "gc", store, "--keep", 1)


JOBS = [
    *[index, index_with_keys, dataset, join, export, export_with_sqlite, extract, init_lsp, pack],
    *[commit, commit_overlay, delete, revert, push, pull, gc],
]
