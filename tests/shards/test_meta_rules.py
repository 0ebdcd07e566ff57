"""--meta-rule: values of JSON members, kept as columns."""

import json
import math

import pytest
from handmade import END, FORMATS, index_of, index_one, link, member, put, refusal, rows_of

from format_reader import read_index, values_in
from support import numbered_members, run_index, write_tar


def metadata_of(shard, fmt="msgpack"):
    index = index_of(shard)
    if fmt == "msgpack":
        rows = read_index(index)[1]
    elif fmt == "rows":
        rows = values_in(index.read_bytes())
    else:
        rows = map(json.loads, index.read_text().splitlines())
    return [row["metadata"] for row in rows]


@pytest.mark.parametrize("fmt", FORMATS)
def test_each_query_is_a_column_and_what_is_missing_is_null(tmp_path, fmt):
    document = {"label": "é😀\n", "a": {"b": [-7, 2.0, {"c": True}]}, "x.y": 1e300}
    expected = {
        ".label": "é😀\n",
        ".a.b[0]": -7,
        ".a": document["a"],
        '."x.y"': 1e300,
        ".a.b[3]": None,
        ".label.z": None,
        ".absent": None,
    }
    pieces = [member("a.JSON", json.dumps(document).encode()), member("b.cls", b"3")]
    shard = put(tmp_path / "a.tar", *pieces, END)
    rules = ["--meta-rule", ".json:" + ";".join(expected), "--meta-rule", ".cls:."]
    assert index_one(shard, *rules, "--fmt", fmt)["warnings"] == []
    assert metadata_of(shard, fmt) == [expected | {".": None}, dict.fromkeys(expected) | {".": 3}]
    assert len(rows_of(shard)) == 2


def test_values_stay_with_their_rows_across_blocks(tmp_path, backend):
    shard = write_tar(tmp_path / "a.tar", sorted(numbered_members(range(600)), key=lambda x: x[1]))
    index_one(shard, "--meta-rule", ".json:.n;.m", "--io", backend)
    assert metadata_of(shard) == [{".n": int(key), ".m": None} for key, _ in rows_of(shard)]


@pytest.mark.parametrize("fmt", FORMATS)
def test_json_is_read_as_python_and_editors_write_it(tmp_path, fmt):
    cases = [
        (b'\xef\xbb\xbf{"v": 1}', 1),
        ('{"v": "é"}'.encode("utf-16"), "é"),
        (b' {\r\n\t"v" : [ ] }\r\n', []),
        (b'{"v": NaN}', math.nan),
        (b'{"v": -Infinity}', -math.inf),
        (b'{"v": 18446744073709551615}', 2**64 - 1),
        (b'{"v": -9223372036854775808}', -(2**63)),
        (b'{"v": 18446744073709551616}', "18446744073709551616"),
        (b'{"v": 1, "v": 2}', 2),
        (b'{"v": 0.1}', 0.1),
    ]
    shard = write_tar(tmp_path / "a.tar", [(f"{i}.json", x[0]) for i, x in enumerate(cases)])
    assert index_one(shard, "--meta-rule", ".json:.v", "--fmt", fmt)["warnings"] == []
    assert [repr(row[".v"]) for row in metadata_of(shard, fmt)] == [repr(x[1]) for x in cases]


def test_invalid_json_gives_nulls_and_a_counted_warning(tmp_path):
    texts = [b"", b'{"v": 1', b'{"v": 1,}', b'{"v": 1} x', b"{'v': 1}", b'"\\u12', b"\xff\xfe1"]
    pieces = [(f"{i}.json", text) for i, text in enumerate([b'{"v": 1}', *texts])]
    shard = write_tar(tmp_path / "a.tar", pieces)
    (warning,) = index_one(shard, "--meta-rule", ".json:.v")["warnings"]
    assert f"invalid JSON: {len(texts)}, such as '1'" in warning
    assert metadata_of(shard) == [{".v": 1}] + [{".v": None}] * len(texts)


@pytest.mark.parametrize("target", ["a.json", "a.meta", "a.txt", "blob"])
@pytest.mark.parametrize("field", ["json", "meta"])
def test_a_hard_link_is_read_by_the_rule_of_its_own_field(tmp_path, target, field):
    pieces = [member(target, b'{"json": 1, "meta": 1}'), link(f"z.{field}", target)]
    shard = put(tmp_path / "a.tar", *pieces, END)
    index_one(shard, "--meta-rule", ".json:.json", "--meta-rule", ".meta:.meta")
    assert metadata_of(shard)[-1] == {".json": None, ".meta": None, f".{field}": 1}


@pytest.mark.parametrize(
    ("document", "limit", "words"),
    [
        (lambda n: b"[" * n + b"]" * n, 256, "limit of 256 levels"),
        (lambda n: b"[]".ljust(n), 32 << 20, "limit of 32 MiB"),
    ],
    ids=["depth", "size"],
)
def test_json_is_read_up_to_its_limits_and_fails_the_shard_past_them(
    tmp_path, document, limit, words
):
    shard = put(tmp_path / "a.tar", member("a.x"), member("a.json", document(limit + 1)), END)
    error = refusal(shard, "--meta-rule", ".json:.v")
    assert "at byte 1024" in error
    assert words in error
    put(shard, member("a.json", document(limit)), END)
    assert index_one(shard, "--meta-rule", ".json:.v")["warnings"] == []


def test_a_rule_for_a_field_that_no_row_has_is_a_warning(tmp_path):
    shard = put(tmp_path / "a.tar", member("a.x"), END)
    assert "no row has the field .jsn" in index_one(shard, "--meta-rule", ".jsn:.v")["warnings"][0]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([".json:.a", ".JSON:.b"], "two meta rules"),
        ([".json:.a", ".meta:.a"], "given twice"),
        ([".json"], "not of the form"),
        ([":.a"], "not of the form"),
        ([".json:label"], "not a path"),
        ([".json:.a,.b"], "not a path"),
        ([".json:.a[-1]"], "not a path"),
        ([".json:.a[99999999999]"], "not a path"),
    ],
)
def test_a_wrong_rule_is_a_usage_error(tmp_path, rules, cause):
    result = run_index(tmp_path, *(f"--meta-rule={rule}" for rule in rules))
    assert result.returncode == 2
    assert cause in result.stderr
