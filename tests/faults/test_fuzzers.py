"""A short run of each target of `fuzz.py`."""

import json
import re
import sys
from pathlib import Path

import pytest
from fault_support import output_of
from fuzz_targets import command, reseal, rewrite_book, write_history
from zstandard import compress, decompress

import ultar_dataloader as ultar


@pytest.mark.parametrize(
    ("target", "count"), [("checkpoints", 400), ("versions", 80), ("packs", 40)]
)
def test_mutated_input_is_accepted_or_refused_with_our_own_error(target, count):
    words = [sys.executable, Path(__file__).with_name("fuzz.py"), target, "--count", count]
    tried, accepted, failed = map(int, re.findall(r"\d+", output_of(words)))
    assert (tried, failed) == (count, 0)
    assert 0 < accepted < tried


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"meta_rules":[]', b'"meta_rules":["."]'), (b"{", b"[" * 5000)],
    ids=["a wrong rule", "deep nesting"],
)
def test_a_book_with_sound_checksums_and_unsound_content_is_damage(tmp_path, old, new):
    store = tmp_path / "store"
    command("push", write_history(tmp_path), store)
    for book in list(store.glob("recipes/*")):
        rewrite_book(book, lambda body: compress(decompress(body).replace(old, new)))
    with pytest.raises(ultar.DamagedStoreError, match="recipes"):
        command("pull", store, tmp_path / "out")


def test_an_edit_whose_keys_are_no_list_is_damage(tmp_path):
    def with_keys_as_object(text, _):
        body = json.loads(text)
        return json.dumps(body | {"keys": dict.fromkeys(body["keys"])}).encode()

    data = write_history(tmp_path)
    for path in data.glob(".ultar/overlays/*"):
        if path.read_bytes().startswith(b"ultar-edit"):
            reseal(path, None, with_keys_as_object)
    with pytest.raises(ultar.VersionError, match=r"edit.*malformed.*keys"):
        ultar.Dataset(data)
