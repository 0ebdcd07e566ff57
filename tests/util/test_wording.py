"""Names, lists and sizes as messages give them."""

import pytest

from ultar_dataloader.util.wording import abridged, listed, printable, size_text


@pytest.mark.parametrize(
    ("name", "shown"),
    [("é", "é"), ("a\x1b[2J", r"a\x1b[2J"), ("caf\udce9", r"caf\xe9"), ("\ud800\n", r"\ud800\n")],
)
def test_what_is_not_plain_text_is_escaped(name, shown):
    assert printable(name) == shown


def test_chosen_control_characters_are_kept():
    assert printable(b"a\n\tb\r\xff", keep="\n\t") == "a\n\tb\\r\\xff"
    assert printable("\ud800\n", keep="\n") == "\\ud800\n"


@pytest.mark.parametrize(
    ("names", "text"), [("", "none"), ("ab", "'a', 'b'"), ("abc", "'a', 'b' and 1 more")]
)
def test_a_list_is_cut_only_past_its_limit(names, text):
    assert listed(names, most=2) == text


def test_examples_may_stand_for_a_larger_count():
    assert abridged(["a", "b"], count=2002, most=2) == ["a", "b", "and 2,000 more"]


def test_sizes_are_in_binary_units():
    assert list(map(size_text, [1023, 1024, 3 * 2**29])) == ["1023 B", "1.0 KiB", "1.5 GiB"]
