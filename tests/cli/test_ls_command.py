"""`ultar-dataloader ls`."""

import json

import pytest
from command_support import STEERING, keyed, numbered, run

from support import numbered_members, write_tar


def test_a_line_has_the_key_the_fields_as_spelled_and_the_shard(tmp_path):
    data = keyed(tmp_path, {"x/a.JPG": b"123", "x/a.seg.png": b""}, {}, {"b.txt": b"1"})
    assert run("ls", data) == (
        0,
        f"x/a\tJPG:3 seg.png:0\t{data}/0.tar\nb\ttxt:1\t{data}/2.tar\n".encode(),
        "",
    )


def test_json_has_every_row_across_chunks_and_shards(tmp_path):
    data = numbered(tmp_path, [4100, 3])
    assert [json.loads(line) for line in run("ls", data, "--json").out.splitlines()] == [
        {
            "row": n,
            "key": f"{n:06d}",
            "fields": {"txt": 4 + len(str(n)), "json": 7 + len(str(n))},
            "shard": f"{data}/{int(n >= 4100):04d}.tar",
        }
        for n in range(4103)
    ]


@pytest.mark.parametrize("limit", [0, 1, 3, 4, 10**30])
def test_a_limit_gives_the_first_rows(tmp_path, limit):
    data = numbered(tmp_path)
    assert run("ls", data, "-n", limit).out.splitlines() == run("ls", data).out.splitlines()[:limit]


def test_odd_names_are_escaped_in_text_and_exact_in_json(tmp_path):
    data = keyed(tmp_path, {f'{STEERING}.x"\x07': b""})
    assert run("ls", data).out.split("\t")[:2] == [r"a\x1b[2J\n\t\x9b\xffz", r'x"\x07:0']
    result = run("ls", data, "--json")
    assert result.is_harmless
    assert (result.json["key"], result.json["fields"]) == (STEERING, {'x"\x07': 0})


def test_a_narrow_locale_gets_escapes(tmp_path):
    data = keyed(tmp_path, {"猫.txt": b""})
    assert run("ls", data).out.startswith("猫\t")
    assert run("ls", data, encoding="ascii").out.startswith("\\u732b\t")


def test_the_old_rows_of_a_changed_shard_are_not_listed(tmp_path):
    data = numbered(tmp_path)
    write_tar(data / "0001.tar", numbered_members(range(50)))
    result = run("ls", data)
    assert (result.status, len(result.out.splitlines())) == (1, 3)
    assert "0001.tar" in result.err
