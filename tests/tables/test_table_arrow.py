"""Parquet, Arrow and data frames."""

import datetime as dt
import io
import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from table_support import pieces_of, refusal, rows_of

from ultar_dataloader.errors import UltarWarning
from ultar_dataloader.tables import arrow, is_in_memory

MOMENT = dt.datetime(2024, 2, 3, 4, 5, 6)
AWKWARD = 'a"\\\n\0é\u2028'


def saved(table, name):
    out = io.BytesIO()
    if name.endswith(".parquet"):
        pq.write_table(table, out, row_group_size=2)
    else:
        new_writer = pa.ipc.new_stream if name.endswith(".ipc") else pa.ipc.new_file
        with new_writer(out, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    return out.getvalue()


def values_of(values):
    table = pa.table({"key": range(len(values)), "a": values})
    return [row.get("a") for _, row in rows_of(table, "the table")]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        *((kind, "é", "é") for kind in (pa.string(), pa.large_string(), pa.string_view())),
        *((kind, b"\0a", "\0a") for kind in (pa.binary(), pa.binary(2), pa.binary_view())),
        (pa.string(), "", ""),
        (pa.dictionary(pa.int8(), pa.string()), "cat", "cat"),
        (pa.uint64(), 2**64 - 1, "18446744073709551615"),
        (pa.bool_(), False, "false"),
        (pa.float16(), 0.5, "0.5"),
        (pa.float32(), 0.1, "0.1"),
        (pa.float64(), -2.0, "-2.0"),
        (pa.float64(), 1e300, "1e+300"),
        (pa.float64(), float("nan"), "NaN"),
        (pa.float32(), -float("inf"), "-Infinity"),
        (pa.decimal128(5, 2), Decimal("1.50"), "1.50"),
        (pa.decimal128(12, 9), Decimal("1e-9"), "0.000000001"),
        (pa.date32(), MOMENT.date(), "2024-02-03"),
        (pa.date64(), MOMENT.date(), "2024-02-03"),
        (pa.time64("us"), dt.time(4, 5, 6, 700), "04:05:06.000700"),
        (pa.timestamp("ns"), MOMENT, "2024-02-03T04:05:06"),
        (pa.timestamp("ms", "UTC"), MOMENT, "2024-02-03T04:05:06Z"),
        (pa.timestamp("us", "+05:30"), MOMENT, "2024-02-03T09:35:06+05:30"),
        (pa.duration("ms"), -50, "-PT0.05S"),
        (pa.duration("s"), 100, "PT100S"),
        (pa.duration("ns"), 0, "PT0S"),
        (pa.uuid(), uuid.UUID(int=1).bytes, str(uuid.UUID(int=1))),
        (pa.list_(pa.float32()), [0.1, None], "[0.1,null]"),
        (pa.list_(pa.int8(), 2), [1, 2], "[1,2]"),
        (pa.list_view(pa.date32()), [MOMENT.date()], '["2024-02-03"]'),
        (pa.large_list(pa.list_(pa.bool_())), [[], None, [True]], "[[],null,[true]]"),
        (pa.list_(pa.string()), [], "[]"),
        (pa.list_(pa.string()), [AWKWARD], json.dumps([AWKWARD], ensure_ascii=False)),
        (pa.struct({"A": pa.int8(), "b": pa.string()}), {"A": 1}, '{"A":1,"b":null}'),
        (pa.map_(pa.int8(), pa.string()), [(1, "x"), (2, None)], '{"1":"x","2":null}'),
    ],
    ids=ascii,
)
def test_each_type_has_its_form_in_slices_and_beside_nulls(kind, value, expected):
    values = pa.array([value, None, value, None, value], kind)
    assert values_of(values[1:]) == [None, expected.encode()] * 2
    assert values_of(values[4:]) == [expected.encode()]
    assert values_of(values[1:2]) == [None]


