"""No change of the public surface lands unseen."""

from pathlib import Path

import pytest


def test_the_surface_is_that_of_the_golden_file():
    pytest.importorskip("torch")
    import public_surface

    golden = Path(__file__).with_name("public_surface.txt").read_text()
    assert public_surface.text().splitlines() == golden.splitlines(), public_surface.HEADER
