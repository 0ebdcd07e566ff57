"""The training examples, under torchrun with gloo on loopback."""

import collections
import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support import REPOSITORY

torch = pytest.importorskip("torch")

ROW_COUNT = 1200

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    subprocess.run(
        [sys.executable, EXAMPLES / "make_dataset.py", folder, str(ROW_COUNT)], check=True
    )
    return folder


def launch(script, process_count, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={process_count}"),
        *("--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"),
        *(script, *map(str, arguments)),
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def train(name, process_count, *arguments):
    with launch(EXAMPLES / "training" / name, process_count, *arguments) as run:
        output = run.stdout.read()
    assert run.returncode == 0
    return output


def descendants(process_id):
    tasks = Path(f"/proc/{process_id}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


def take_logged(output, *, before=float("inf")):
    """Count the keys of the logged steps, and remove the logs."""
    counts = collections.Counter()
    for log in output.glob("keys-*.log"):
        for step, *keys in map(str.split, log.read_text().splitlines()):
            counts.update(keys if int(step) < before else [])
        log.unlink()
    return counts


def test_a_run_that_is_killed_on_two_ranks_resumes_on_three(images, tmp_path):
    with launch(EXAMPLES / "training/train_torchrun.py", 2, images, tmp_path) as run:
        assert any(line.startswith("step 20:") for line in run.stdout)
        for process_id in [*descendants(run.pid), run.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process_id, signal.SIGKILL)
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    trained = take_logged(tmp_path, before=checkpoint["step"])
    assert 0 < trained.total() == checkpoint["loader"]["position"] < ROW_COUNT

    output = train("train_torchrun.py", 3, images, tmp_path)
    padding_count = -(ROW_COUNT - trained.total()) % 3
    trained += take_logged(tmp_path)
    assert trained.keys() == {f"{n:06d}" for n in range(ROW_COUNT)}
    assert trained.total() == ROW_COUNT + padding_count
    assert float(output.split()[-1]) < 0.2


def test_accelerate_trains_on_every_row_once_an_epoch_and_resumes(images, tmp_path):
    pytest.importorskip("accelerate")
    for epochs in (1, 2):
        train("train_accelerate.py", 2, images, tmp_path, "--epochs", epochs)
        assert take_logged(tmp_path) == {f"{n:06d}": 1 for n in range(ROW_COUNT)}


def test_lightning_trains_on_every_row_once_across_a_resume_on_more_ranks(images, tmp_path):
    pytest.importorskip("lightning")
    train("train_lightning.py", 2, images, tmp_path, "--steps", 30)
    train("train_lightning.py", 3, images, tmp_path, "--steps", 30 + (ROW_COUNT - 30 * 8) // 12)
    assert take_logged(tmp_path) == {f"{n:06d}": 1 for n in range(ROW_COUNT)}


def test_a_stream_takes_its_rank_from_its_data_parallel_group(images, tmp_path):
    script = tmp_path / "ranks.py"
    script.write_text(
        "import os, sys, torch.distributed as dist, ultar_dataloader as ultar\n"
        "dist.init_process_group('gloo')\n"
        "groups = [dist.new_group([0, 2]), dist.new_group([1])]\n"
        "dataset = ultar.Dataset(sys.argv[1])\n"
        "whole, own = dataset.stream(), dataset.stream(group=groups[dist.get_rank() % 2])\n"
        "os.write(1, f'{whole.rank}/{whole.world_size} {own.rank}/{own.world_size}\\n'.encode())\n"
        "dist.destroy_process_group()\n"
    )
    with launch(script, 3, images) as run:
        assert sorted(run.stdout.read().splitlines()) == ["0/3 0/2", "1/3 0/1", "2/3 1/2"]
