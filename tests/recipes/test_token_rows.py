"""Windows and pieces of token pairs and of lists. Each token is a number that occurs only once."""

import gzip
import json
import pickle

import numpy as np
import pytest

import ultar_dataloader as ultar
from numbered_tokens import numbered_documents, tokens_in, write_pairs
from support import flip_bit_in, write_tar
from ultar_dataloader.cli import main
from ultar_dataloader.recipes import cut


def write_tars(folder, documents, form):
    with ultar.ShardWriter(folder) as writer:
        for n, tokens in enumerate(documents):
            writer.write({"__key__": f"d{n}", "tok": form(tokens), "mask": form(tokens % 2 == 1)})
    return ultar.Dataset(folder)


WRITERS = {
    "pairs": write_pairs,
    "arrays": lambda folder, documents: write_tars(folder, documents, np.asarray),
    "lists": lambda folder, documents: write_tars(folder, documents, np.ndarray.tolist),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("choice", ["all", "split", "shuffled"])
def test_windows_have_all_that_a_model_needs(tmp_path, kind, choice):
    documents = numbered_documents(1000 if kind == "pairs" else 60)
    dataset = WRITERS[kind](tmp_path / "data", documents)
    if choice == "split":
        dataset = dataset.split([9, 1])[0]
    elif choice == "shuffled":
        dataset = dataset.select(np.random.default_rng(0).permutation(len(dataset)))
    keys = list(dataset.metadata("__key__"))
    documents = [documents[int(key[1:])] for key in keys]
    tokens = np.concatenate(documents)
    owners = np.repeat(np.arange(len(keys)), [*map(len, documents)])

    windows = dataset.windows(["tok", "mask"], length=51, stride=50, positions=True, tail="pad")
    samples = list(pickle.loads(pickle.dumps(windows)))
    assert len(samples) == -(-(len(tokens) - 1) // 50)
    for i, sample in enumerate(samples):
        own, count = slice(50 * i, 50 * i + 51), min(51, len(tokens) - 50 * i)
        assert sample["__key__"] == f"{i:012d}"
        assert sample["tok"].tolist() == tokens[own].tolist() + [0] * (51 - count)
        assert (sample["mask"] == sample["tok"] % 2).all()
        assert sample["attention_mask"].tolist() == [True] * count + [False] * (51 - count)
        is_first = np.diff(owners, prepend=-1)[own] != 0
        assert sample["document_starts"][:count].tolist() == is_first.tolist()
        bounds = sorted({0, *np.flatnonzero(is_first).tolist(), count, 51})
        assert sample["cu_seqlens"].tolist() == bounds
        assert sample["position_ids"].tolist() == [x for n in np.diff(bounds) for x in range(n)]
        if i % 7 == 0 or count < 51:
            assert windows.documents(i) == [keys[x] for x in np.unique(owners[own])]

    for i, batch in enumerate(windows.stream(batch_size=4, columns=True)):
        own = samples[4 * i : 4 * i + 4]
        assert batch.keys() == own[0].keys() and batch["__key__"] == [x["__key__"] for x in own]
        for name in ("tok", "mask", "document_starts", "position_ids", "attention_mask"):
            np.testing.assert_array_equal(batch[name], [x[name] for x in own], strict=True)
        lengths = [n for x in own for n in np.diff(x["cu_seqlens"])]
        assert np.diff(batch["cu_seqlens"]).tolist() == lengths


def test_a_window_of_short_documents_is_one_checked_read(tmp_path):
    documents = numbered_documents(600, [3])
    windows = write_pairs(tmp_path, documents).windows("tok", length=300)
    assert windows[2]["tok"].tolist() == list(range(601, 901))
    assert windows.stats()["requests"] == 1 and windows.stats()["bytes_fetched"] == 1200
    flip_bit_in(tmp_path / "00000.bin", documents[400].tobytes())
    with pytest.raises(ultar.DamagedShardError, match=r"00000\.bin.*fail their checksum"):
        windows[4]


def test_a_pair_that_is_written_again_with_its_size_is_noticed(tmp_path):
    write_pairs(tmp_path, numbered_documents(50))
    ultar.index(tmp_path, checksums=False)
    (tmp_path / "00000.bin").write_bytes((tmp_path / "00000.bin").read_bytes()[::-1])
    with pytest.raises(ultar.StaleIndexError, match="starts with other bytes"):
        ultar.Dataset(tmp_path).windows("tok", length=9)[5]


@pytest.mark.parametrize(
    ("suffix", "change", "words"),
    [
        ("bin", lambda x: x[:-5], "not of one pair"),
        ("idx", lambda x: x[:-8], "its header needs"),
        ("idx", lambda x: b"x" + x[1:], "MMIDIDX"),
        ("idx", lambda x: x[:34] + b"\7\7" + x[36:], "checksum that its .keys has"),
        ("keys", lambda x: x[:-4], "fewer keys"),
        ("keys", lambda x: x + b"more\n", "more keys"),
        ("keys", lambda x: x.replace(b"ultar-keys 1", b"ultar-keys 2"), "newer format"),
    ],
)
def test_files_that_are_not_one_pair_are_refused(tmp_path, suffix, change, words):
    write_pairs(tmp_path, numbered_documents(50))
    path = tmp_path / f"00000.{suffix}"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ultar.DamagedShardError, match=words):
        ultar.index(tmp_path, force=True)


def test_no_damage_to_an_idx_gives_other_tokens_than_the_bin_has(tmp_path):
    tokens = np.concatenate(documents := numbered_documents(4, [2, 5]))
    write_pairs(tmp_path, documents)
    (tmp_path / "00000.keys").unlink()
    (tmp_path / "00000.bin").write_bytes(tokens.tobytes())
    content = (tmp_path / "00000.idx").read_bytes()
    for i in range(len(content)):
        for name in ("bin", "idx"):
            own = tokens.tobytes() if name == "bin" else content[:i] + b"\xff" + content[i + 1 :]
            (tmp_path / f"{i:03d}.{name}").write_bytes(own)
    with pytest.warns(ultar.UltarWarning, match=f"shards skipped: {len(content)}"):
        assert (
            len(ultar.Dataset(tmp_path / "*.idx", skip_damaged=True, index_dir=tmp_path / "i")) == 4
        )


def test_a_pair_is_named_by_any_of_its_files_and_decodes_to_arrays(tmp_path):
    documents = numbered_documents(50)
    write_pairs(tmp_path, documents)
    for name in ("00000", "00000.idx", "00000.bin", "0*"):
        assert ultar.Dataset(tmp_path / name).shards == [str(tmp_path / "00000.bin")]
    decoded = list(ultar.Dataset(tmp_path).stream(decode=True))
    assert [x["tok"].tolist() for x in decoded] == [x.tolist() for x in documents]
    assert decoded[0]["mask"].dtype == bool
    with pytest.raises(ultar.DamagedShardError, match="is int32, and not uint16"):
        ultar.Dataset(tmp_path).windows("tok", length=4, dtype="uint16")


@pytest.mark.parametrize(
    ("payloads", "words"),
    [
        ([b"some words, and no tokens."], "has text as its"),
        ([gzip.compress(bytes(20), mtime=0) + b" "], "has an archive as its"),
        ([b"[1, 2]", b"[70000]"], "no list of numbers that fit uint16"),
        ([b"[1, 2]"] * 4 + [b'["a"]'], "no list of numbers"),
        ([bytes(4)] * 4 + [b"[10, 20, 30, 40]"], "a list lies among raw tokens"),
    ],
)
def test_what_only_looks_like_tokens_is_refused(tmp_path, payloads, words):
    shard = write_tar(tmp_path / "a.tar", {f"{i}.tok": x for i, x in enumerate(payloads)})
    for options in ({}, {"batch_size": 2, "columns": True}):
        with pytest.raises(ultar.DamagedShardError, match=words):
            list(ultar.Dataset(shard).windows("tok", dtype="uint16", length=8).stream(**options))


def test_fields_of_unequal_length_and_overlapping_splits_are_refused(tmp_path):
    members = {"0.tok": bytes(8), "0.mask": bytes(4), "1.tok": bytes(8), "1.mask": bytes(3)}
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", members))
    with pytest.raises(ultar.DamagedShardError, match="'1' has another count of items in 'mask'"):
        dataset.windows(["tok", "mask"], dtype={"tok": "u2", "mask": "u1"}, length=2)
    with pytest.raises(ValueError, match="do not tell the type"):
        dataset.windows("tok", length=2)
    with pytest.raises(ValueError, match="split the documents"):
        dataset.windows("tok", dtype="u2", length=4, stride=2).split([1, 1])


def test_a_damaged_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    dataset = WRITERS["arrays"](tmp_path / "data", documents := numbered_documents(60))
    dataset.windows("tok", length=1)
    (kept,) = tmp_path.glob("cache/ultar/windows/*.line")
    kept.write_bytes(kept.read_bytes()[:300] + bytes(64) + kept.read_bytes()[364:])
    assert (tokens_in(dataset.windows("tok", length=1)) == np.concatenate(documents)).all()


def test_a_correction_takes_the_place_of_its_document(tmp_path):
    documents = numbered_documents(700)
    write_pairs(tmp_path / "data", documents)
    documents[300] = np.array([-1, -2], "i4")
    fixes = write_tar(tmp_path / "fix.tar", {"d300.tok": documents[300].tobytes()})
    assert main(["commit", str(tmp_path / "data"), "--overlay", str(fixes)]) == 0
    windows = ultar.Dataset(tmp_path / "data").windows("tok", length=30, tail="pad")
    assert np.trim_zeros(tokens_in(windows)).tolist() == np.concatenate(documents).tolist()


@pytest.mark.parametrize("purge", [None, "one chunk", "many chunks"])
def test_a_takedown_loses_only_the_windows_that_touch_it(tmp_path, monkeypatch, purge):
    if purge == "many chunks":
        monkeypatch.setattr(cut, "_CHUNK_ROWS", 16)
    documents, data = numbered_documents(1000, [2, 9]), tmp_path / "data"
    write_pairs(data, documents)
    assert main(["commit", str(data)]) == 0

    def stream():
        return ultar.Dataset(data).windows("tok", length=20).stream(shuffle=True)

    first = stream()
    for _ in range(100):
        next(first)
    state, due = first.state_dict(), [x["tok"].tolist() for x in first]
    doomed = [5, 6, 20, 200, 300, 700]
    assert main(["delete", str(data), *(f"d{n}" for n in doomed)]) == 0
    assert not purge or main(["purge", str(data)]) == 0
    (second := stream()).load_state_dict(state, allow_changes=True)
    gone = {x for n in doomed for x in documents[n].tolist()}
    assert [x["tok"].tolist() for x in second] == [x for x in due if gone.isdisjoint(x)]


@pytest.mark.parametrize("kind", ["pairs", "lists"])
@pytest.mark.parametrize(("before", "after"), [(8, 32), (30, 7)])
def test_another_length_goes_on_with_the_tokens_not_yet_seen(tmp_path, kind, before, after):
    dataset = WRITERS[kind](tmp_path / "data", documents := numbered_documents(150))

    def resumed(state, length, **options):
        stream = dataset.windows("tok", length=length).stream(shuffle=True, **options)
        stream.load_state_dict(json.loads(json.dumps(state)), allow_changes=True)
        return stream

    first = dataset.windows("tok", length=before).stream(shuffle=True)
    seen = [next(first) for _ in range(10)]
    state, due = first.state_dict(), tokens_in(first)
    second = resumed(state, after)
    new = [next(second) for _ in range(5)]
    state = second.state_dict()
    ranks = [resumed(state, after, rank=r, world_size=2, uneven="keep") for r in range(2)]
    rest = list(second)
    assert tokens_in(new + rest).tolist() == due[: len(due) - len(due) % after].tolist()
    assert tokens_in(ranks[0]).tolist() == tokens_in(rest[::2]).tolist()
    firsts = [x[0] for x in documents if len(x)]
    for sample in rest:
        is_seam = np.diff(sample["tok"], prepend=sample["tok"][0] - 1) != 1
        assert (sample["document_starts"] == is_seam | np.isin(sample["tok"], firsts)).all()
    assert len(list(second)) == len(dataset.windows("tok", length=after))

    again = tokens_in(seen + new + list(resumed(state, 11)))
    assert again.tolist() == np.append(tokens_in(seen), due)[: len(again)].tolist()
    assert len(again) > 10 * before + len(due) - 11


@pytest.mark.parametrize("kind", WRITERS)
def test_bins_split_or_cut_long_documents(tmp_path, kind):
    dataset = WRITERS[kind](tmp_path / "data", documents := numbered_documents(60))
    fields = "tok" if kind == "pairs" else ["tok", "mask"]
    with pytest.raises(ValueError, match='up to 40; give too_long="split"'):
        dataset.stream(plan=ultar.Bins(fields, 16))
    for too_long, stop in (("split", None), ("cut", 1)):
        stream = dataset.stream(shuffle=True, plan=ultar.Bins(fields, 16, too_long=too_long))
        (rows,), groups = stream.rows_at(0), list(pickle.loads(pickle.dumps(stream)))
        assert [f"d{n}" for _, n in rows] == [x["__key__"] for x in groups[0]]
        assert max(len(tokens_in(group)) for group in groups) == 16
        samples = [x for group in groups for x in group]
        assert all(x.keys() == {"__key__", "__url__", "tok", "mask"} for x in samples)
        assert all((x["mask"] == x["tok"] % 2).all() for x in samples)
        assert sorted((x["__key__"], x["tok"].tolist()) for x in samples) == sorted(
            (f"d{n}", x[i : i + 16].tolist())
            for n, x in enumerate(documents)
            for i in range(0, max(1, len(x)), 16)[:stop]
        )


@pytest.mark.parametrize("purges", [False, True])
def test_split_documents_resume_across_a_takedown(tmp_path, purges):
    documents, data = numbered_documents(200, [5, 40]), tmp_path / "data"
    write_pairs(data, documents)
    assert main(["commit", str(data)]) == 0

    def stream():
        return ultar.Dataset(data).stream(
            shuffle=True, plan=ultar.Bins("tok", 16, too_long="split")
        )

    first = stream()
    seen = tokens_in(x for _ in range(30) for x in next(first))
    state = first.state_dict()
    assert main(["delete", str(data), *(f"d{n}" for n in range(10, 20))]) == 0
    assert not purges or main(["purge", str(data)]) == 0
    (second := stream()).load_state_dict(state, allow_changes=True)
    due = np.setdiff1d(np.concatenate(documents[:10] + documents[20:]), seen)
    assert sorted(tokens_in(x for group in second for x in group)) == due.tolist()


def test_a_mix_weighs_by_tokens(tmp_path):
    short = write_pairs(tmp_path / "short", numbered_documents(500, [2, 4]))
    long = write_pairs(tmp_path / "long", numbered_documents(50, [30, 70]))
    plan = ultar.Bins("tok", 64, too_long="split")
    for sources, options in (
        ([short, long], {"plan": plan}),
        ([short.windows("tok", length=4), long.windows("tok", length=40)], {"batch_size": 5}),
    ):
        counts = [0, 0]
        for group in ultar.mix(sources, [1, 3], by="length", limit=3000, **options):
            for sample in group:
                counts[sample["__source__"]] += len(sample["tok"])
        assert counts[1] / counts[0] == pytest.approx(3, rel=0.03)
    with pytest.raises(ValueError, match="needs lengths"):
        ultar.mix([short, long], [1, 1], by="length")


def test_every_block_of_a_long_index_is_found(tmp_path):
    """The first read of an index has a directory of 240 blocks."""
    documents = list(np.arange(250 * 256, dtype="i4")[:, None])
    windows = write_pairs(tmp_path, documents, len(documents)).windows("tok", length=1000)
    assert tokens_in(windows).tolist() == list(range(64_000))
