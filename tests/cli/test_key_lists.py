"""`--keys-from` takes a list as people save it."""

import gzip

import pytest
from command_support import files_in, keyed, run

KEYS = ["猫", "007", "é, b"]
NAMES = [*KEYS, "7", " pad ", "pad", '"q"', "q", "\udcff", "x\u2028y"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return keyed(tmp_path_factory.mktemp("lists"), {f"{name}.txt": b"" for name in NAMES})


def keys_named(content, data, tmp_path):
    (tmp_path / "list").write_bytes(content)
    result = run("extract", data, tmp_path / "out", "--keys-from", tmp_path / "list")
    assert (result.status, result.err) == (0, "")
    return {name.removesuffix(".txt") for name in files_in(tmp_path / "out")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_encoding_and_line_end_names_the_same_rows(data, tmp_path, encoding, mark, newline):
    text = mark + newline.join(["é, b", "", " \t", "007", "猫"])
    assert keys_named(text.encode(encoding), data, tmp_path) == set(KEYS)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (" 007\t\n猫\xa0\n".encode(), {"007", "猫"}),
        ('"é, b"\r\n'.encode("cp1252"), {"é, b"}),
        ("猫\n".encode("utf-16"), {"猫"}),
        ("7\n".encode("utf-8-sig") + "q\n".encode("utf-8-sig"), {"7", "q"}),
        (b' pad \n"q"\n\xff\n', {" pad ", '"q"', "\udcff"}),
        ("x\u2028y\n".encode(), {"x\u2028y"}),
    ],
)
def test_a_line_is_tidied_only_if_it_is_no_key_as_it_stands(data, tmp_path, content, expected):
    assert keys_named(content, data, tmp_path) == expected


@pytest.mark.parametrize(
    "content", [b"007\x00pad\x00", gzip.compress(b"007", mtime=0), b"\xff\xfe7"]
)
def test_what_is_not_text_is_refused(data, tmp_path, content):
    result = run("extract", data, tmp_path / "out", "--keys-from", "-", stdin=content)
    assert result.status == 1
    assert "standard input is not plain text" in result.err


def test_a_missing_list_is_named(data, tmp_path):
    result = run("extract", data, tmp_path / "out", "--keys-from", tmp_path / "absent")
    assert result.status == 1
    assert "absent': the keys cannot be read" in result.err
