"""Names as a terminal gets them."""

import pytest

from ultar_dataloader.cli._output import printable


@pytest.mark.parametrize(
    ("name", "shown"),
    [("é", "é"), ("a\x1b[2J", r"a\x1b[2J"), ("caf\udce9", r"caf\xe9"), ("\ud800\n", r"\ud800\n")],
)
def test_what_is_not_plain_text_is_escaped(name, shown):
    assert printable(name) == shown
