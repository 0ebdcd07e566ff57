"""`pack --records`."""

import gzip
import json

import pytest
import zstandard

import ultar_dataloader as ultar
from ultar_dataloader.cli import main
from ultar_dataloader.writing.pack import ledger

RECORDS = [{"id": f"doc{n}", "Text": f"café 猫, {n}\nline two", "year": 2000 + n} for n in range(6)]


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write(path, records):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow = pytest.importorskip("pyarrow")
        pytest.importorskip("pyarrow.parquet").write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        rows = [f'{x["id"]};"{x["Text"]}";{x["year"]}\r\n' for x in records]
        path.write_text("".join(["id;Text;year\r\n", *rows]), "utf-8-sig", newline="")
    else:
        # Parallel compressors write several frames.
        compress = {".gz": gzip.compress, ".zst": zstandard.compress}.get(path.suffix, bytes)
        path.write_bytes(compress(lines_of(records[:1])) + compress(lines_of(records[1:])))


@pytest.fixture
def pack(tmp_path, capsys):
    def run(*options, status=0):
        words = ["pack", str(tmp_path / "docs"), str(tmp_path / "out"), "--records", *options]
        found, said = main(words), capsys.readouterr()
        assert found == status, said.err
        run.said = said.err
        return said.err if status else list(ultar.Dataset(tmp_path / "out"))

    return run


def records_of(rows):
    return [
        {"id": x["id"].decode(), "Text": x["text"].decode(), "year": int(x["year"])} for x in rows
    ]


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet", "csv"])
@pytest.mark.parametrize("has_keys", [False, True])
def test_each_record_becomes_a_sample_once(tmp_path, pack, suffix, has_keys):
    write(tmp_path / f"docs/a.{suffix}", RECORDS[:3])
    write(tmp_path / f"docs/b.{suffix}", RECORDS[3:])
    (tmp_path / "docs/dataset_info.json").write_text("{}")
    options = ["--key-column", "ID"] if has_keys else []
    rows = pack(*options)
    assert records_of(rows) == RECORDS
    assert rows[4]["__key__"] == ("doc4" if has_keys else f"b.{suffix}/000000001")
    assert pack(*options) == rows


@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize("options", [(), ("--key-column", "id")])
def test_later_runs_add_new_files_and_lines_and_report_changes(
    tmp_path, pack, monkeypatch, options, is_settled
):
    monkeypatch.setattr(ledger, "_SETTLED_NS", -(10**10) if is_settled else 10**10)
    write(tmp_path / "docs/a.jsonl", RECORDS[:2])
    pack(*options)
    write(tmp_path / "docs/b.jsonl", RECORDS[2:4])
    assert records_of(pack(*options)) == RECORDS[:4]
    write(tmp_path / "docs/b.jsonl", RECORDS[2:])
    assert records_of(pack(*options)) == RECORDS
    write(tmp_path / "docs/a.jsonl", [RECORDS[0], RECORDS[1] | {"year": 1}])
    for _ in range(2):
        assert "1 changed since packing" in pack(*options, status=1)
        assert "a.jsonl': line 2" in pack.said
    key = "doc1" if options else "a.jsonl/000000001"
    (fix := tmp_path / "fix.csv").write_text(f"key,year,note\n{key},1,mended\n")
    assert main(["commit", str(tmp_path / "out"), "--overlay", str(fix)]) == 0
    assert pack(*options)[1]["year"] == b"1"
    assert main(["commit", str(tmp_path / "out"), "--overlay", str(fix)]) == 0
    fix.write_text(f"key,year\n{key},2\n")
    assert main(["commit", str(tmp_path / "out"), "--overlay", str(fix)]) == 0
    assert "1 changed since packing" in pack(*options, status=1)


@pytest.mark.parametrize("is_settled", [False, True])
def test_records_that_have_gone_or_moved_stop_the_run(tmp_path, pack, monkeypatch, is_settled):
    monkeypatch.setattr(ledger, "_SETTLED_NS", -(10**10) if is_settled else 10**10)
    write(path := tmp_path / "docs/a.jsonl", RECORDS[1:3])
    pack()
    write(path, RECORDS[:3])
    assert "2 changed" in pack(status=1)
    path.unlink()
    write(tmp_path / "docs/b.jsonl", RECORDS[3:])
    assert "2 no longer in SRC" in pack(status=1) and len(ultar.Dataset(tmp_path / "out")) == 2
    assert records_of(pack("--append")) == RECORDS[1:]
    assert "2 no longer in SRC" in pack(status=1)


