"""However it is read, each sample is byte for byte what the webdataset package reads."""

import os
import random
import shutil
import subprocess
import tarfile

import pytest
import webdataset
from reading_support import FORMATS, WAYS, by_script
from webdataset.tariterators import group_by_keys, tar_file_expander

import ultar_dataloader as ultar
from support import write_tar

KEYS = ["a", "b c", "dir.v1/sub/d", "naïve/日本語", "p" * 90 + "/" + "q" * 80]
LONG_KEYS = ["l" * 200, "/".join(["deep" * 20] * 6)]
UNDECODABLE_KEYS = ["caf\udce9", "\udcff" * 120]
FIELDS = ["JPG", "cls", "seg.png"]
SIZES = [0, 1, 511, 512, 513, 9000, 70_000, 1024]


def members_of(keys):
    generator = random.Random(0)
    names = [f"{key}.{field}" for key in keys for field in FIELDS]
    return [(name, generator.randbytes(SIZES[i % len(SIZES)])) for i, name in enumerate(names)]


def write_with_tar_writer(path, keys):
    payloads = dict(members_of(keys))
    with webdataset.TarWriter(str(path), encoder=False) as writer:
        for key in keys:
            writer.write({"__key__": key} | {x: payloads[f"{key}.{x}"] for x in FIELDS})


def gnu_tar_writer(format):
    def write(path, keys):
        tree = path.parent / "tree"
        for name, payload in [*members_of(keys), ("README", b"no field")]:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(payload)
        command = ["tar", "--sort=name", f"--format={format}", "-C", tree, "-cf", path, "."]
        subprocess.run(command, check=True)

    return write


def tarfile_writer(format):
    return lambda path, keys: write_tar(path, members_of(keys), format=format)


WRITERS = {
    "TarWriter": write_with_tar_writer,
    "tar-gnu": gnu_tar_writer("gnu"),
    "tar-posix": gnu_tar_writer("posix"),
    "tarfile-gnu": tarfile_writer(tarfile.GNU_FORMAT),
    "tarfile-pax": tarfile_writer(tarfile.PAX_FORMAT),
}

CORPUS_SHARDS = [
    "clip-retrieval/image1.tar",
    "clip-retrieval/image3.tar",
    "nemo-curator/00000.tar",
    "webdataset/compressed.tar",
    "webdataset/mpdata.tar",
]


def assert_parity(shard, *, fmt, io):
    with open(shard, "rb") as stream:
        expected = list(group_by_keys(tar_file_expander([{"url": str(shard), "stream": stream}])))
    assert expected
    payloads = [{k: v for k, v in x.items() if not k.startswith("__")} for x in expected]
    ultar.index(shard, fmt=fmt, io=io)
    for way in WAYS:
        assert list(way(shard, io=io)) == (payloads if way is by_script else expected), way


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("name", CORPUS_SHARDS)
def test_real_shards_read_as_in_webdataset(corpus, tmp_path, name, fmt, backend):
    # The index goes beside the link, so that the corpus stays as it is.
    os.symlink(corpus / name, tmp_path / "a.tar")
    assert_parity(tmp_path / "a.tar", fmt=fmt, io=backend)


@pytest.mark.filterwarnings("ignore:.*README:ultar_dataloader.UltarWarning")
@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("keys", [KEYS, LONG_KEYS, UNDECODABLE_KEYS], ids=["usual", "long", "raw"])
@pytest.mark.parametrize("writer", WRITERS)
def test_written_shards_read_as_in_webdataset(tmp_path, writer, keys, fmt, backend):
    if writer.startswith("tar-") and not shutil.which("tar"):
        pytest.skip("GNU tar is not on PATH")
    WRITERS[writer](tmp_path / "a.tar", keys)
    assert_parity(tmp_path / "a.tar", fmt=fmt, io=backend)


@pytest.mark.parametrize("fmt", FORMATS)
def test_ustar_prefixes_read_as_in_webdataset(tmp_path, fmt, backend):
    shard = write_tar(tmp_path / "a.tar", members_of(KEYS), format=tarfile.USTAR_FORMAT)
    assert_parity(shard, fmt=fmt, io=backend)


def test_members_larger_than_a_read_arrive_whole(tmp_path, backend):
    generator = random.Random(0)
    members = [(f"{i}.bin", generator.randbytes(size)) for i, size in enumerate([3, 3 << 20, 5])]
    assert_parity(write_tar(tmp_path / "a.tar", members), fmt="msgpack", io=backend)
