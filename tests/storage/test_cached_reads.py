"""The engine reads cached members by itself, and leaves anything doubtful to Python."""

import random

import pytest
from remote_support import is_payload

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.storage.remote.objects import Objects

# Around every edge of the checksum's stripes, and beyond a region of the cache's table.
PAYLOADS = [random.Random(n).randbytes(n) for n in [*range(200), 16_384, 100_001]]


@pytest.fixture
def opened(http, tmp_path):
    """Opens a dataset whose members are all in the cache."""
    members = [(f"{n:04d}.bin", payload) for n, payload in enumerate(PAYLOADS)]
    write_tar(http.folder / "0.tar", members)
    ultar.index(http.folder)

    def dataset():
        return ultar.Dataset(http.url, cache_dir=tmp_path / "cache", cache_size="8MB")

    assert payloads_of(dataset()) == PAYLOADS
    http.proxy.log.clear()
    return dataset


def payloads_of(samples):
    return [sample["bin"] for sample in samples]


def test_hits_pass_through_no_python(opened, monkeypatch):
    dataset = opened()
    monkeypatch.setattr(Objects, "read", lambda *_: pytest.fail("a hit was left to Python"))
    assert payloads_of(dataset) == PAYLOADS
    assert [dataset[n]["bin"] for n in range(len(PAYLOADS))] == PAYLOADS
    assert dataset.stats()["cache_hits"] >= len(PAYLOADS)


@pytest.mark.parametrize("fills_shuffled", [False, True])
def test_members_are_whole_whatever_lies_beside_them_in_the_cache(http, tmp_path, fills_shuffled):
    draw = random.Random(0)
    sizes = [0, 1, 700, 5000, 20_000, 90_000]
    rows = [{x: draw.randbytes(draw.choice(sizes)) for x in "abc"} for _ in range(300)]
    members = [(f"{n:04d}.{x}", data) for n, row in enumerate(rows) for x, data in row.items()]
    write_tar(http.folder / "0.tar", members)
    ultar.index(http.folder)
    dataset = ultar.Dataset(http.url, cache_dir=tmp_path / "cache", cache_size="64MB")
    assert len(list(dataset.stream(shuffle=fills_shuffled, budget_bytes=500_000))) == 300
    http.proxy.log.clear()

    def check(shuffle):
        given = list(dataset.stream(shuffle=shuffle, seed=1, epochs=3))
        assert len(given) == 900
        assert all(rows[int(x["__key__"])].items() <= x.items() for x in given)

    check(shuffle=False)
    check(shuffle=True)
    assert not any(map(is_payload, http.proxy.log))
    # Hits and misses now take turns, while the engine reads into the samples' own bytes.
    for path in sorted(tmp_path.glob("cache/*/*.pack"))[::7]:
        path.unlink()
    check(shuffle=True)
    assert any(map(is_payload, http.proxy.log))


def test_misses_are_fetched_by_the_engine_and_then_kept(http, tmp_path, monkeypatch):
    write_tar(http.folder / "0.tar", [(f"{n:04d}.bin", x) for n, x in enumerate(PAYLOADS)])
    ultar.index(http.folder)
    dataset = ultar.Dataset(http.url, cache_dir=tmp_path / "cache")
    monkeypatch.setattr(Objects, "read", lambda *_: pytest.fail("a miss was left to Python"))
    rows = range(0, len(PAYLOADS), 3)
    assert [dataset[n]["bin"] for n in rows] == PAYLOADS[::3]
    assert dataset.stats()["requests"] == len(rows)
    assert dataset.stats()["bytes_fetched"] >= sum(map(len, PAYLOADS[::3]))
    http.proxy.log.clear()
    assert [dataset[n]["bin"] for n in rows] == PAYLOADS[::3]
    assert not http.proxy.log


def flip_a_payload(path):
    content = bytearray(path.read_bytes())
    if (at := content.find(PAYLOADS[-1])) >= 0:
        content[at + 50_000] ^= 1
        path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[:-1000])


def scramble_all_but_the_opening(path):
    content = path.read_bytes()
    path.write_bytes(content[:12] + random.Random(0).randbytes(len(content) - 12))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.pack", flip_a_payload),
        ("*.pack", cut),
        ("*.pack", lambda path: path.unlink()),
        ("index", scramble_all_but_the_opening),
        ("index", lambda path: path.write_bytes(path.read_bytes()[:100])),
        ("index", lambda path: path.unlink()),
    ],
)
def test_what_is_damaged_under_a_reader_is_fetched_again(opened, http, tmp_path, pattern, damage):
    dataset = opened()
    assert dataset[-1]["bin"] == PAYLOADS[-1]
    for path in tmp_path.glob(f"cache/*/{pattern}"):
        damage(path)
    assert payloads_of(dataset) == PAYLOADS
    assert any(map(is_payload, http.proxy.log))


def test_streams_close_while_the_cache_is_being_read(opened):
    dataset = opened()
    for seed in range(100):
        with dataset.stream(shuffle=True, seed=seed, epochs=50, budget_bytes=200_000) as stream:
            sample = next(stream)
        assert sample["bin"] == PAYLOADS[int(sample["__key__"])]
