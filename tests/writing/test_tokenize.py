"""`tokenize`."""

import gzip
import itertools
import json
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import zstandard

import ultar_dataloader as ultar
from support import REPOSITORY
from ultar_dataloader.storage.location import LocalLocation

RECORDS = [{"id": f"doc.{n}", "text": f"café 猫 {n}\n" * (n % 4), "year": n} for n in range(12)]
GOLDEN = REPOSITORY / "tests/golden/tokens"


def encode(texts):
    return [[*map(ord, text)] for text in texts]


def with_mask(texts):
    return {"tok": encode(texts), "mask": [[x.isalpha() for x in text] for text in texts]}


class Counting:
    """Its state is no part of its fingerprint."""

    def __init__(self, shift=0):
        self.shift, self.texts = shift, []

    def __call__(self, texts):
        self.texts += [x for x in texts if x.startswith("café")]
        return [[ord(x) + self.shift for x in text] for text in texts]


def write(path, records=RECORDS):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        table = pytest.importorskip("pyarrow").Table.from_pylist(records)
        pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=5)
    else:
        compress = {".gz": gzip.compress, ".zst": zstandard.compress}.get(path.suffix, bytes)
        path.write_bytes(compress("".join(json.dumps(x) + "\n" for x in records).encode()))
    return path


def read(dataset, dtype="int32"):
    return [(x["__key__"], "".join(map(chr, np.frombuffer(x["tok"], dtype)))) for x in dataset]


def expected(records=RECORDS):
    return [(x["id"], x["text"]) for x in records]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def raw(tmp_path):
    write(tmp_path / "raw/a.jsonl", RECORDS[:7])
    write(tmp_path / "raw/b.jsonl.gz", RECORDS[7:])
    return tmp_path / "raw"


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"])
def test_each_record_becomes_a_document_in_order(tmp_path, out, suffix):
    source = write(tmp_path / f"a.{suffix}")
    options = {"key": "id", "dtype": "uint16", "batch_size": 2, "shard_size": 70}
    docs = ultar.tokenize(source, out, encode, **options)
    assert len(docs.shards) == 3
    assert read(docs, "uint16") == expected()
    assert read(ultar.Dataset(out, build_index=False), "uint16") == expected()


@pytest.mark.parametrize("source", ["", "*.jsonl*", "{a.jsonl,b*}", ["b.jsonl.gz", "a.jsonl"]])
def test_files_are_named_in_any_way_and_give_default_keys(raw, out, source):
    (raw / "README.md").write_text("About")
    given = raw / source if isinstance(source, str) else [raw / x for x in source]
    keys = [f"a/{i}" for i in range(7)] + [f"b/{i}" for i in range(5)]
    assert read(ultar.tokenize(given, out, encode)) == [
        (key, x["text"]) for key, x in zip(keys, RECORDS, strict=True)
    ]


def test_no_file_is_lost_for_its_name(tmp_path, out):
    files = [write(tmp_path / x, RECORDS[:2]) for x in (".x/a.jsonl", "y/a.jsonl", "y/.b.jsonl")]
    keys = [x["__key__"] for x in ultar.tokenize(files, out, encode)]
    assert keys == ["_x/a/0", "_x/a/1", "y/_b/0", "y/_b/1", "y/a/0", "y/a/1"]
    with pytest.raises(ultar.PackError, match="would both become 'a'"):
        ultar.tokenize([files[1], files[1]], tmp_path / "other", encode)
    (tmp_path / "y/c.jsonl.xz").write_bytes(b"")
    with pytest.raises(ultar.PackError, match=r"c\.jsonl\.xz.*give a pattern"):
        ultar.tokenize(tmp_path / "y", tmp_path / "other", encode)


def test_a_dataset_keeps_its_keys_and_its_order(numbered, tmp_path, out):
    whole = numbered(30)
    for name, source in {"all": whole, "some": whole.select([20, 3, 29, 4])}.items():
        docs = ultar.tokenize(source, out / name, encode, column="txt")
        assert read(docs) == [(x["__key__"], x["txt"].decode()) for x in source]
    with pytest.raises(ultar.PackError, match="has changed since"):
        ultar.tokenize(whole.select([20, 4, 29, 3]), out / "some", encode, column="txt")
    with pytest.raises(ultar.PackError, match="has no field 'text'"):
        ultar.tokenize(whole, out / "none", encode)


@pytest.mark.parametrize("convert", [tuple, np.array, lambda x: np.array(x, "u8")])
def test_any_sequence_of_numbers_is_tokens(raw, out, convert):
    docs = ultar.tokenize(raw, out, lambda texts: [*map(convert, encode(texts))], key="id")
    assert read(docs) == expected()


