"""A short run of each target of `fuzz.py`."""

import re
import sys
from pathlib import Path

import pytest
from fault_support import output_of


@pytest.mark.parametrize(
    ("target", "count"), [("checkpoints", 400), ("versions", 80), ("packs", 40)]
)
def test_mutated_input_is_accepted_or_refused_with_our_own_error(target, count):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), target, "--count", count]
    tried, accepted, failed = map(int, re.findall(r"\d+", output_of(command)))
    assert (tried, failed) == (count, 0)
    assert 0 < accepted < tried
