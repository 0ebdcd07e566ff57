"""`join`, with shards and with tables."""

import os
import pickle
import random
import time

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import ultar_dataloader as ultar
from support import numbered_members, numbers_of, write_numbered, write_tar
from ultar_dataloader.recipes import join
from ultar_dataloader.recipes.matching import by_key
from ultar_dataloader.util import cache as caching

LABELLED = random.Random(0).sample(range(0, 700, 2), 350)
"""Even numbers in no order, of which 50 have no row in `media`."""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ultar"


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    return ultar.Dataset(write_numbered(tmp_path_factory.mktemp("media"), [290, 310]))


def write_labels(path, numbers, field="cls"):
    return write_tar(path, [(f"{n:06d}.{field}", b"%d" % (n % 7)) for n in numbers])


def write_csv(path, numbers):
    path.write_text("key,cls\n" + "".join(f"{n:06d},{n % 7}\n" for n in numbers))
    return path


def table_of(numbers):
    return pyarrow.table({"Key": [f"{n:06d}" for n in numbers], "cls": [n % 7 for n in numbers]})


@pytest.fixture(params=["dataset", "shards", "csv", "parquet files", "arrow"])
def labels(request, tmp_path):
    if request.param in ("dataset", "shards"):
        write_labels(tmp_path / "labels/0.tar", LABELLED[:100])
        folder = write_labels(tmp_path / "labels/1.tar", LABELLED[100:]).parent
        return ultar.Dataset(folder) if request.param == "dataset" else folder
    if request.param == "parquet files":
        for i in range(2):
            pyarrow.parquet.write_table(table_of(LABELLED[i::2]), tmp_path / f"{i}.parquet")
        return tmp_path / "{0..1}.parquet"
    if request.param == "csv":
        return write_csv(tmp_path / "labels.csv", LABELLED)
    return table_of(LABELLED)


def labels_of(samples):
    samples = list(samples)
    return [(n, x.get("cls")) for n, x in zip(numbers_of(samples), samples, strict=True)]


def wanted(numbers):
    return [(n, None if n % 2 else b"%d" % (n % 7)) for n in numbers]


def test_an_inner_join_keeps_the_rows_with_a_partner(media, labels):
    joined = media.join(labels)
    assert labels_of(joined) == labels_of(joined[:]) == wanted(range(0, 600, 2))
    assert joined[150] == media[300] | {"cls": b"6"}
    assert joined.unmatched == {"left": 300, "right": 50}


def test_a_left_join_keeps_all_rows(media, labels):
    joined = media.join(labels, "left")
    assert labels_of(joined) == wanted(range(600))
    assert joined.unmatched == {"left": 300, "right": 50}


@pytest.mark.filterwarnings("ignore:.*read amplification")
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_join_shuffles_and_resumes_on_other_ranks(media, labels, shuffle, backend):
    joined = ultar.Dataset(media.shards, io=backend).join(labels, "left")
    order = numbers_of(joined.stream(shuffle=shuffle))
    assert sorted(order) == list(range(600)) != order
    stream = joined.stream(shuffle=shuffle, budget_bytes=2**22)
    assert labels_of(next(stream) for _ in range(100)) == wanted(order[:100])
    resumed = pickle.loads(pickle.dumps(joined)).stream(shuffle=shuffle, rank=1, world_size=2)
    resumed.load_state_dict(stream.state_dict())
    assert labels_of(resumed) == wanted(order[101::2])


def test_a_join_gives_columns_and_mixes(media, labels):
    joined = media.join(labels, "left")
    batch = next(joined.stream(batch_size=4, columns=True))
    assert list(batch["cls"]) == [label for _, label in wanted(range(4))]
    mixed = list(ultar.mix({"plain": media, "joined": joined, "few": media.select([9])}, limit=900))
    for name in ("plain", "joined"):
        pairs = labels_of(x for x in mixed if x["__source__"] == name)
        assert pairs == [(n, x if name == "joined" else None) for n, x in wanted(dict(pairs))]


