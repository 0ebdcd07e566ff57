"""The training examples, under torchrun with gloo on loopback."""

import collections
import os
import random
import re
import signal
import socket
import subprocess
import sys
import zlib

import pytest

import ultar_dataloader as ultar
from support import REPOSITORY

torch = pytest.importorskip("torch")

ROW_COUNT = 136
EPOCH_STEPS = ROW_COUNT // 8

DYING = """
import os, runpy, signal, sys
fatal_step = int(sys.argv.pop(1))
sys.argv.pop(0)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
import task
log_keys = task.log_keys
def log_or_die(output, step, batch):
    if step == fatal_step:
        os.killpg(0, signal.SIGKILL)
    log_keys(output, step, batch)
task.log_keys = log_or_die
runpy.run_path(sys.argv[0], run_name="__main__")
"""
"""Runs an example, and kills its rank with all its workers at a step."""

EXAMPLES = REPOSITORY / "examples"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    subprocess.run(
        [sys.executable, EXAMPLES / "make_dataset.py", folder, str(ROW_COUNT)], check=True
    )
    return folder


def run_ranks(process_count, *command):
    """Start the ranks as torchrun does. Return their exit statuses, and all that they print."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": process_count, "LOCAL_WORLD_SIZE": process_count, "GROUP_RANK": 0}
    shared |= {"TORCHELASTIC_RUN_ID": "test", "OMP_NUM_THREADS": 1, "HF_HUB_OFFLINE": 1}
    ranks = [
        subprocess.Popen(
            [sys.executable, *map(str, command)],
            env=os.environ
            | {k: str(v) for k, v in (shared | {"RANK": i, "LOCAL_RANK": i}).items()},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        for i in range(process_count)
    ]
    output = "".join(rank.communicate()[0] for rank in ranks)
    return {rank.returncode for rank in ranks}, output


def take_logged(output):
    """The keys that all ranks have logged, by step. The logs are removed."""
    steps = collections.defaultdict(list)
    for log in output.glob("keys-*.log"):
        for step, *keys in map(str.split, log.read_text().splitlines()):
            steps[int(step)] += keys
        log.unlink()
    return steps


def order_of(images, epochs):
    """The keys and the random crops of a run that is never stopped."""
    decoders = {"jpg": ultar.decode.Image(8, crop="random", flip=True)}
    stream = ultar.Dataset(images).stream(shuffle=True, epochs=epochs, decode=decoders)
    return [f"{sample['__key__']}:{zlib.crc32(sample['jpg']):x}" for sample in stream]


@pytest.mark.parametrize("name", ["torchrun", "accelerate", "trainer", "lightning", "fabric"])
def test_a_run_that_is_killed_in_its_second_epoch_trains_on_each_row_once(images, tmp_path, name):
    pytest.importorskip(
        {"torchrun": "torch", "trainer": "transformers", "fabric": "lightning"}.get(name, name)
    )
    command = [EXAMPLES / f"training/train_{name}.py", images, tmp_path, "--epochs", 3]
    statuses, output = run_ranks(2, "-c", DYING, 27, *command)
    assert statuses == {-signal.SIGKILL}
    before = take_logged(tmp_path)
    statuses, later_output = run_ranks(2, *command)
    assert statuses == {0}
    after = take_logged(tmp_path)
    assert min(after) == (27 if name == "torchrun" else 25)

    order = order_of(images, 3)
    expected = {step: sorted(order[8 * step :][:8]) for step in range(3 * EPOCH_STEPS)}
    assert {step: sorted(keys) for step, keys in (before | after).items()} == expected
    if name == "lightning":
        validated = re.findall(r"\b\d{6}\b", output + later_output)
        assert collections.Counter(validated) == {name[:6]: 3 for name in order[:16]}


def test_a_run_that_is_killed_on_two_ranks_sees_the_same_pixels_on_three(images, tmp_path):
    command = [EXAMPLES / "training/train_torchrun.py", images, tmp_path]
    run_ranks(2, "-c", DYING, 5, *command)
    before = take_logged(tmp_path)
    assert run_ranks(1, *TORCHRUN, *command)[0] == {0}
    trained = [key for keys in (before | take_logged(tmp_path)).values() for key in keys]
    assert sorted(trained) == sorted(order_of(images, 1))


@pytest.mark.parametrize(
    ("options", "said"), [({"epochs": None}, "one batch ahead"), ({}, "on more ranks")]
)
@pytest.mark.filterwarnings("ignore")
def test_lightning_s_own_count_of_batches_is_warned_of(images, options, said):
    lightning = pytest.importorskip("lightning")
    from ultar_dataloader.torch import StreamLoader

    class Idle(lightning.LightningModule):
        def training_step(self, batch):
            pass

        def configure_optimizers(self):
            pass

    before = ultar.Dataset(images).stream()
    next(before)
    loader = StreamLoader(ultar.Dataset(images).stream(rank=0, world_size=2, **options))
    loader.load_state_dict(before.state_dict())
    with pytest.warns(ultar.UltarWarning, match=said):
        lightning.Trainer(max_epochs=1, limit_train_batches=1, barebones=True).fit(Idle(), loader)


def test_a_stream_takes_its_rank_from_its_data_parallel_group(images, tmp_path):
    script = tmp_path / "ranks.py"
    script.write_text(
        "import os, sys, torch.distributed as dist, ultar_dataloader as ultar\n"
        "dist.init_process_group('gloo')\n"
        "groups = [dist.new_group([0, 2]), dist.new_group([1])]\n"
        "dataset = ultar.Dataset(sys.argv[1])\n"
        "whole, own = dataset.stream(), dataset.stream(group=groups[dist.get_rank() % 2])\n"
        "assert len(list(own)) == len(dataset) // own.world_size\n"
        "dist.barrier()\n"
        "os.write(1, f'{whole.rank}/{whole.world_size} {own.rank}/{own.world_size}\\n'.encode())\n"
        "dist.destroy_process_group()\n"
    )
    assert run_ranks(3, script, images) == ({0}, "0/3 0/2\n1/3 0/1\n2/3 1/2\n")


@pytest.mark.parametrize(("kind", "field", "unit"), [("text", "tok", 2), ("speech", "pcm", 400)])
def test_a_planned_run_is_killed_on_two_ranks_and_finished_on_three(tmp_path, kind, field, unit):
    rng, keys = random.Random(0), [f"{number:03d}" for number in range(120)]
    with ultar.ShardWriter(tmp_path / "data") as writer:
        for key in keys:
            size = unit * min(2 + int(rng.lognormvariate(3.5, 0.7)), 256)
            writer.write({"__key__": key, field: rng.randbytes(size), "cls": int(key) % 2})
    command = [EXAMPLES / "training/train_planned.py", kind, tmp_path / "data", tmp_path]
    assert run_ranks(2, "-c", DYING, 3, *command)[0] == {-signal.SIGKILL}
    before = take_logged(tmp_path)
    assert run_ranks(1, *TORCHRUN, *command)[0] == {0}
    after = take_logged(tmp_path)
    assert min(after) == 3 and sorted(key for x in (before | after).values() for key in x) == keys