def test_a_real_tokenizers_encodings_are_tokens(raw, out):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "café": 1, "猫": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    docs = ultar.tokenize(raw, out, lambda texts: [*map(tokenizer.encode, texts)], dtype="uint8")
    assert [x["tok"] for x in docs] == [b"\1\2\0" * (n % 4) for n in range(12)]


def test_further_fields_have_their_own_dtypes(raw, out):
    docs = ultar.tokenize(raw, out, with_mask, key="id", dtype={"mask": bool, "tok": "uint16"})
    assert read(docs, "uint16") == expected()
    assert [x["mask"] for x in docs] == [bytes(map(str.isalpha, x["text"])) for x in RECORDS]


def test_the_golden_pair_opens_and_is_still_what_is_written(tmp_path, out):
    source = write(tmp_path / "docs.jsonl", RECORDS[:3])
    options = {"key": "id", "dtype": {"tok": "uint16", "mask": "uint8"}, "tag": "golden"}
    ultar.tokenize(source, out, with_mask, **options)
    for name in ("docs-000000.bin", "docs-000000.idx", "docs-000000.keys"):
        assert (out / name).read_bytes() == (GOLDEN / name).read_bytes()
    copy = shutil.copytree(GOLDEN, tmp_path / "copy")
    docs = ultar.tokenize(source, copy, with_mask, **options)
    assert read(docs, "uint16") == expected(RECORDS[:3])


@pytest.mark.parametrize(
    ("result", "dtype", "message"),
    [
        ([65536], "uint16", "65536, which does not fit uint16"),
        ([-1], "uint16", "-1, which does not fit uint16"),
        (np.array([2**63], "u8"), "int64", "does not fit int64"),
        ([2**70], "int64", "at most 64 bits"),
        ([1e300], "float32", "does not fit float32"),
        ([1, 2.0], "int32", "floats, but the dtype is int32"),
        ([[1], [2]], "int32", "flat list"),
        ("text", "int32", "flat list"),
        (None, "int32", "flat list"),
    ],
)
def test_what_would_not_read_back_is_refused_with_its_place(raw, out, result, dtype, message):
    def faulty(texts):
        return [result if " 9\n" in text else [1] for text in texts]

    place = r"b\.jsonl\.gz': line 3 \(key 'doc\.9'\)"
    with pytest.raises(ultar.PackError, match=f"{place}.*{message}"):
        ultar.tokenize(raw, out, faulty, key="id", dtype=dtype)
    with pytest.raises(ultar.UltarError, match="unfinished"):
        ultar.Dataset(out)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (encode, {"dtype": "uint32"}, "no dtype uint32 for tokens; use 'int32'"),
        (encode, {"dtype": str}, "type of numbers"),
        (encode, {"column": "body"}, r"a\.jsonl': line 1: there is no text in a column 'body'"),
        (encode, {"key": "uid"}, r"a\.jsonl': line 1: this row has no 'uid'"),
        (lambda x: encode(x)[1:], {}, "6 results as 'tok' for the 7 texts"),
        (lambda x: {"tok": encode(x), "m": [[1]] * len(x)}, {}, "0 numbers as 'tok', but 1 as 'm'"),
        (lambda x: {"Tok": encode(x)}, {}, "lower case"),
        (with_mask, {"dtype": {"tok": "int32"}}, "a dtype for each"),
    ],
)
def test_a_wrong_call_is_refused_and_can_be_mended(raw, out, function, options, message):
    with pytest.raises((ultar.UltarError, ValueError), match=message):
        ultar.tokenize(raw, out, function, **options)
    assert read(ultar.tokenize(raw, out, encode, key="id")) == expected()


@pytest.mark.parametrize(
    ("record", "message"),
    [({"id": "a\nb", "text": ""}, "newline"), ({"id": "a", "text": None}, "no text")],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, out, record, message):
    with pytest.raises(ultar.PackError, match=f"line 13.*{message}"):
        ultar.tokenize(write(tmp_path / "a.jsonl", [*RECORDS, record]), out, encode, key="id")


def test_an_unusual_line_far_into_a_file_loses_and_repeats_nothing(tmp_path, out):
    records = [{"id": n, "text": f"{n:1000}"} for n in range(1500)]
    source = write(tmp_path / "a.jsonl", records)
    source.write_text(source.read_text() + '\n{"ID": "last",\n "Text": "end"}')
    docs = ultar.tokenize(source, out, lambda x: [*map(str.encode, x)], key="id", dtype="uint8")
    found = [(x["__key__"], x["tok"].decode()) for x in docs]
    assert found == [*((str(x["id"]), x["text"]) for x in records), ("last", "end")]


