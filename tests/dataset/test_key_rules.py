"""Where a key ends, and that everything built on an index keeps to its rule."""

import pytest

import ultar_dataloader as ultar
from support import run_index, write_tar
from ultar_dataloader.cli import main

NAMES = ["s1/utt.1.wav", "s1/utt.1.txt", "s1/utt.2.wav", "s2/utt.3.wav"]
ROWS = {
    "first-dot": {"s1/utt": ["1.wav", "1.txt", "2.wav"], "s2/utt": ["3.wav"]},
    "last-dot": {"s1/utt.1": ["wav", "txt"], "s1/utt.2": ["wav"], "s2/utt.3": ["wav"]},
    "folder": {"s1": ["utt.1.wav", "utt.1.txt", "utt.2.wav"], "s2": ["utt.3.wav"]},
}


@pytest.fixture
def data(tmp_path):
    return write_tar(tmp_path / "data/0.tar", {name: name.encode() for name in NAMES}).parent


def rows_of(*arguments, **options):
    return {x["__key__"]: list(x)[2:] for x in ultar.Dataset(*arguments, **options)}


@pytest.mark.parametrize("rule", ROWS)
def test_an_index_keeps_its_rule_and_serves_no_other(data, rule):
    assert rows_of(data, key_rule=rule) == rows_of(data) == ROWS[rule]
    for other in ROWS:
        assert rows_of(data, key_rule=other) == ROWS[other]
    run_index(data, "--force", "--checksums")
    assert rows_of(data) == ROWS[rule]
    other = "folder" if rule != "folder" else "last-dot"
    with pytest.raises(ultar.StaleIndexError, match=f"has the key rule {rule}"):
        ultar.Dataset(data, key_rule=other, build_index=False)
    run_index(data, "--key-rule", other)
    assert rows_of(data) == ROWS[other]
    run_index(data, "--reset")
    assert rows_of(data) == ROWS["first-dot"]


@pytest.mark.parametrize("rule", ["last-dot", "folder"])
def test_versions_stores_and_copies_keep_the_rule(data, tmp_path, rule):
    ultar.index(data, key_rule=rule)
    *kept, gone = ROWS[rule]
    store, pulled, copy = (str(tmp_path / name) for name in ("store", "pulled", "copy"))
    assert main(["delete", str(data), gone]) == main(["push", str(data), store]) == 0
    assert main(["pull", store, pulled]) == main(["pack", store, copy, "--version", "1"]) == 0
    for path in (data, store, pulled, copy):
        assert rows_of(path) == {key: ROWS[rule][key] for key in kept}
    with pytest.raises(ultar.VersionError, match=f"by the rule {rule}"):
        ultar.Dataset(data, key_rule="first-dot")
    assert main(["export", copy, "--to", "wids"]) == 1


def test_wrong_rules_are_refused(data):
    with pytest.raises(ValueError, match="last-dot"):
        ultar.Dataset(data, key_rule="last_dot")
    with pytest.raises(ValueError, match="older formats"):
        ultar.index(data, key_rule="folder", fmt="rows")
