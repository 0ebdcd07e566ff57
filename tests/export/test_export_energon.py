"""Megatron-Energon itself, on what `export --to energon` writes."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from export_support import (
    LONG_NAMES,
    ORDINARY,
    entry,
    export,
    exported,
    files,
    ultar_samples,
    without_extras,
    write_shards,
)

from support import numbers_of, write_numbered, write_tar

energon = pytest.importorskip("megatron.energon")
torch = pytest.importorskip("torch")

from megatron.energon.cache.file_store import WebdatasetFileStore  # noqa: E402
from megatron.energon.epathlib import EPath  # noqa: E402
from megatron.energon.flavors import BaseWebdatasetFactory  # noqa: E402

SHARDS = {
    **ORDINARY,
    **LONG_NAMES,
    "global.tar": tarfile.TarInfo.create_pax_global_header({"comment": "first"})
    + files("x.txt")
    + tarfile.TarInfo.create_pax_global_header({"comment": "second"})
    + files("x.json", mtime=0.5)
    + entry("é", type=tarfile.DIRTYPE)
    + files("é/y.txt"),
    "harmless.tar": files("._m.txt", "m.txt", "./._m.json", "m.json", "__meta__/n.txt", ".hidden"),
    "odd.tar": files("it's; DROP TABLE samples --.t'\"xt", "007.txt", "line\nbreak.txt", "d/.txt"),
}
pytestmark = pytest.mark.filterwarnings("ignore:.pin_memory. argument")
WORKER = energon.WorkerConfig(rank=0, world_size=1, num_workers=0)


@energon.stateless
def cook(sample):
    return energon.TextSample(**energon.basic_sample_keys(sample), text=dict(sample))


@energon.stateless
def cook_with_label(sample, labels):
    label = labels.get(sample["__key__"] + ".cls", sample)
    return energon.TextSample(**energon.basic_sample_keys(sample), text={**sample, "cls": label})


class Encoder(energon.TaskEncoder):
    decoder = None

    def __init__(self, cook):
        self.cookers = [energon.Cooker(cook)]
        super().__init__()


def read(path, part="train", cook=cook):
    dataset = energon.get_val_dataset(
        path, split_part=part, worker_config=WORKER, batch_size=None, task_encoder=Encoder(cook)
    )
    return [sample.text for sample in energon.get_loader(dataset)]


def prepare(folder, names, ratios=(("train", 1),)):
    BaseWebdatasetFactory.prepare_dataset(
        folder, names, split_parts_ratio=ratios, shuffle_seed=None, workers=1
    )


def tables(folder):
    with closing(sqlite3.connect(folder / ".nv-meta/index.sqlite")) as database:
        return [
            database.execute(query).fetchall()
            for table in ("samples", "sample_parts")
            for query in (f"SELECT * FROM {table}", f"PRAGMA table_info({table})")
        ]


def indexes(folder):
    with closing(sqlite3.connect(folder / ".nv-meta/index.sqlite")) as database:
        query = """
            SELECT iif(i."unique", 'unique', i.name), c.seqno, c.name
            FROM sqlite_master t, pragma_index_list(t.name) i, pragma_index_info(i.name) c
        """
        return set(database.execute(query))


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    folder = write_shards(tmp_path_factory.mktemp("varied") / "a b", SHARDS)
    export(folder, "energon", "--sqlite")
    return folder


def test_the_files_are_those_of_energons_own_prepare(varied, tmp_path):
    prepare(write_shards(tmp_path, SHARDS), sorted(SHARDS))
    ours, theirs = exported(varied), exported(tmp_path)
    for name in SHARDS:
        assert ours[f"{name}.idx"] == theirs[f"{name}.idx"], name
    counts = [json.loads(x[".nv-meta/.info.json"])["shard_counts"] for x in (ours, theirs)]
    assert list(counts[0].items()) == list(counts[1].items())
    assert tables(varied) == tables(tmp_path)
    assert indexes(varied) == indexes(tmp_path)


def test_a_shard_that_is_listed_in_chunks_gives_the_same_files(tmp_path, monkeypatch):
    monkeypatch.setattr("ultar_dataloader._core.lister._CHUNK_ROWS", 300)
    ours, theirs = (write_numbered(tmp_path / name, [700]) for name in ("ours", "theirs"))
    export(ours, "energon", "--sqlite")
    prepare(theirs, ["0000.tar"])
    assert exported(ours)["0000.tar.idx"] == exported(theirs)["0000.tar.idx"]
    assert tables(ours) == tables(theirs)


def test_it_reads_the_same_samples(varied):
    assert list(map(without_extras, read(varied))) == ultar_samples(varied)


def test_keys_may_repeat_or_not_be_utf8_without_sqlite(tmp_path):
    write_shards(tmp_path, dict.fromkeys(["0.tar", "1.tar"], files("a.txt", "caf\udce9.txt")))
    export(tmp_path, "energon")
    assert list(map(without_extras, read(tmp_path))) == ultar_samples(tmp_path)


def test_names_of_shards_stay_text(tmp_path):
    names = ["{1..2}.tar", "a: b #c.tar", "\"q'\\.tar", "- [x],&y.tar", "é😀\x85\n.tar", "1e3.tar"]
    write_shards(tmp_path, {name: files(f"{i}.txt") for i, name in enumerate(names)})
    export(tmp_path, "energon")
    assert list(map(without_extras, read(tmp_path))) == ultar_samples(tmp_path)
    assert export(tmp_path, "energon").err == ""


def test_it_finds_each_part_of_a_split(tmp_path):
    export(write_numbered(tmp_path, [2] * 10), "energon", "--split", "8,1,1")
    parts = [numbers_of(read(tmp_path, part)) for part in ("train", "val", "test")]
    assert parts == [list(range(16)), [16, 17], [18, 19]]


def test_it_trains_and_resumes_from_a_saved_state(tmp_path):
    export(write_numbered(tmp_path, [7, 12, 5]), "energon")

    def loader():
        dataset = energon.get_train_dataset(
            tmp_path,
            worker_config=WORKER,
            batch_size=None,
            shuffle_buffer_size=5,
            max_samples_per_sequence=3,
            task_encoder=Encoder(cook),
        )
        return energon.get_savable_loader(dataset)

    def take(samples, count):
        return numbers_of(next(samples).text for _ in range(count))

    first = loader()
    samples = iter(first)
    seen = take(samples, 10)
    torch.save(first.save_state_rank(), tmp_path / "state.pt")
    rest = take(samples, 60)
    assert set(seen + rest) == set(range(24))

    second = loader()
    second.restore_state_rank(torch.load(tmp_path / "state.pt", weights_only=False))
    assert take(iter(second), 60) == rest


def test_it_finds_members_by_key(varied):
    store = WebdatasetFileStore(EPath(varied))
    for key, fields in ultar_samples(varied):
        assert {field: store[f"{key}.{field}"][0] for field in fields} == fields
    with pytest.raises(KeyError):
        store["absent.txt"]
    store.close()


def test_it_uses_an_export_as_auxiliary_data(tmp_path):
    export(write_numbered(tmp_path / "texts", [3, 3]), "energon")
    write_tar(tmp_path / "labels/0.tar", [(f"{n:06d}.cls", b"%d" % -n) for n in range(9, -1, -1)])
    export(tmp_path / "labels", "energon", "--sqlite")
    (tmp_path / "both.yaml").write_text(
        "__module__: megatron.energon\n__class__: MetadatasetV2\n"
        "splits: {train: {path: texts, aux: {labels: labels}}}\n"
    )
    samples = read(tmp_path / "both.yaml", cook=cook_with_label)
    assert numbers_of(samples) == [-int(sample["cls"]) for sample in samples] == list(range(6))


def test_it_mounts_an_export(tmp_path):
    from megatron.energon.tools.mount import EnergonFS

    unmount = shutil.which("fusermount3") or shutil.which("fusermount")
    if not (EnergonFS and unmount and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        pytest.skip("FUSE is not available")
    data, mount = write_numbered(tmp_path / "data", [2, 3]), tmp_path / "mount"
    export(data, "energon", "--sqlite")
    command = [Path(sys.executable).with_name("energon"), "mount", data, mount]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **output) as server:
        try:
            while server.poll() is None and not os.path.ismount(mount):
                time.sleep(0.05)
            if server.returncode is not None:
                said = server.stdout.read()
                # Energon says this once it has read the database, before it asks the kernel.
                assert "Mount is ready" in said, said
                pytest.skip(f"FUSE cannot mount here: {said}")
            served = {path.name: path.read_bytes() for path in mount.iterdir()}
        finally:
            subprocess.run([unmount, "-uz", mount], capture_output=True)
            server.kill()
    assert served == {
        f"{key}.{field}": payload
        for key, fields in ultar_samples(data)
        for field, payload in fields.items()
    }


def test_an_export_follows_energons_prepare_and_the_other_way_round(tmp_path):
    names = [f"{n:04d}.tar" for n in range(12)]
    prepare(write_numbered(tmp_path, [1] * 12), names, [("train", 3), ("val", 1)])
    split = (tmp_path / ".nv-meta/split.yaml").read_text()
    assert "{" in split
    write_shards(tmp_path, {"new.tar": entry("new.txt")})

    refusal = export(tmp_path, "energon", status=1).err
    assert "leaves out 1 of the 13 shards, such as 'new.tar'" in refusal
    (tmp_path / ".nv-meta/split.yaml").write_text(
        split.replace("exclude: []", "exclude: [new.tar]")
    )
    export(tmp_path, "energon")
    assert ".nv-meta/index.sqlite" not in exported(tmp_path)
    assert numbers_of(read(tmp_path, "val")) == [9, 10, 11]

    export(tmp_path, "energon", "--sqlite")
    prepare(tmp_path, [*names, "new.tar"])
    assert "removed" in export(tmp_path, "energon").err
