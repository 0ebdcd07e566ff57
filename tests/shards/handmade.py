"""Builds archives block by block, and reads back what was indexed."""

import tarfile

import ultar_dataloader as ultar
from support import index_reports

FORMATS = ["msgpack", "rows", "jsonl"]
END = bytes(1024)


def header(name, size=0, *, format=tarfile.PAX_FORMAT, **attributes):
    info = tarfile.TarInfo(name)
    info.size = size
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info.tobuf(format, "utf-8", "surrogateescape")


def member(name, payload=None, **attributes):
    """A member's blocks. Its payload is its name, unless another is given."""
    if payload is None:
        payload = name.encode("utf-8", "surrogateescape")
    return header(name, len(payload), **attributes) + payload + bytes(-len(payload) % 512)


def members(names):
    """A member for each word. With short names each takes 1,024 bytes."""
    return b"".join(map(member, names.split()))


def link(name, target, **attributes):
    return header(name, type=tarfile.LNKTYPE, linkname=target, **attributes)


def put(path, *pieces):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(pieces))
    return path


def index_of(shard):
    return shard.with_name(shard.name + ".utix")


def index_one(shard, *options, status=0):
    (report,) = index_reports(shard, *options, status=status)
    return report


def refusal(shard, *options):
    """The message with which a shard fails. It must name the shard, and leave no index."""
    report = index_one(shard, *options, status=1)
    assert (report["status"], report["rows"]) == ("failed", 0)
    assert report["error"].startswith(f"{shard}: ")
    assert not list(shard.parent.glob("*.utix*"))
    return report["error"]


def rows_of(paths, **options):
    """Each row as (key, {field: bytes}), from the indexes that are there."""
    samples = list(ultar.Dataset(paths, build_index=False, **options))
    return [
        (sample["__key__"], {k: v for k, v in sample.items() if k not in ("__key__", "__url__")})
        for sample in samples
    ]


def layout_of(shard):
    """Each row as the names of its members, for shards whose payloads are their names."""
    return [b" ".join(fields.values()).decode() for _, fields in rows_of(shard)]


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