def test_the_shards_are_indexed_with_checksums(raw, out):
    ultar.tokenize(raw, out, encode)
    with open(out / "b-000000.bin", "r+b") as file:
        file.write(b"x")
    with pytest.raises(ultar.DataError):
        list(ultar.Dataset(out))


def test_a_finished_folder_is_refused_while_a_further_file_is_missing(raw, out):
    ultar.tokenize(raw, out, encode)
    write(raw / "c.jsonl", [{"text": None}])
    with pytest.raises(ultar.PackError, match="no text"):
        ultar.tokenize(raw, out, encode)
    for given in (out, f"{out}/*.bin"):
        with pytest.raises(ultar.UltarError, match="unfinished"):
            ultar.Dataset(given)
    (raw / "c.jsonl").unlink()
    assert len(ultar.tokenize(raw, out, encode)) == len(RECORDS)


class Killed(BaseException):
    pass


def test_a_run_that_stops_at_any_write_is_refused_and_then_finished(tmp_path, monkeypatch):
    source, options = write(tmp_path / "a.jsonl"), {"key": "id", "shard_size": 100}
    redone_counts = set()

    def stopping(method):
        def call(*arguments):
            method(*arguments)
            if next(countdown) == 0:
                raise Killed

        return call

    for count in itertools.count():
        out, countdown = tmp_path / str(count), itertools.count(count, -1)
        with monkeypatch.context() as patch:
            for name in ("create", "write"):
                patch.setattr(LocalLocation, name, stopping(getattr(LocalLocation, name)))
            try:
                ultar.tokenize(source, out, Counting(), **options)
                break
            except Killed:
                pass
        with pytest.raises(ultar.UltarError, match="unfinished"):
            ultar.Dataset(out)
        again = Counting()
        assert read(ultar.tokenize(source, out, again, **options)) == expected()
        redone_counts.add(len(again.texts))
    assert redone_counts == {9, 4, 0}


def test_only_new_files_and_appended_lines_are_encoded(raw, out):
    ultar.tokenize(raw, out, Counting(), key="id")
    more = [{"id": x, "text": f"café {x}"} for x in ("x", "y")]
    os.utime(raw / "a.jsonl", (1, 1))
    write(raw / "b.jsonl.gz", [*RECORDS[7:], more[0]])
    write(raw / "c.jsonl", more[1:])
    docs = ultar.tokenize(raw, out, again := Counting(), key="id")
    assert (read(docs), again.texts) == (expected(RECORDS + more), ["café x", "café y"])


def test_nothing_stale_is_returned(raw, out):
    def refuses(message, source=raw, function=None, key="id", **options):
        with pytest.raises(ultar.PackError, match=message):
            ultar.tokenize(source, out, function or Counting(), key=key, **options)

    ultar.tokenize(raw, out, Counting(), key="id")
    refuses("gives other tokens", function=Counting(shift=1))
    refuses("by another function", function=encode)
    refuses("with dtype='int32'", dtype="uint16")
    refuses("with key='id'", key=None)
    refuses("tokens of 'b', which the source lacks", source=raw / "a.jsonl")
    for records in (RECORDS[:6], [*RECORDS[:6], RECORDS[6] | {"text": "other"}]):
        write(raw / "a.jsonl", records)
        refuses(r"a\.jsonl' has changed")
    assert read(ultar.Dataset(out)) == expected()
    (out / "b-000000.keys").unlink()
    refuses(r"has lost 'b-000000\.keys'")
    (out / "c.tar").touch()
    refuses(r"has not written: 'c\.tar'")


def test_the_last_part_gives_the_dataset(raw, out):
    assert ultar.tokenize(raw, out, encode, key="id", part=(1, 2)) is None
    with pytest.raises(ultar.UltarError, match="unfinished"):
        ultar.Dataset(out)
    assert read(ultar.tokenize(raw, out, encode, key="id", part="0/2")) == expected()


@pytest.mark.full
def test_other_processes_can_do_the_work(raw, out, numbered):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert read(ultar.tokenize(raw, out / "a", encode, key="id", executor=pool)) == expected()
        docs = ultar.tokenize(numbered(30), out / "b", encode, column="txt", executor=pool)
    assert read(docs) == [(x["__key__"], x["txt"].decode()) for x in numbered(30)]


@pytest.mark.full
def test_dask_can_do_the_work(raw, out):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with distributed.Client(n_workers=1, processes=False, **options) as client:
        assert read(ultar.tokenize(raw, out, encode, key="id", executor=client)) == expected()
