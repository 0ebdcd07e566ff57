"""The training examples, on several ranks with gloo on loopback."""

import collections
import importlib.util
import json
import os
import random
import re
import runpy
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import ultar_dataloader as ultar
from storage.remote_support import free_ports
from support import REPOSITORY
from ultar_dataloader import cli

torch = pytest.importorskip("torch")

ROW_COUNT = 136
EPOCH_STEPS = ROW_COUNT // 8

EXAMPLES = REPOSITORY / "examples"
SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
RANKS = Path(__file__).with_name("ranks.py")
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    subprocess.run(
        [sys.executable, EXAMPLES / "make_dataset.py", folder, str(ROW_COUNT)], check=True
    )
    return folder


@pytest.fixture(scope="module")
def run_ranks(tmp_path_factory):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, RANKS], env=os.environ | SETTINGS, **pipes) as launcher:

        def run(count, *command, fatal_step=None):
            """Return the exit statuses of the ranks, and all that they print."""
            (port,), folder = free_ports(1), tmp_path_factory.mktemp("outputs")
            outputs = [folder / str(rank) for rank in range(count)]
            job = [port, outputs, list(map(str, command)), fatal_step]
            print(json.dumps(job, default=str), file=launcher.stdin, flush=True)
            statuses = set(json.loads(launcher.stdout.readline()))
            return statuses, "".join(output.read_text() for output in outputs)

        yield run


def run_under_torchrun(*command):
    subprocess.run([sys.executable, *TORCHRUN, *command], env=os.environ | SETTINGS, check=True)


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
def test_a_run_that_is_killed_in_its_second_epoch_trains_on_each_row_once(
    run_ranks, images, tmp_path, name
):
    needs = {"torchrun": "torch", "trainer": "transformers", "fabric": "lightning"}.get(name, name)
    if not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    command = [EXAMPLES / f"training/train_{name}.py", images, tmp_path, "--epochs", 3]
    statuses, output = run_ranks(2, *command, fatal_step=27)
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


def test_a_run_that_is_killed_on_two_ranks_sees_the_same_pixels_on_three(
    run_ranks, images, tmp_path
):
    command = [EXAMPLES / "training/train_torchrun.py", images, tmp_path]
    run_ranks(2, *command, fatal_step=5)
    before = take_logged(tmp_path)
    run_under_torchrun(*command)
    trained = [key for keys in (before | take_logged(tmp_path)).values() for key in keys]
    assert sorted(trained) == sorted(order_of(images, 1))


def test_a_stream_takes_its_rank_from_its_data_parallel_group(run_ranks, images, tmp_path):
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
def test_a_planned_run_is_killed_on_two_ranks_and_finished_on_three(
    run_ranks, tmp_path, kind, field, unit
):
    rng, keys = random.Random(0), [f"{number:03d}" for number in range(120)]
    with ultar.ShardWriter(tmp_path / "data") as writer:
        for key in keys:
            size = unit * min(2 + int(rng.lognormvariate(3.5, 0.7)), 256)
            writer.write({"__key__": key, field: rng.randbytes(size), "cls": int(key) % 2})
    command = [EXAMPLES / "training/train_planned.py", kind, tmp_path / "data", tmp_path]
    assert run_ranks(2, *command, fatal_step=3)[0] == {-signal.SIGKILL}
    before = take_logged(tmp_path)
    run_under_torchrun(*command)
    after = take_logged(tmp_path)
    assert min(after) == 3 and sorted(key for x in (before | after).values() for key in x) == keys


def test_pretraining_that_changes_midway_gives_no_token_twice(run_ranks, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    script = EXAMPLES / "training" / "pretrain.py"
    example = runpy.run_path(str(script))
    assert run_ranks(1, script, "prepare", tmp_path)[0] == {0}

    # The text is tokenized again, so the places owe nothing to the shards. A token is a character.
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    corpus, key_at = "", []
    for source in example["SOURCES"]:
        for i, text in enumerate(example["make_up_text"](source)):
            tokens = tokenizer.encode(text).ids
            corpus += "".join(map(chr, tokens))
            key_at += [f"{source}-{i}"] * len(tokens)

    def places_of(batches):
        windows = ["".join(map(chr, tokens)) for batch in batches for tokens in batch]
        assert all(corpus.count(window) == 1 for window in windows)
        return sorted(start + i for start in map(corpus.index, windows) for i in range(64))

    def train(world_size, step, *flags):
        assert run_ranks(world_size, script, "train", tmp_path, *flags)[0] == {0}
        logs = [path.read_text() for path in tmp_path.glob(f"trained-{step}-*")]
        return places_of(map(json.loads, "".join(logs).splitlines()))

    def sources_of(places):
        return {key_at[x].partition("-")[0] for x in places}

    before = train(2, 0, "--until=20")
    state = torch.load(tmp_path / "checkpoint.pt")["loader"]
    takedown = tmp_path / "takedown.txt"
    cli.main(["delete", str(tmp_path / "tokens" / "web"), "--keys-from", str(takedown)])
    after = train(3, 20, "--until=40", "--add=forums", "--skip=200")

    unskipped = example["mix_of"](tmp_path, ["forums"], allow_changes=True)
    unskipped.load_state_dict(state)
    batches = [[x["tok"] for x in next(unskipped)] for _ in range(3 * 220)]
    skipped = places_of(batches[:600])
    assert after == places_of(batches[600:])
    assert len({*before, *skipped, *after}) == (2 * 20 + 3 * 220) * 2 * 64
    assert sources_of(before) == sources_of(after) - {"forums"} != sources_of(after)
    deleted = set(takedown.read_text().split())
    assert len(deleted & set(key_at)) == 50
    assert not deleted & {key_at[x] for x in skipped + after}
