"""The engine's side of a store: cuts, and rows that are read from packs."""

import random
import tarfile

import pytest
import zstandard

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader._core import PIECE, Shards, chunk_check, cut, place
from ultar_dataloader.shards.shard_set import ShardSet
from ultar_dataloader.views.reader import RowReader
from ultar_dataloader.views.view import View

CHANCE = random.Random(0)
WORDS = [CHANCE.randbytes(4).hex() for _ in range(500)]
PAYLOADS = [
    b"",
    b"1",
    b"a" * 300,
    CHANCE.randbytes(400_000),
    " ".join(CHANCE.choices(WORDS, k=50_000)).encode(),
    CHANCE.randbytes(150_000) + bytes(300_000),
]


@pytest.fixture(params=[1, 2])
def placed(request, tmp_path):
    """The chunks are dealt out to that many packs."""
    shard = write_tar(tmp_path / "a.tar", [(f"{i // 2}.f{i}", x) for i, x in enumerate(PAYLOADS)])
    plain = ultar.Dataset(shard)._view.base
    packs, pieces = [b""] * request.param, []
    with tarfile.open(shard) as tar:
        for info, payload in zip(tar, PAYLOADS, strict=True):
            start = 0
            for end in cut(payload, is_last=True):
                stored = min(payload[start:end], zstandard.compress(payload[start:end]), key=len)
                pack = len(pieces) % len(packs)
                sizes = len(packs[pack]), len(stored), end - start
                pieces.append(
                    PIECE.pack(info.offset_data + start, pack, *sizes, chunk_check(stored))
                )
                packs[pack], start = packs[pack] + stored, end
    for number, content in enumerate(packs):
        (tmp_path / f"{number:016x}.pack").write_bytes(content)
    index = (tmp_path / "a.tar.utix").read_bytes()
    with pytest.raises(ValueError, match="tile"):
        place(index, b"".join(pieces[:-1]))
    index = place(index, b"".join(pieces))
    assert place(index, b"".join(pieces)) == index
    (tmp_path / "placed.utix").write_bytes(index)
    shard.unlink()
    shards = Shards([b"/a.tar"], [bytes(tmp_path / "placed.utix")], plain.shards.facts)
    return ShardSet(shards, fields=None, io="auto", packs=bytes(tmp_path))


def test_cuts_are_pinned():
    assert list(cut(PAYLOADS[3], is_last=True)) == [124267, 175168, 232108, 298416, 400000]


def test_rows_come_from_raw_and_compressed_pieces(placed):
    samples = RowReader([View.of(placed)]).take([2, 0, 1, 2])
    assert [[*x.values()][2:] for x in samples] == [PAYLOADS[2 * i :][:2] for i in (2, 0, 1, 2)]
    assert RowReader([View.of(placed.narrowed(("f5",)))]).take([2])[0]["f5"] == PAYLOADS[5]


def test_a_damaged_or_missing_pack_is_named(placed, tmp_path):
    pack = tmp_path / f"{0:016x}.pack"
    whole = pack.read_bytes()
    for damaged in (whole[:-1], whole[:1000] + b"!" + whole[1001:]):
        pack.write_bytes(damaged)
        with pytest.raises(ultar.DamagedShardError, match=r"0\.pack: the chunk at byte \d+"):
            RowReader([View.of(placed)]).take([0, 1, 2])
    pack.unlink()
    with pytest.raises(ultar.StaleIndexError, match=r"0\.pack: this pack is gone"):
        RowReader([View.of(placed)]).take([0])