def test_joins_nest_and_find_keys(tmp_path):
    ultar.index(write_numbered(tmp_path / "media", [9]), keys=True)
    captions = ultar.Dataset(write_labels(tmp_path / "captions.tar", [8, 2, 3, 4], "cap"))
    extras = captions.join(write_csv(tmp_path / "labels.csv", [4, 8]), "left").select([3, 1, 1, 0])
    joined = ultar.Dataset(tmp_path / "media", fields="txt").join(extras, "left")
    assert [sorted(x)[2:-1] for x in joined.take([2, 3, 4])] == [["cap"], [], ["cap", "cls"]]
    assert joined.select([8, 4]).get("000004")["cls"] == b"4"


def test_metadata_comes_from_either_side(media, tmp_path):
    write_tar(tmp_path / "a.tar", [(f"{n:06d}.meta", b'{"score": %d}' % n) for n in (2, 0)])
    ultar.index(tmp_path / "a.tar", meta_rule=".meta:.score")
    scores = media.select(range(3)).join(tmp_path / "a.tar", "left").metadata(".score")
    np.testing.assert_equal(scores, [0, np.nan, 2])


def test_a_clash_is_an_error_until_a_side_is_preferred(media, tmp_path):
    fixes = write_tar(tmp_path / "fixes.tar", [("000001.TXT", b"mended"), ("000001.cls", b"1")])
    with pytest.raises(ultar.FieldClashError, match=r"both have 'txt'.*prefer="):
        media.join(fixes)
    assert media.join(fixes, prefer="left")[0] == media[1] | {"cls": b"1"}
    assert media.join(fixes, fields="cls")[0] == media[1] | {"cls": b"1"}
    mended = media[1] | {"cls": b"1", "txt": b"mended"}
    assert media.join(fixes, "left", prefer="right")[:2] == [media[0], mended]
    assert ultar.Dataset(media.shards, fields="json").join(fixes)[0] == mended


def test_a_repeated_key_is_an_error_only_if_it_has_a_partner(media, tmp_path):
    assert len(media.join(write_csv(tmp_path / "a.csv", [1, 999, 999]))) == 1
    with pytest.raises(ultar.AmbiguousKeyError, match=r"2 rows have the key '000005'.*b\.csv"):
        media.join(write_csv(tmp_path / "b.csv", [5, 1, 5]))
    again = write_tar(tmp_path / "again.tar", numbered_members([1]))
    with pytest.raises(ultar.AmbiguousKeyError, match=r"'000001'.*0000\.tar.*again\.tar"):
        ultar.Dataset([*media.shards, again]).join(tmp_path / "a.csv")
    assert numbers_of(media.select([1, 2, 1]).join(tmp_path / "a.csv")) == [1, 1]


def test_keys_stay_text_and_no_match_at_all_is_refused(media, tmp_path):
    (tmp_path / "a.csv").write_text("id,cls\n7,1\n")
    with pytest.raises(ultar.TableError, match=r"a\.csv.*'7' does not match '000007'"):
        media.join(tmp_path / "a.csv", on="id")
    assert numbers_of(media.join(tmp_path / "a.csv", on="id", key=lambda x: x.zfill(6))) == [7]
    for how in ("inner", "left"):
        with pytest.raises(ValueError, match=r"matches no row.*'000000'.*b\.csv.*'009999'"):
            media.join(write_csv(tmp_path / "b.csv", [9999]), how)
        with pytest.raises(ValueError, match=r"matches no row.*has no rows"):
            media.join(write_csv(tmp_path / "c.csv", []), how)
    with pytest.raises(ValueError, match="matches no row"):
        media.select([3]).join(write_labels(tmp_path / "a.tar", [9999]))


@pytest.mark.parametrize("spoilt", ["99", " 099", "099 "])
def test_a_table_with_only_some_spoilt_keys_is_refused(tmp_path, spoilt):
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", {"099.x": b"", "100.x": b""}))
    (table := tmp_path / "a.csv").write_text(f"key,cls\n{spoilt},1\n100,2\n")
    with pytest.raises(ultar.TableError, match="does not match '099'"):
        dataset.join(table)
    assert len(dataset.join(table, key=lambda key: key.strip().zfill(3))) == 2
    assert len(dataset.join(table, key=str)) == 1