@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize("options", [(), ("--key-column", "id")])
def test_a_deleted_record_stays_out(tmp_path, pack, monkeypatch, options, is_settled):
    monkeypatch.setattr(ledger, "_SETTLED_NS", -(10**10) if is_settled else 10**10)
    write(tmp_path / "docs/a.jsonl", RECORDS[:3])
    key, out = pack(*options)[1]["__key__"], str(tmp_path / "out")
    for count, words in enumerate([["delete", out, key], ["purge", out]], 4):
        assert main(words) == 0
        write(tmp_path / f"docs/b{count}.jsonl", RECORDS[count - 1 : count])
        assert records_of(pack(*options)) == [RECORDS[0], *RECORDS[2:count]]
    assert not any(b"doc1" in x.read_bytes() for x in (tmp_path / "out").glob("*.tar"))


@pytest.mark.parametrize("name", ["b.json", "b.jsonl.xz"])
def test_a_file_that_may_have_records_is_not_passed_over(tmp_path, pack, name):
    write(tmp_path / "docs/authors.jsonl", RECORDS[:3])
    write(tmp_path / "docs" / name, RECORDS[3:])
    (tmp_path / "docs/README.md").touch()
    assert name in pack(status=1)
    assert records_of(pack("--exclude", name)) == RECORDS[:3]


@pytest.mark.parametrize("is_settled", [False, True])
def test_a_key_of_an_earlier_run_is_not_taken_for_the_same_record(
    tmp_path, pack, monkeypatch, is_settled
):
    monkeypatch.setattr(ledger, "_SETTLED_NS", -(10**10) if is_settled else 10**10)
    write(tmp_path / "docs/a.jsonl", RECORDS)
    pack("--key-column", "id")
    write(tmp_path / "docs/b.jsonl", RECORDS[2:3])
    assert "b.jsonl': line 1: the key 'doc2' is repeated" in pack("--key-column", "id", status=1)
    assert "with --key-column 'id'" in pack(status=1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"id": "doc1"}', "the key 'doc1' is repeated from"),
        ('{"id": "v1.2"}', "--dots-in-keys"),
        ('{"id": "../x"}', "'..'"),
        ('{"id": null}', "the key is null"),
        ('{"other": 1}', "--key-column"),
        ('{"id": "x", "a/b": 1}', "a field has no slash"),
        ('{"id": oops}', "not valid JSON"),
    ],
)
def test_a_bad_line_is_named_and_the_run_can_go_on(tmp_path, pack, line, words):
    path = tmp_path / "docs/a.jsonl"
    path.parent.mkdir()
    path.write_bytes(lines_of(RECORDS[:4]) + f"\n{line}\n".encode())
    said = pack("--key-column", "id", "--shard-size", "8KB", status=1)
    assert "a.jsonl': line 6: " in said and words in said
    write(path, RECORDS)
    assert records_of(pack("--key-column", "id")) == RECORDS


def test_a_cut_zstd_file_is_refused(tmp_path, pack):
    write(path := tmp_path / "docs/a.jsonl.zst", RECORDS)
    path.write_bytes(path.read_bytes()[:-9])
    assert "the zstd file is cut short" in pack(status=1)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_only_the_chosen_columns_are_packed(tmp_path, pack, suffix):
    write(tmp_path / f"docs/a.{suffix}", RECORDS)
    assert "has no column 'txet'" in pack("--columns", "txet,year", status=1)
    rows = pack("--key-column", "id", "--columns", "TEXT")
    assert [set(x) for x in rows] == [{"__key__", "__url__", "text"}] * len(RECORDS)
    assert [(x["__key__"], x["text"].decode()) for x in rows] == [
        (x["id"], x["Text"]) for x in RECORDS
    ]
    assert "with --columns 'text'" in pack("--key-column", "id", "--columns", "year", status=1)
    assert pack("--key-column", "id", "--columns", "text") == rows