def test_encodings_of_arrays_do_not_show():
    words = pa.DictionaryArray.from_arrays([1, None, 0], pa.array(["a", "b"], pa.string_view()))
    assert values_of(words) == [b"b", None, b"a"]
    assert values_of(pc.run_end_encode(pa.array([1, 1, None, 2]))[1:]) == [b"1", None, b"2"]
    assert values_of(pa.nulls(2)) == [None, None]


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.ipc"])
def test_the_table_of_img2dataset_is_read_from_each_format(name):
    table = pa.table(
        {
            "Caption": ["a", None, "c"],
            "key": ["000000007", "000000008", "000000009"],
            "status": pa.array(["success", "failed", "success"]).dictionary_encode(),
            "width": pa.array([256, None, 64], pa.int32()),
            "clip.npy": [b"\xff", None, b""],
        }
    )
    data = saved(table, name)
    assert rows_of(data, name) == [
        (
            b"000000007",
            {"caption": b"a", "status": b"success", "width": b"256", "clip.npy": b"\xff"},
        ),
        (b"000000008", {"status": b"failed"}),
        (b"000000009", {"caption": b"c", "status": b"success", "width": b"64", "clip.npy": b""}),
    ]
    assert rows_of(data, name, fields={"caption", "other"})[2] == (b"000000009", {"caption": b"c"})
    assert "'Caption', 'key', 'status'" in refusal(data, name, on="id")
    assert "give it a name" in refusal(data, "t.csv")
    for end in (0, 5, len(data) // 2, len(data) - 20):
        assert "cut short" in refusal(data[:end], name)
    (empty,) = pieces_of(saved(table[:0], name), name, fields={"width"})
    assert (empty.fields, len(empty.keys)) == (["width"], 0)


def test_a_stream_cut_between_batches_is_warned_of():
    with pytest.warns(UltarWarning, match="rows may be missing"):
        assert rows_of(saved(pa.table({"key": [1]}), "t.ipc")[:-8], "t.ipc") == [(b"1", {})]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"key": ["a", "b", None]}, "row 3: the key is null"),
        ({"key": ["a", "b", "c", ""]}, "row 4: the key is empty"),
        ({"key": [1.0]}, "row 1: the key '1.0' is of type 'double'"),
        ({"key": [1], "KEY": [1]}, "'key' and 'KEY'"),
        ({"key": [1], "__key__": [1]}, "'__key__'"),
        ({"key": [1], "image": [{"bytes": b"x"}]}, "the column 'image'"),
    ],
)
def test_an_unusable_table_is_refused_with_its_cause(columns, expected):
    assert expected in refusal(saved(pa.table(columns), "t.parquet"), "t.parquet")


def test_pieces_are_bounded_in_rows_and_bytes(monkeypatch):
    monkeypatch.setattr(arrow, "ROW_COUNT_MAX", 40)
    monkeypatch.setattr(arrow, "PIECE_BYTES_MAX", 2000)
    cells = [b"x" * (900 if i < 10 else 1) for i in range(200)]
    table = pa.table({"key": range(200), "a": cells})
    for piece in pieces_of(table, "the table"):
        assert len(piece.keys) <= 40
        assert len(piece.columns[0].data) <= 2000
    assert rows_of(table, "the table") == [(b"%d" % i, {"a": x}) for i, x in enumerate(cells)]


def test_anything_that_offers_an_arrow_stream_is_a_table():
    table = pa.table({"key": [7]})

    class Offer:
        def __arrow_c_stream__(self, requested_schema=None):
            return table.__arrow_c_stream__(requested_schema)

    for source in (table, table.to_batches()[0], table.to_reader(), Offer()):
        assert is_in_memory(source)
        assert rows_of(source, "the table") == [(b"7", {})]
    assert not any(map(is_in_memory, [pa.Table, "t.csv", {}, io.BytesIO()]))
    assert "pyarrow.Table" in refusal(pa.chunked_array([[1]]), "the table")


def test_pandas_frames_give_a_named_index_and_only_the_wanted_columns():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"key": ["a", "b"], 0: [0.5, None], "mixed": [1, "x"]}, index=[9, 3])
    expected = [(b"a", {"0": b"0.5"}), (b"b", {})]
    for source in (frame, frame.set_index("key"), frame.set_index("key", drop=False)):
        assert rows_of(source, "the frame", fields={"0"}) == expected
    assert "the column 'mixed'" in refusal(frame, "the frame")
    tidy = frame.drop(columns="mixed").rename(columns=str)
    assert rows_of(tidy.to_parquet(index=True), "t.parquet") == expected
