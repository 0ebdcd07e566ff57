"""Stored progress of a newer release is refused, and that of this one stays usable."""

import itertools
import shutil
from pathlib import Path

import pytest
from fuzz_targets import Checkpoints, command

import ultar_dataloader as ultar
from support import numbers_of
from ultar_dataloader.stream.schedule import Cursor, Schedule, Worker

LEDGER = Path(__file__).with_name("golden_ledger.json")


@pytest.mark.parametrize("kind", ["mix", "script", "worker"])
def test_a_newer_state_asks_for_an_upgrade(data, kind):
    source = ultar.DataLoader(Checkpoints.SCRIPT)
    if kind == "mix":
        source = ultar.mix([ultar.Dataset(data)])
    if kind == "worker":
        source = pytest.importorskip("ultar_dataloader.torch").IterableStream(source)
    with pytest.raises(ultar.CheckpointError, match="upgrade"):
        source.load_state_dict(source.state_dict() | {"version": 3})


def test_a_mix_refuses_rounds_which_it_never_writes(data):
    blend = ultar.mix([ultar.Dataset(data)], shuffle=False)
    with pytest.raises(ultar.CheckpointError, match="rounds"):
        blend.load_state_dict(blend.state_dict() | {"rounds": [[0, 2, 2, 4]]})
    assert numbers_of([next(blend)]) == [0]


@pytest.mark.parametrize("end", [200, None])
@pytest.mark.parametrize("worker", [Worker(0, 1), Worker(1, 3), Worker(6, 7)])
def test_a_worker_skips_whole_epochs_at_once_and_lands_on_the_same_step(end, worker):
    plain = {"rank": 0, "world_size": 1, "uneven": "pad", "batch_size": 1, "drop_last": False}
    schedule = Schedule(begin=0, end=end, epoch_rows=5, **plain)
    for skipped in [*range(210), 2**50]:
        spans = schedule.spans(Cursor(2), worker, skipped)
        positions = itertools.chain.from_iterable(span.positions for span in spans)
        expected = range(2 + worker.number, end or 2**62, worker.of)[skipped:][:4]
        assert list(itertools.islice(positions, 4)) == list(expected)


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