def test_a_part_may_have_no_partner_if_the_whole_has(media, tmp_path):
    table, labels = write_csv(tmp_path / "a.csv", [5]), write_labels(tmp_path / "a.tar", [5, 6])
    assert len(media.select([]).join(table)) == len(media.select([1]).join(table)) == 0
    alone = media.select([1]).join(table, "left")
    assert list(alone) == [media[1]] and alone.metadata("cls").tolist() == [None]
    assert len(media.join(ultar.Dataset(labels).select([]), "left")) == len(media)
    assert len(media.select([5]).join(ultar.Dataset(labels).select([1]))) == 0


def test_a_column_need_not_be_in_every_table(media, tmp_path):
    (tmp_path / "0.jsonl").write_text('{"key": "000001", "cls": 1}')
    (tmp_path / "1.jsonl").write_text('{"key": "000002", "note": "x", "none": null}')
    joined = media.join(tmp_path / "*.jsonl", fields=["Key", "cls", "note", "none"])
    assert [list(x)[4:] for x in joined] == [["cls"], ["note"]]


def test_the_tables_beside_img2datasets_shards_are_found_by_their_folder(tmp_path):
    write_numbered(tmp_path, [2, 2])
    for i, numbers in enumerate([[0, 1, 99], [2, 3]]):
        pyarrow.parquet.write_table(table_of(numbers), tmp_path / f"{i:04d}.parquet")
        (tmp_path / f"{i:04d}_stats.json").write_text("{}")
    joined = ultar.Dataset(tmp_path).join(tmp_path, on="key")
    assert [sample["cls"] for sample in joined] == [b"0", b"1", b"2", b"3"]


def test_what_cannot_be_joined_is_refused(media, tmp_path):
    table = write_csv(tmp_path / "a.csv", [1])
    for name in ("none.csv", "*.parquet"):
        with pytest.raises(ultar.TableError, match="cannot be opened"):
            media.join(tmp_path / name)
    with pytest.raises(ultar.TableError, match="no column 'clz'"):
        media.join(table, fields=["cls", "clz"])
    shard = write_labels(tmp_path / "a.tar", [1])
    for other, fields in [(shard, "clz"), (ultar.Dataset(shard, fields=["cls", "clz"]), None)]:
        with pytest.raises(ValueError, match="names 'clz'"):
            media.join(other, fields=fields)
    with pytest.raises(ValueError, match="how"):
        media.join(table, "outer")
    with pytest.raises(ValueError, match="on="):
        media.join(media, on="id")


def test_the_match_and_the_copy_are_made_once(media, tmp_path, cache):
    table = write_csv(tmp_path / "a.csv", LABELLED)
    first = media.join(table)
    stamps = {x: x.stat().st_mtime_ns for x in cache.rglob("[!.]*") if x.is_file()}
    assert media.join(table).identity == first.identity
    assert {x: x.stat().st_mtime_ns for x in cache.rglob("[!.]*") if x.is_file()} == stamps
    assert len(stamps) == 4


def test_a_full_cache_loses_the_matches_that_have_long_been_unused(
    media, tmp_path, cache, monkeypatch
):
    def join(number):
        """Return the folder of its match, if that is new."""
        before = set(cache.glob("joins/*"))
        caching._trim.cache_clear()
        joined = media.join(write_csv(tmp_path / "a.csv", [number]))
        assert labels_of(joined) == wanted([number])
        return next(iter(set(cache.glob("joins/*")) - before), None)

    folders = [join(number) for number in (0, 2, 4)]
    for days, folder in zip([9, 8, 7], folders, strict=True):
        os.utime(folder, (time.time() - days * 86400,) * 2)
    monkeypatch.setattr(caching, "_KEPT_BYTES_MAX", 3 * caching._ENTRY_BYTES_MIN)
    assert join(0) is None
    folders.append(join(6))
    assert [folder.exists() for folder in folders] == [True, False, True, True]

    monkeypatch.setattr(caching, "_KEPT_BYTES_MAX", 0)
    assert join(2) == folders[1]
    assert [folder.exists() for folder in folders] == [True, True, False, True]


