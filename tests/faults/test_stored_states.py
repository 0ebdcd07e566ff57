"""Stored progress of a newer release is refused, and that of this one stays usable."""

import shutil
from pathlib import Path

import pytest
from fuzz_targets import Checkpoints, command

import ultar_dataloader as ultar

LEDGER = Path(__file__).with_name("golden_ledger.json")


@pytest.mark.parametrize("kind", ["mix", "script", "worker"])
def test_a_newer_state_asks_for_an_upgrade(data, kind):
    source = ultar.DataLoader(Checkpoints.SCRIPT)
    if kind == "mix":
        source = ultar.mix([ultar.Dataset(data)])
    if kind == "worker":
        source = pytest.importorskip("ultar_dataloader.torch").IterableStream(source)
    with pytest.raises(ultar.CheckpointError, match="upgrade"):
        source.load_state_dict(source.state_dict() | {"version": 4})


def test_the_golden_ledger_gives_its_settings_and_a_newer_one_asks_for_an_upgrade(tmp_path):
    source, out = tmp_path / "files", tmp_path / "out"
    source.mkdir()
    (source / "a.1.txt").write_text("1")
    command("pack", source, out, "--dots-in-keys")
    ledger = shutil.copy(LEDGER, out / ".ultar-pack.json")
    with pytest.raises(ultar.PackError, match="dots-in-keys"):
        command("pack", source, out)
    command("pack", source, out, "--dots-in-keys")

    ledger.write_text(LEDGER.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(ultar.PackError, match="upgrade"):
        command("pack", source, out, "--dots-in-keys")
