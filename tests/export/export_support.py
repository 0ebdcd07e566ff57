"""Runs the export, and builds the shards that its tests share."""

import contextlib
import io
import tarfile
from types import SimpleNamespace

import ultar_dataloader as ultar
from ultar_dataloader.cli import main

END = bytes(1024)
GNU = tarfile.GNU_FORMAT


def entry(name, payload=b"", *, format=tarfile.PAX_FORMAT, **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(payload)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info.tobuf(format, "utf-8", "surrogateescape") + payload + bytes(-len(payload) % 512)


def files(*names, **attributes):
    """A file for each name, which is also its payload."""
    return b"".join(entry(x, x.encode("utf-8", "surrogateescape"), **attributes) for x in names)


def folder_entry(name):
    return entry(name, type=tarfile.DIRTYPE)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def write_shards(folder, shards):
    """Write each shard from its entries, with an end marker, and return the folder."""
    for name, entries in shards.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(entries + END)
    return folder


def export(data, tool, *options, status=0):
    """Run the command, check its exit status, and return what it printed."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        found = main(["export", str(data), "--to", tool, *map(str, options)])
    assert found == status, err.getvalue()
    out.seek(0)
    return SimpleNamespace(out=out.read(), err=err.getvalue())


def exported(folder):
    """Everything under the folder but shards and Ultar's own files, with each file's bytes."""
    own = (".tar", ".utix", "ultar.manifest", ".ultar.lock")
    paths = [path for path in folder.rglob("*") if not path.name.endswith(own)]
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in paths}


def refusal(folder, tool, *options):
    """The message of an export that fails, and so must change nothing."""
    before = exported(folder)
    message = export(folder, tool, *options, status=1).err
    assert exported(folder) == before
    return message


def without_extras(sample):
    """A sample as its key and its fields."""
    return sample["__key__"], {k: v for k, v in sample.items() if not k.startswith("__")}


def ultar_samples(data):
    return [without_extras(sample) for sample in ultar.Dataset(data)]


ORDINARY = {
    "gnu.tar": files("g.txt", "g.json", "gé.txt", format=GNU) + entry("g0.txt", format=GNU),
    "pax.tar": files("p.txt", "p.json", "q.txt", mtime=0.5),
    "sub/deep/folders.tar": folder_entry("./")
    + files("./a.txt")
    + folder_entry("./v1.0")
    + files("./a.json", "./v1.0/a.txt", "./v1.0/a.seg.png")
    + folder_entry("./last"),
    "sub/skipped.tar": files("README", "s.txt")
    + entry("s.lnk", type=tarfile.SYMTYPE, linkname="s.txt")
    + files("NOTES", "s.json", "t.txt", "LICENSE"),
}
"""Shards that every tool can read."""

LONG_NAMES = {
    "long-gnu.tar": files("g" * 150 + ".txt", "g" * 150 + ".json", "h" * 700 + ".txt", format=GNU),
    "long-pax.tar": files("p" * 150 + ".txt", "p" * 150 + ".json", "日本語.txt"),
    "long-ustar.tar": files("u" * 90 + "/" + "v" * 90 + ".txt", format=tarfile.USTAR_FORMAT),
}
