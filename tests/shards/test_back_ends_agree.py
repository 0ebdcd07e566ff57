"""An index does not depend on how its shard was read."""

import random

import pytest
from handmade import END, index_of, index_one, member, members, put, rows_of

from support import index_reports

DECOY = members("decoy.x decoy.json") * 8


def payloads(kind, generator):
    """Sizes for which the indexer reads ahead, hops, splits the shard, or changes between them."""
    for number in range(150):
        if kind == "large":
            yield generator.randbytes(generator.randrange(40_000, 200_000))
        elif kind == "nested":
            yield DECOY * generator.randrange(4, 12) + END
        elif kind == "aligned decoys":
            # The false chain runs to the payload's very end, and so joins the true one.
            yield DECOY * generator.randrange(4, 12)
        elif kind == "zeros":
            yield bytes(generator.randrange(40_000, 200_000))
        else:
            yield DECOY * 20 if number // 25 % 2 else generator.randbytes(number)


@pytest.fixture(scope="module", params=["large", "nested", "aligned decoys", "zeros", "mixed"])
def reference(request, tmp_path_factory):
    """A shard and its rows."""
    rows = [
        (f"{'long' * 30 * (n % 2)}{n}", {"bin": payload, "json": b'{"n": %d}' % n})
        for n, payload in enumerate(payloads(request.param, random.Random(0)))
    ]
    pieces = [member(f"{key}.{field}", data) for key, row in rows for field, data in row.items()]
    shard = put(tmp_path_factory.mktemp("agree") / "a.tar", *pieces, END)
    yield shard, rows
    shard.unlink()


@pytest.mark.parametrize("rule", [[], ["--meta-rule", ".json:.n"]], ids=["plain", "rule"])
def test_every_queue_depth_writes_the_same_true_index(reference, backend, rule):
    shard, rows = reference
    assert index_one(shard, *rule, "--force", "--io=threads", "--queue-depth=1")["warnings"] == []
    expected = index_of(shard).read_bytes()
    assert rows_of(shard) == rows
    for depth in [1, 2, 7, 64, 512]:
        index_one(shard, *rule, "--force", "--io", backend, "--queue-depth", depth)
        assert index_of(shard).read_bytes() == expected, depth


def test_damage_is_found_at_one_place_whatever_lies_after_it(reference, backend, tmp_path):
    data = bytearray(reference[0].read_bytes())
    offset = data.index(b"76.bin\0")
    data[offset + 100] ^= 1
    shard = put(tmp_path / "a.tar", data)
    for depth in [1, 64]:
        (report,) = index_reports(
            shard, "--salvage", "--force", f"--io={backend}", f"--queue-depth={depth}"
        )
        assert f"at byte {offset}, a header fails its checksum" in report["warnings"][0]
        assert report["rows"] == 76
    shard.unlink()


def test_large_payloads_are_mostly_left_unread(tmp_path, backend):
    payload = random.Random(0).randbytes(2**20)
    shard = put(tmp_path / "a.tar", *(member(f"{n}.mp4", payload) for n in range(32)), END)
    report = index_one(shard, "--io", backend)
    assert report["rows"] == 32
    assert report["bytes_read"] < report["bytes"] / 5
    shard.unlink()
