"""DALI and wids themselves, on what the export writes for them."""

import tarfile

import pytest
from export_support import (
    END,
    LONG_NAMES,
    ORDINARY,
    export,
    exported,
    files,
    hard_link,
    ultar_samples,
    write_shards,
)

import ultar_dataloader as ultar


def test_dali_reads_the_same_samples_even_where_its_own_reader_would_not(tmp_path):
    dali = pytest.importorskip("nvidia.dali")
    unusual = {
        "apart.tar": files("a.txt", "b.txt", "a.json", "b.json"),
        "joined.tar": files("c.txt") + END + files("d.txt"),
        "links.v2.tar": files("e.txt", "d/._f.txt") + hard_link("f.txt", "e.txt"),
        "repeats.tar": files("g.txt", "g.txt", "caf\udce9.txt"),
    }
    shards = {**ORDINARY, **LONG_NAMES, **unusual}
    export(write_shards(tmp_path, shards), "dali")
    paths = ultar.Dataset(tmp_path).shards
    fields = ["txt", "json", "seg.png"]
    expected = [[found.get(x, b"") for x in fields] for _, found in ultar_samples(tmp_path)]

    pipeline = dali.Pipeline(batch_size=len(expected), num_threads=1, device_id=None)
    with pipeline:
        index_paths = [path.removesuffix(".tar") + ".idx" for path in paths]
        pipeline.set_outputs(
            *dali.fn.readers.webdataset(paths=paths, index_paths=index_paths, ext=fields, name="r")
        )
    outputs = pipeline.run()
    assert pipeline.epoch_size("r") == len(expected)
    assert [[x.at(i).tobytes() for x in outputs] for i in range(len(expected))] == expected


def test_dalis_index_is_that_of_its_own_script(tmp_path):
    wds2idx = pytest.importorskip("wds2idx")
    write_shards(tmp_path, {"a.tar": files("a.txt", "a.seg.png", "d/b.JPG")})
    export(tmp_path, "dali")
    with wds2idx.IndexCreator(tmp_path / "a.tar", tmp_path / "theirs", verbose=False) as creator:
        creator.create_index()
    assert exported(tmp_path)["a.idx"] == exported(tmp_path)["theirs"]


def test_wids_reads_the_same_samples_after_a_move(tmp_path, monkeypatch):
    monkeypatch.setenv("WIDS_CACHE", str(tmp_path / "cache"))
    wids = pytest.importorskip("wids")
    unusual = {
        'é "100%".tar': files("n" * 96 + ".txt", "a b.txt", "d/.txt", format=tarfile.USTAR_FORMAT),
        "rowless.tar": b"",
    }
    export(write_shards(tmp_path / "old", {**ORDINARY, **unusual}), "wids")
    folder = (tmp_path / "old").rename(tmp_path / "new")

    dataset = wids.ShardListDataset(str(folder / "shardindex.json"), transformations=[])
    samples = [
        (sample["__key__"], {k[1:]: v.read() for k, v in sample.items() if k.startswith(".")})
        for sample in map(dataset.__getitem__, range(len(dataset)))
    ]
    assert samples == ultar_samples(folder)
    assert sum(len(dataset.cache.get_shard(x["url"])) for x in dataset.shards) == len(samples)
    dataset.close()
