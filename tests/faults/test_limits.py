"""At each limit of docs/limits.md the input is taken, and past it refused, in 256 MB of memory."""

import re
import resource
import tarfile

import pytest
from fault_support import output_of, python, run, under

from shards.handmade import END, header, link, member, put
from support import BINARY

CAPPED = under(resource.RLIMIT_DATA, 256_000_000)
RULE = ["--meta-rule", ".json:.v"]


def long_name(size):
    return member("k" * (size - 2) + ".x", b"")


def long_link(size):
    return member("a.x") + link("b", "k" * (size - 2) + ".x")


def large_pax_record(size):
    blocks = header("a.x", pax_headers={"comment": "c" * (size - 1024 - 100)})
    assert size <= len(blocks) < size + 512
    return blocks


def many_pax_headers(count):
    return header("a.x", pax_headers={"comment": "c"})[:1024] * count + header("a.x")


def wide_row(count):
    """A header's checksum is a sum, so each pair of letters here adds up to the same."""
    model = header("a." + "5" * 12)
    for n in range(count):
        digits = b"%06d" % n
        yield b"a." + digits + digits.translate(_COMPLEMENTS) + model[14:]


_COMPLEMENTS = bytes.maketrans(b"0123456789", b":987654321")


def large_json(size):
    return member("a.json", b'{"v": 1, "w": "' + b"x" * (size - 17) + b'"}')


def deep_json(depth):
    return member("a.json", b'{"v": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}")


@pytest.mark.parametrize(
    ("make", "limit", "step"),
    [
        (long_name, 16 << 10, 1),
        (long_link, 16 << 10, 1),
        (large_pax_record, 4 << 20, 512),
        (many_pax_headers, 64, 1),
        (lambda count: b"".join(wide_row(count)), 256 << 10, 1),
        (large_json, 32 << 20, 1),
        (deep_json, 256, 1),
    ],
    ids=["name", "link", "pax bytes", "pax headers", "members", "json bytes", "json depth"],
)
def test_a_shard_is_read_at_a_limit_and_refused_past_it(tmp_path, make, limit, step):
    shard = put(tmp_path / "a.tar", make(limit + step), END)
    result = run([BINARY, shard, *RULE], **CAPPED)
    assert result.returncode == 1
    assert str(shard) in result.stderr
    assert re.search(
        rf"\b({limit}|{limit >> 20} MiB)\b", result.stderr.removeprefix(f"error: {shard}")
    )

    put(shard, make(limit), END)
    result = run([BINARY, shard, *RULE], **CAPPED)
    assert result.returncode == 0, result.stderr
    code = "print(len(list(ultar.Dataset(sys.argv[1], build_index=False))))"
    assert output_of(python(code, shard), **CAPPED) == "1"
    shard.unlink()


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a", tarfile.XHDTYPE), ("a", tarfile.GNUTYPE_LONGNAME), ("a.json", tarfile.REGTYPE)],
)
def test_a_size_far_past_a_limit_is_refused_unread(tmp_path, name, kind):
    shard = put(tmp_path / "a.tar", header(name, 2**40, type=kind, format=tarfile.GNU_FORMAT))
    with shard.open("ab") as file:
        file.truncate(2**40 + 2048)
    result = run([BINARY, shard, *RULE], **CAPPED)
    assert result.returncode == 1
    assert "limit" in result.stderr


@pytest.mark.parametrize(
    "pattern",
    ["{0..1000000}.tar", "{0..999999999999}.tar", "{a,b}" * 60, "{" * 65 + "a,b" + "}" * 65],
)
def test_a_pattern_is_refused_before_it_is_expanded(tmp_path, pattern):
    code = """
        try:
            ultar.Dataset(sys.argv[1])
        except (ultar.UltarError, ValueError) as error:
            sys.exit(str(error))
    """
    for command in [[BINARY, pattern], python(code, pattern)]:
        result = run(command, cwd=tmp_path, **CAPPED)
        assert result.returncode in (1, 2)
        assert "1000000" in result.stderr
        assert "Traceback" not in result.stderr


def test_a_pattern_may_name_a_million_shards(tmp_path):
    shard = put(tmp_path / "000000.tar", member("a.x"), END)
    command = [BINARY, "{000000..999999}.tar", "--part", "0/1000000"]
    result = run(command, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert shard.with_suffix(".tar.utix").exists()


def test_a_list_of_paths_is_read_up_to_its_limit(tmp_path):
    shard = put(tmp_path / "a.tar", member("a.x"), END)
    listing = put(tmp_path / "list", bytes(shard).ljust((128 << 20) + 1, b"\n"))
    result = run([BINARY, "--files-from", listing], **CAPPED)
    assert result.returncode in (1, 2)
    assert "128" in result.stderr.replace(str(listing), "")
    with listing.open("ab") as file:
        file.truncate((128 << 20) - 1)
    result = run([BINARY, "--files-from", listing], **CAPPED)
    assert result.returncode == 0, result.stderr
    listing.unlink()
