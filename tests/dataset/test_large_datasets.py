"""Datasets beyond the limit on open files, and beyond the first page of an index's directory."""

import functools
import os
import tarfile

import pytest
from reading_support import by_script, run_python

import ultar_dataloader as ultar
from support import REPOSITORY, run_index, write_numbered

# A page lists 240 blocks of 256 rows.
PAGE_ROWS = 61_440
COUNT = 2 * PAGE_ROWS + 300


@pytest.fixture(scope="module")
def long_shard(tmp_path_factory):
    template = tarfile.TarInfo("000000.x")
    template.size = 6
    header = template.tobuf(tarfile.USTAR_FORMAT)
    checksum = int(header[148:154], 8) - sum(b"000000")
    shard = tmp_path_factory.mktemp("long") / "a.tar"
    # tarfile would take ten times as long.
    with open(shard, "wb") as file:
        for number in range(COUNT):
            key = b"%06d" % number
            file.write(key + header[6:148] + b"%06o" % (checksum + sum(key)) + header[154:])
            file.write(key.ljust(512, b"\0"))
        file.write(bytes(1024))
    ultar.index(shard)
    yield shard
    shard.unlink()


def test_rows_on_later_directory_pages_are_found(long_shard, backend):
    dataset = ultar.Dataset(long_shard, io=backend)
    expected = [b"%06d" % number for number in range(COUNT)]
    numbers = [COUNT - 1, 2 * PAGE_ROWS, 2 * PAGE_ROWS - 1, PAGE_ROWS, PAGE_ROWS - 1, 0]
    assert [dataset[n]["x"] for n in numbers] == [expected[n] for n in numbers]
    assert [sample["x"] for sample in dataset] == expected
    assert [sample["x"] for sample in by_script(long_shard, io=backend)] == expected


def test_more_shards_than_open_files_are_indexed_and_read(tmp_path, backend):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        folder, io, script = sys.argv[1:]
        dataset = ultar.Dataset(folder, io=io)
        rows = ultar.DataLoader.from_file(script, {"folder": folder}, io=io)
        print(
            len({dataset[i]["txt"] for i in range(len(dataset))}),
            len({sample["txt"] for sample in dataset[:]}),
            len({sample["txt"] for sample in dataset.stream(shuffle=True)}),
            len({row[".txt"] for row in rows}),
        )
    """
    script = REPOSITORY / "examples" / "lua" / "shuffle.lua"
    folder = write_numbered(tmp_path, [2] * 150)
    assert run_python(code, folder, backend, script) == "300 300 300 300"


def test_a_key_index_is_the_same_on_one_core_and_on_all(long_shard, tmp_path):
    os.link(long_shard, tmp_path / "a.tar")
    write_numbered(tmp_path, [9000], prefix="other/")
    segments = []
    for cores in ({min(os.sched_getaffinity(0))}, os.sched_getaffinity(0)):
        pin = functools.partial(os.sched_setaffinity, 0, cores)
        assert run_index(tmp_path, "--keys", "--force", preexec_fn=pin).returncode == 0
        segments.append([path.read_bytes() for path in tmp_path.glob("ultar.keys.*")])
    assert segments[0] == segments[1]
    dataset = ultar.Dataset(tmp_path)
    keys = [sample["__key__"] for sample in dataset]
    assert len(keys) > 2**17 and [dataset.index_of(key) for key in keys] == list(range(len(keys)))
