"""CSV and JSON tables, as programs and people save them."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys
import zipfile

import pytest
from table_support import pieces_of, refusal, rows_of

from ultar_dataloader.errors import TableError, UltarWarning
from ultar_dataloader.tables import delimited, is_table_name, json_rows, text

PLAIN = "key,caption\n007,café\nNA,\n"
ROWS = [(b"007", {"caption": "café".encode()}), (b"NA", {"caption": b""})]


def awkward_texts(count):
    rng = random.Random(5)
    letters = "ab ,;|\t\"'\\\r\n\u2028\x85é猫🙂"
    return ["".join(rng.choices(letters, k=rng.randrange(12))) for _ in range(count)]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(text, "CHUNK_CHARS", 13)
    monkeypatch.setattr(delimited, "PIECE_CHARS_MAX", 200)
    monkeypatch.setattr(json_rows, "PIECE_CHARS_MAX", 200)


def test_names_are_known_by_suffix():
    assert all(map(is_table_name, ["a.CSV", "a.Jsonl.GZ", "a.pq", "https://h/a.tsv?sig=1"]))
    assert not any(map(is_table_name, ["a.tar", "a.parquet.gz", "csv", "a.csv/b", "a.csv?.tar"]))


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_the_csv_module_writes_comes_back(separator, encoding, quoting):
    cells = awkward_texts(150)
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, quoting=quoting)
    writer.writerows([("A,;\nb", "key"), *((cell, f"{i:03}") for i, cell in enumerate(cells))])
    data = out.getvalue().encode(encoding)
    expected = [(b"%03d" % i, {"a,;\nb": cell.encode()}) for i, cell in enumerate(cells)]
    assert rows_of(data, "t.csv") == rows_of(gzip.compress(data), "t.csv.gz") == expected
    assert len(pieces_of(data, "t.csv")) > 1


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.rstrip(),
        PLAIN + "\x1a",
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\r\n"),
        "\n,\n" + PLAIN.replace("\n", "\n,,,\n  \n"),
        "sep=;\r\n" + PLAIN.replace(",", ";"),
        "sep=:\n" + PLAIN.replace(",", ":"),
        PLAIN.replace("key,caption", " KEY , Caption"),
        PLAIN.replace("key,caption", '"key", "caption"'),
        PLAIN.replace("\n", ",,\n"),
        "key,caption,\n007,café\nNA,,\n",
        "key,caption\n007,café,\nNA,,\n",
        ",key,caption\n0,007,café\n1,NA,\n",
    ],
)
def test_ways_of_saving_give_the_same_rows(content):
    assert rows_of(content.encode(), "t.csv") == ROWS


def test_pandas_files_lose_only_their_index():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"key": ["007", "NA"], "caption": ["café", ""]})
    assert rows_of(frame.to_csv().encode(), "t.csv") == ROWS
    for lines in (False, True):
        assert rows_of(frame.to_json(orient="records", lines=lines).encode(), "t.json") == ROWS
    assert 'orient="records"' in refusal(frame.to_json().encode(), "t.json")


def test_options_choose_the_key_fields_separator_and_encoding():
    data = "Id:a:b:B\n1:кот:x:y\n".encode("cp1251")
    options = {"on": "ID", "fields": {"a", "other"}, "separator": ":", "encoding": "cp1251"}
    assert rows_of(data, "t.txt", **options) == [(b"1", {"a": "кот".encode()})]


@pytest.mark.parametrize("option", [{"separator": "\\t"}, {"encoding": "base64"}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        rows_of(b"key\n", "t.csv", **option)


def test_a_header_alone_tells_its_fields_and_keys_alone_are_rows():
    (piece,) = pieces_of(b"key,a\n", "t.csv")
    assert (piece.fields, len(piece.keys)) == (["a"], 0)
    assert rows_of(b"key\nkey\na;b\n", "t.csv") == [(b"key", {}), (b"a;b", {})]
    assert rows_of(b"[ ]", "t.json") == []


def test_an_empty_json_file_is_warned_of():
    with pytest.warns(UltarWarning, match="empty"):
        assert rows_of(b"", "t.jsonl") == []


def test_spaces_belong_to_the_cell_unless_the_header_has_them_after_every_separator():
    assert rows_of(b'a, key\n" x, y", 007\n', "t.csv") == [(b"007", {"a": b" x, y"})]
    assert rows_of(b"a,key\n x , 007\n", "t.csv") == [(b" 007", {"a": b" x "})]


@pytest.mark.usefixtures("small_chunks")
def test_an_encoding_is_never_guessed():
    # The first cell happens to be valid UTF-8 too.
    cells = ["ß“", *["x"] * 50, "5 € für Käse"]
    data = "key;a\n".encode("cp1252") + "".join(f"k;{x}\n" for x in cells).encode("cp1252")
    with pytest.raises(TableError, match=r"line 53.*encoding=.*cp1252"):
        rows_of(data, "t.csv")
    rows = rows_of(data, "t.csv", encoding="cp1252")
    assert [row["a"].decode() for _, row in rows] == cells


def test_long_cells_leave_the_process_limit_alone():
    limit = csv.field_size_limit()
    cell = b"x" * 3_000_000
    assert rows_of(b"key,a\n1," + cell, "t.csv") == [(b"1", {"a": cell})]
    assert csv.field_size_limit() == limit < len(cell)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "empty"),
        (b"id;\x1bx\n1;2\n", r"no key column 'key'; the columns are 'id', '\x1bx'"),
        (b"key:a\n1:2\n", "separator="),
        (b"key,a;key\n", "separator="),
        (b"Labels\n\nkey,a\n1,2\n", "but line 3 has"),
        (b"key,A,a\n", "'A' and 'a'"),
        (b"key,__URL__\n", "'__URL__'"),
        (b'\nkey,a\n1,"x\ny"\n2\n', "line 5: the row has 1 cells"),
        (b"key,a\r1,x\r2,x,y\r", "line 3: the row has 3 cells"),
        (b"key,a,b\n1,x,y\n2,x,y,\n", "line 3: the row has 4 cells"),
        (b"key,a,b\n1,x,y,\n2,x,y\n", "line 3: the row has 3 cells"),
        (b"key,a,\n1,x,\n2,x,y\n", "line 3: column 3 has the value 'y' but no name"),
        (b"key,a\n1,x\n,y\n", "line 3: the key is empty"),
        (b"key,a\n1,x\nkey,a\n", "line 3: the header comes again"),
        (b'key,a\n1,"x\n2,y\n', "line 2: a quote is never closed"),
        (b'key,a\n1,"x\n2,"y"\n', "line 2: a quote is not closed"),
        ("key,a\r\n1,éé\r\n2,".encode() + b"\xe9\r\n", "line 3: the text is not valid utf-8"),
        (PLAIN.encode("utf-16")[:-1], "line 3: the text is not valid utf-16"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-5], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (bytes(100), "zero bytes"),
    ],
)
def test_a_broken_csv_is_refused_with_its_cause(data, expected):
    assert expected in refusal(data, "t.csv")


def test_a_workbook_is_known_under_any_name():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    for name in ("t.csv", "t.jsonl", "t.parquet"):
        assert ".xlsx" in refusal(out.getvalue(), name)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize("shape", ["\n", "\r\n\r\n", "\r", "array", "indented"])
def test_what_the_json_module_writes_comes_back(shape, escaped):
    objects, expected = [], []
    for i, cell in enumerate(awkward_texts(150)):
        nested = {cell: [i / 7, None, True, False, cell, {}, -float("inf")]}
        objects.append({"key": i, f"F{i % 3}": cell, "n": nested, "none": None})
        compact = json.dumps(nested, ensure_ascii=False, separators=(",", ":"))
        expected.append((b"%d" % i, {f"f{i % 3}": cell.encode(), "n": compact.encode()}))
    if shape.isalpha():
        content = json.dumps(objects, ensure_ascii=escaped, indent=2 if shape != "array" else None)
    else:
        content = shape.join(json.dumps(x, ensure_ascii=escaped) for x in objects)
    assert rows_of(content.encode(), "t.json") == expected
    assert len(pieces_of(content.encode(), "t.json")) > 1


def test_json_numbers_stay_as_written():
    data = b'{"key": 123456789012345678901234567890, "a": 1.50, "b": [1E3, -0]}'
    assert rows_of(data, "t.jsonl") == [(b"1234567890" * 3, {"a": b"1.50", "b": b"[1E3,-0]"})]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ('{"id": 1}', "its columns are 'id'"),
        ("{}", "this row has no 'key'"),
        ('{"key": 1.0}', "the key 1.0 is neither"),
        ('{"key": true}', "the key true is neither"),
        ('{"key": null}', "the key is null"),
        ('{"key": ""}', "the key is empty"),
        ('{"key": 1, "a": 1, "a": 2}', "'a' and 'a'"),
        ('{"key": 1, "__key__": 2}', "'__key__'"),
        ('{"key": 1, "": 2}', "empty name"),
        ('{"key": 1, "a": "\\ud83d"}', "half a character"),
        ('{"key": 1\n{"key": 2}', "not valid JSON"),
        ("{'key': 1}", "not valid JSON"),
        ('{"key": "1', "ends inside this row"),
        ("[1]", "expected an object"),
        pytest.param('{"key": 1, "a": ' + "[" * 200_000, "too deeply", id="deep"),
    ],
)
def test_a_broken_json_row_is_refused_with_its_line(row, expected):
    message = refusal(('{"key": 0}\r\n' * 20 + row).encode(), "t.jsonl")
    assert "line 21: " in message
    assert expected in message


def test_an_array_cut_anywhere_or_followed_by_more_is_refused():
    data = b'[{"key": "a", "b": [1, true]}, {"key": 2}]'
    for end in range(1, len(data)):
        assert "line 1" in refusal(data[:end], "t.json")
    assert "nothing after the array" in refusal(data + data, "t.json")
    assert "a comma follows the last row" in refusal(data[:-1] + b",]", "t.json")


def test_text_needs_no_other_package_and_parquet_says_what_it_needs():
    script = """
import io, sys
sys.modules.update(pyarrow=None, pandas=None, numpy=None)
from ultar_dataloader.tables import is_in_memory
from ultar_dataloader.tables import read_table
assert not is_in_memory("t.csv")
for label, data in [("t.csv", b"key\\n1"), ("t.jsonl", b'{"key":1}'), ("t.parquet", b"")]:
    print(next(read_table(io.BytesIO(data), on="key", label=label)).keys[0])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["b'1'", "b'1'"]
    assert "pip install 'ultar-dataloader[tables]'" in result.stderr
