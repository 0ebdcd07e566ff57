"""Windows over tokens, against one array of them all."""

import io
import pickle
import random

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import write_numbered, write_tar
from ultar_dataloader.cli import main


def write(folder, documents, *, as_arrays=False):
    with ultar.ShardWriter(folder, shard_size=20_000) as writer:
        for number, tokens in enumerate(documents):
            writer.write(
                {
                    "__key__": f"{number:03d}",
                    "a": "",
                    "tok": tokens if as_arrays else tokens.tobytes(),
                }
            )
    return ultar.Dataset(folder)


def documents_for(seed, dtype="uint16"):
    rng = np.random.default_rng(seed)
    return [
        rng.integers(0, 60_000, rng.choice([0, 1, 7, 40, 900])).astype(dtype) for _ in range(40)
    ]


def assert_cut_from(samples, documents, length, stride):
    tokens = np.concatenate(documents)
    marks = np.concatenate([np.arange(len(each)) == 0 for each in documents])
    for sample in samples:
        own = slice(start := int(sample["__key__"]) * stride, start + length)
        np.testing.assert_array_equal(sample["tok"], tokens[own], strict=True)
        np.testing.assert_array_equal(sample["document_starts"], marks[own], strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_windows_are_cut_from_the_documents_end_to_end(tmp_path, seed):
    rng, dtype = random.Random(seed), ["uint16", "int32"][seed % 2]
    documents, (length, stride) = (
        documents_for(seed, dtype),
        rng.choice([(65, 64), (5, 31), (1500, 200)]),
    )
    dataset = write(tmp_path, documents, as_arrays=seed % 4 > 1)
    if seed > 3:
        order = rng.choices(range(40), k=30)
        dataset, documents = dataset.select(order), [documents[i] for i in order]
    windows = pickle.loads(
        pickle.dumps(dataset.windows("tok", dtype=dtype, length=length, stride=stride))
    )
    assert len(windows) == len(range(0, sum(map(len, documents)) - length + 1, stride)) > 0
    samples = list(windows.stream(shuffle=[True, "blocks"][seed % 2]))
    assert sorted(int(sample["__key__"]) for sample in samples) == list(range(len(windows)))
    assert_cut_from([*samples, windows[-1], *windows[:3]], documents, length, stride)


def test_windows_split_mix_and_resume(tmp_path):
    documents = documents_for(0)
    dataset = write(tmp_path / "tokens", documents)
    windows = dataset.windows("tok", dtype="uint16", length=32)
    train, held = windows.split([3, 1])
    keys = [[x["__key__"] for x in part] for part in (train, held, windows)]
    assert sorted(keys[0] + keys[1]) == keys[2] and 2 < len(train) / len(held) < 4.5

    sources = {
        "a": train,
        "plain": ultar.Dataset(write_numbered(tmp_path / "plain", [9])),
        "b": held,
    }
    first, second = (ultar.mix(sources, [2, 1, 1], limit=40, batch_size=8) for _ in range(2))
    samples = next(first)
    second.load_state_dict(first.state_dict())
    samples += [sample for batch in second for sample in batch]
    assert sum("txt" in x and x["__source__"] == "plain" for x in samples) == 10
    assert_cut_from([x for x in samples if x["__source__"] != "plain"], documents, 32, 32)
    assert len({(x["__source__"], x["__key__"]) for x in samples}) == 39
    for other in (train, dataset.windows("tok", dtype="uint16", length=32, stride=31)):
        assert other.identity != windows.identity
    with pytest.raises(TypeError, match="before windows"):
        windows.sizes("tok")


def test_windows_follow_derived_fields_and_deletions(tmp_path):
    documents = documents_for(1)
    write_numbered(tmp_path / "data", [25, 15])
    assert main(["delete", str(tmp_path / "data"), "000004"]) == 0
    derived = ultar.Dataset(tmp_path / "data").derive(
        lambda batch: [{"tok": documents[int(x["__key__"])]} for x in batch], tmp_path / "tok"
    )
    windows = derived.windows("tok", dtype="uint16", length=100)
    kept = documents[:4] + documents[5:]
    assert len(windows) == sum(map(len, kept)) // 100
    assert_cut_from(windows, kept, 100, 100)


def test_a_window_reads_its_own_bytes_and_checks_the_headers(tmp_path):
    shard = write_tar(tmp_path / "a.tar", {"0.tok": bytes(10**6)})
    windows = ultar.Dataset(shard).windows("tok", dtype="uint16", length=1000)
    assert not windows[300]["tok"].any() and windows.stats()["bytes_fetched"] == 2000 + 512
    with shard.open("r+b") as file:
        file.write(b"1")
    with pytest.raises(ultar.StaleIndexError):
        windows[300]


def _npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (b"ab", {"1.txt": b""}, r"'1' has no 'tok'.*having"),
        (b"ab", {"1.tok": b"abc"}, "'1' has 3 bytes"),
        (
            _npy(np.ones(3, "u2")),
            {"1.tok": _npy(np.ones(3, "i4"))},
            "'1' has no whole array of uint16",
        ),
        (_npy(np.ones(3, "u2")), {"1.tok": _npy(np.ones(3, "u2"))[:-2]}, "'1' has no whole array"),
        (
            b"\0\0",
            {f"{i}.tok": bytes(2) for i in (1, 2, 3)} | {"4.tok": _npy(np.ones(3, "u2"))},
            "an array lies among raw tokens",
        ),
    ],
)
def test_what_is_not_such_tokens_is_refused(tmp_path, first, second, words):
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", {"0.tok": first, **second}))
    with pytest.raises(ultar.DamagedShardError, match=words):
        list(dataset.windows("tok", dtype="uint16", length=8))


def test_without_tokens_there_are_no_windows(tmp_path):
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", {"0.tok": b""}))
    for each in (dataset, dataset.select([])):
        assert list(each.windows("tok", dtype="uint8", length=1)) == []


def test_windows_come_from_a_store_and_in_columns(tmp_path):
    documents, data, store = documents_for(2), str(tmp_path / "data"), str(tmp_path / "store")
    write(tmp_path / "data", documents)
    assert main(["commit", data]) == main(["push", data, store]) == 0
    windows = ultar.Dataset(store).windows("tok", dtype="uint16", length=100)
    assert_cut_from(windows, documents, 100, 100)
    batch = next(windows.stream(batch_size=3, columns=True))
    np.testing.assert_array_equal(batch["tok"], np.concatenate(documents)[:300].reshape(3, 100))


@pytest.mark.parametrize("fault", ["unwritable", "cut short"])
def test_windows_do_not_depend_on_the_users_cache(tmp_path, monkeypatch, fault):
    documents, cache = documents_for(0), tmp_path / "cache"
    dataset = write(tmp_path / "data", documents)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    if fault == "unwritable":
        cache.touch()
    else:
        dataset.windows("tok", dtype="uint16", length=9)
        (kept,) = cache.glob("ultar/windows/*.line")
        kept.write_bytes(kept.read_bytes()[:200])
    windows = dataset.windows("tok", dtype="uint16", length=9)
    assert len(windows) == sum(map(len, documents)) // 9
    assert_cut_from(windows, documents, 9, 9)
