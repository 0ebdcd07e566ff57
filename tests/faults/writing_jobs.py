"""Every command that writes, as a job that can be stopped and run again.

A job's function gets a folder for its input and one that it may change, and sets both up.
"""

import random
from typing import NamedTuple

from fault_support import COMMAND, python

import ultar_dataloader as ultar
from support import BINARY, write_numbered, write_tar


class Job(NamedTuple):
    command: list
    may_vanish: tuple = ()
    """The names of caches, which the job may remove before it writes them anew."""


def shards(folder):
    return write_numbered(folder / "data", [150] * 6)


def index(inputs, work):
    ultar.index(shards(work), meta_rule=".json:.n")
    return Job([BINARY, work / "data"], may_vanish=("ultar.manifest",))


def index_with_keys(inputs, work):
    ultar.index(write_numbered(work / "data", [150] * 2), keys=True)
    return Job([BINARY, "--keys", shards(work)], may_vanish=("ultar.manifest",))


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


JOBS = [index, index_with_keys, dataset, join, export, export_with_sqlite, extract, init_lsp]