def test_an_edit_that_keeps_a_tables_size_and_mtime_is_seen(media, tmp_path):
    table = write_csv(tmp_path / "a.csv", [1])
    before, stat = media.join(table), table.stat()
    table.write_text(table.read_text().replace(",1", ",2"))
    os.utime(table, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = media.join(table)
    assert (before[0]["cls"], after[0]["cls"]) == (b"1", b"2")
    assert before.identity != after.identity


def test_damage_in_the_cache_gives_no_wrong_label(media, tmp_path, cache):
    table = write_csv(tmp_path / "a.csv", [2, 4])
    media.join(table)
    (match,) = cache.glob("joins/*/value")
    whole = match.read_bytes()
    for i in range(0, len(whole), 23):
        match.write_bytes(whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :])
        assert labels_of(media.join(table)) == wanted([2, 4])
    (cells,) = cache.glob("tables/*.cells")
    cells.write_bytes(b"42")
    with pytest.raises(ultar.DamagedShardError, match="copy of a table is damaged"):
        media.join(table)[0]
    cells.unlink()
    assert labels_of(media.join(table)) == wanted([2, 4])


def test_rows_with_other_keys_are_never_joined(media, tmp_path, monkeypatch):
    monkeypatch.setattr(join, "match", lambda left, right: np.zeros(left.row_count, np.int32))
    joined = media.join(write_csv(tmp_path / "a.csv", [2]))
    assert labels_of([joined[2]]) == wanted([2])
    with pytest.raises(ultar.DamagedIndexError, match="another key was joined to '000003'"):
        joined[3]


def test_keys_whose_first_hashes_collide_still_find_their_partners(media, tmp_path, monkeypatch):
    hashes = by_key.Distinct.hashes
    mask = np.array([[15], [2**64 - 1]], np.uint64)
    monkeypatch.setattr(by_key.Distinct, "hashes", lambda *given: hashes(*given) & mask)
    joined = media.join(write_csv(tmp_path / "a.csv", LABELLED), "left")
    assert labels_of(joined) == wanted(range(600))


def test_a_changed_label_shard_fails_only_its_rows(media, tmp_path):
    joined = media.join(write_labels(tmp_path / "a.tar", [0, 2]), "left")
    write_labels(tmp_path / "a.tar", [2, 0])
    assert joined[1] == media[1]
    with pytest.raises(ultar.StaleIndexError, match=r"a\.tar"):
        joined[2]
    stream = joined.stream(on_error="replace")
    assert not {0, 2} & set(numbers_of(stream))


def test_a_state_resumes_on_the_same_table_in_another_order_and_on_no_other(tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path / "data", [6]))

    def stream_with(name, lines):
        (tmp_path / name).write_text("key,label\n" + "".join(lines))
        return dataset.join(tmp_path / name).stream(shuffle=True)

    lines = [f"{n:06d},label {n}\n" for n in range(5)]
    before, after = stream_with("a.csv", lines), stream_with("b.csv", lines[::-1])
    next(before)
    after.load_state_dict(before.state_dict())
    assert list(after) == list(before)
    with pytest.raises(ultar.CheckpointError):
        stream_with("c.csv", [*lines[:4], "000004,other\n"]).load_state_dict(before.state_dict())


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (["Morning.", '"It was late and', "Nobody came."], None),
        (['"Come in," she said.', 'A 12" record.', "Nobody came."], None),
        (['"It was late and', "Morning.", 'nobody came."'], None),
        (
            ['"""Hi,"" she said."', '"two\nlines"', '"a\tb"'],
            ['"Hi," she said.', "two\nlines", "a\tb"],
        ),
    ],
    ids=["never closed", "closed in the cell", "closed in a later row", "from a spreadsheet"],
)
def test_quotes_in_a_tsv_are_text_unless_a_spreadsheet_has_put_them(tmp_path, cells, texts):
    lines = [f"{n:06d}\t{cell}\t2\n" for n, cell in enumerate(cells)]
    (tmp_path / "a.tsv").write_text("key\tsentence\tvotes\n" + "".join(lines))
    joined = ultar.Dataset(write_numbered(tmp_path / "data", [3])).join(tmp_path / "a.tsv")
    assert [row["sentence"].decode() for row in joined] == (texts or cells)


def test_a_key_with_a_zero_byte_is_named(media, tmp_path):
    (tmp_path / "a.csv").write_text("key,cls\n000001,1\na\0b,2\n")
    with pytest.raises(ultar.TableError, match=r"a\.csv.*'a\\x00b' has a zero byte"):
        media.join(tmp_path / "a.csv")
