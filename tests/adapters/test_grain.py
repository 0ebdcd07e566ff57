"""A `Dataset` as the source of Grain's pipelines, and of a model in JAX."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks
from support import write_numbered, write_tar

# JAX would otherwise look for accelerators.
os.environ["JAX_PLATFORMS"] = "cpu"
grain = pytest.importorskip("grain")
jax = pytest.importorskip("jax")

UNTHREADED = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


def loader_of(dataset):
    sampler = grain.samplers.IndexSampler(len(dataset), shuffle=True, seed=1, num_epochs=1)
    return grain.DataLoader(data_source=dataset, sampler=sampler)


def test_grains_threads_give_each_sample_once(numbered):
    dataset = numbered(60)
    samples = list(grain.MapDataset.source(dataset).shuffle(1))
    assert samples != list(dataset)
    assert sorted(samples, key=lambda x: x["__key__"]) == list(dataset)


def test_grains_batched_read_takes_the_rows_together(numbered, monkeypatch):
    dataset, calls = numbered(60), []
    shuffled, take = grain.MapDataset.source(dataset).shuffle(1).repeat(), dataset.take
    expected = [shuffled[i] for i in range(55, 65)]
    monkeypatch.setattr(dataset, "take", lambda rows: calls.append(rows) or take(rows))
    assert shuffled._getitems(range(55, 65)) == expected
    assert list(map(len, calls)) == [10]


def test_batches_of_row_numbers_keep_payloads_whole(tmp_path):
    """Grain stacks bytes with numpy, which cuts off the zeros at their ends."""
    dataset = ultar.Dataset(write_tar(tmp_path / "a.tar", {"a.bin": b"a\0", "b.bin": b"bb\0\0"}))
    assert list(grain.MapDataset.source(dataset).batch(2)[0]["bin"]) == [b"a", b"bb"]
    assert grain.MapDataset.range(2).batch(2).map(dataset.take)[0] == list(dataset)


def test_a_loaders_state_follows_the_rows_and_not_their_place(tmp_path):
    write_numbered(tmp_path / "data", [9, 11])
    dataset = ultar.Dataset(tmp_path / "data")
    samples = iter(loader_of(dataset))
    list(itertools.islice(samples, 7))
    state = samples.get_state()
    moved = iter(loader_of(ultar.Dataset(shutil.copytree(tmp_path / "data", tmp_path / "moved"))))
    moved.set_state(state)
    rest = [x["__key__"] for x in samples]
    assert [x["__key__"] for x in moved] == rest
    assert len(rest) == 13
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        iter(loader_of(dataset.select(range(19, -1, -1)))).set_state(state)


def test_a_killed_jax_job_resumes_on_another_shard_count(numbered, tmp_path):
    dataset, saved = numbered(60), tmp_path / "saved"

    def job(count, step_count, read_options):
        def run(rank, join):
            rows = grain.MapDataset.source(dataset).shuffle(1).repeat()
            batches = grain.experimental.ElasticIterator(
                rows.map(lambda sample: int(sample["__key__"])),
                global_batch_size=6,
                shard_options=grain.sharding.ShardOptions(rank, count),
                read_options=read_options,
            )
            if saved.exists():
                batches.set_state(json.loads(saved.read_text()))
            given = list(itertools.islice(batches, step_count))
            return given, batches.get_state()

        results = on_ranks(run, count)
        assert not any(isinstance(result, str) for result in results), results
        saved.write_text(json.dumps(results[0][1]))
        return [np.concatenate(step) for step in zip(*(x for x, _ in results), strict=True)]

    def weight_after(steps):
        gradient = jax.jit(jax.grad(lambda weight, x: ((weight * x / 60 - 1) ** 2).mean()))
        weight = np.float32(0)
        for step in steps:
            weight -= 0.1 * gradient(weight, step)
        return float(weight)

    expected = job(1, 12, UNTHREADED)
    saved.unlink()
    resumed = job(2, 4, grain.ReadOptions(4, 8)) + job(3, 8, UNTHREADED)
    assert list(map(sorted, resumed)) == list(map(sorted, expected))
    assert sorted(np.concatenate(resumed[:10])) == list(range(60))
    # Once JAX has computed, its threads make a process unfit for the forks of other tests.
    (weights,) = on_ranks(lambda *_: [weight_after(expected), weight_after(resumed)], 1)
    assert weights[0] == pytest.approx(weights[1], rel=1e-5)
    assert weights[0] > 0.5
