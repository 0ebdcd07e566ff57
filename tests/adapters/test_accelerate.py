"""Accelerate's `prepare`, and Hugging Face's Trainer, which calls it."""

import collections
import itertools
import subprocess
import sys
import types

import numpy as np
import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks, refusal_of
from support import numbers_of

accelerate = pytest.importorskip("accelerate")

import torch  # noqa: E402
from accelerate import Accelerator, DataLoaderConfiguration, ParallelismConfig  # noqa: E402
from accelerate.state import AcceleratorState, GradientState  # noqa: E402
from torch.utils.data import DataLoader, IterableDataset  # noqa: E402

from ultar_dataloader.torch import IterableStream, StreamLoader  # noqa: E402

ROWS = list(range(48))


@pytest.fixture(autouse=True)
def _own_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture
def rows(numbered):
    return numbered(len(ROWS))


def number(sample):
    return int(sample["__key__"])


def loader_of(stream):
    return StreamLoader(stream, 4, transform=number)


def test_importing_the_loader_loads_no_framework():
    code = "import sys, ultar_dataloader.torch; print(*{x.split('.')[0] for x in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"accelerate", "lightning", "pytorch_lightning", "transformers"}.isdisjoint(loaded)


def test_a_prepared_loader_gives_each_row_once_and_a_new_epoch_each_loop(rows):
    def job(rank, join):
        join()
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
        loader, epochs, syncs = accelerator.prepare(loader_of(rows.stream(shuffle=True))), [], []
        while loader.epoch < 2:
            epochs.append([])
            for batch in loader:
                with accelerator.accumulate():
                    epochs[-1] += accelerator.gather_for_metrics(batch).tolist()
                    syncs.append(accelerator.sync_gradients)
        return epochs, syncs

    ((first, second), syncs), _ = on_ranks(job)
    assert sorted(first) == sorted(second) == ROWS and first != second
    assert syncs == [False, False, False, True, False, True] * 2


@pytest.mark.parametrize(("places", "device"), [(True, "meta"), (False, "cpu")])
def test_batches_go_to_the_device_if_the_accelerator_says_so(rows, monkeypatch, places, device):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    other, own = Accelerator(device_placement=not places), Accelerator(device_placement=places)
    other.prepare(loader_of(rows.stream()))
    assert {batch.device.type for batch in own.prepare(loader_of(rows.stream()))} == {device}


def test_several_epochs_in_a_loop_do_not_go_with_set_epoch(rows):
    loader = Accelerator(cpu=True).prepare(loader_of(rows.stream(epochs=2)))
    assert len(list(loader)) == 24
    with pytest.raises(ValueError, match="would repeat rows"):
        loader.set_epoch(1)


def test_save_state_includes_the_loader(rows, tmp_path):
    first, second = Accelerator(cpu=True), Accelerator(cpu=True)
    before, after = (x.prepare(loader_of(rows.stream(shuffle=True))) for x in (first, second))
    batches = list(itertools.islice(before, 5))
    first.save_state(tmp_path)
    second.load_state(tmp_path)
    assert torch.cat([*batches, *after]).tolist() == numbers_of(rows.stream(shuffle=True))


def test_what_accelerate_would_miscount_is_refused(rows):
    def job(rank, join):
        def prepared(**options):
            return accelerator.prepare(loader_of(rows.stream(**options)))

        join()
        accelerator = Accelerator(cpu=True)
        halving = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(True))
        uses = {
            "rank of 2 data": lambda: prepared(world_size=1),
            "skip_batches": lambda: list(accelerator.skip_first_batches(prepared(), 1)),
            "split_batches": lambda: list(halving.prepare(loader_of(rows.stream()))),
            "twice": lambda: list(map(accelerator.gather_for_metrics, prepared(limit=5))),
        }
        said = {cause: refusal_of(use) for cause, use in uses.items()}
        masked = rows.stream(limit=5, uneven="mask")
        masked = StreamLoader(masked, 4, collate_fn=lambda x: [y.get("__padding__") for y in x])
        (marks,) = map(accelerator.gather_for_metrics, accelerator.prepare(masked))
        return said, marks, len(list(prepared(limit=5)))

    for rank, (said, marks, step_count) in enumerate(on_ranks(job)):
        assert f"has rank {rank} of 2 data-parallel" in said.pop("rank of 2 data")
        assert all(cause in message for cause, message in said.items())
        assert (list(map(bool, marks)), step_count) == ([False] * 5 + [True], 1)


class OwnDataset(IterableDataset):
    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        return map(number, iter(self.stream))


@pytest.mark.parametrize(("dispatches", "workers"), [(True, 0), (False, 0), (False, 1)])
def test_only_a_stream_with_all_rows_is_split_by_accelerate(rows, dispatches, workers):
    def job(rank, join):
        def prepared(dataset):
            return accelerator.prepare(DataLoader(dataset, 4, num_workers=workers))

        join()
        config = DataLoaderConfiguration(dispatch_batches=dispatches)
        accelerator, trained = Accelerator(cpu=True, dataloader_config=config), []
        said = [refusal_of(lambda: list(prepared(IterableStream(rows.stream(), transform=number))))]
        if not dispatches:
            said.append(refusal_of(lambda: list(prepared(OwnDataset(rows.stream())))))
        for batch in prepared(IterableStream(rows.stream(world_size=1), transform=number)):
            trained += batch.tolist()
            validated = numbers_of(rows.stream(limit=4))
        return said, trained, validated

    (said, first, validated), (_, second, _) = on_ranks(job)
    assert all("a second time" in message for message in said)
    assert (sorted(first + second), validated) == (ROWS, [0, 2])


def test_ranks_that_share_a_model_must_have_one_rank_of_the_stream(rows, monkeypatch):
    """These take GPUs or DeepSpeed, so only their settings are put where Accelerate keeps them."""

    def job(rank, join):
        def outcome(**options):
            try:
                loader = accelerator.prepare_data_loader(loader_of(rows.stream(**options)))
                return torch.cat(list(loader)).tolist()
            except ultar.RankError as error:
                return str(error)

        join()
        accelerator, outcomes = Accelerator(cpu=True), {}
        autotp = types.SimpleNamespace(deepspeed_config={"tensor_parallel": {"autotp_size": 2}})
        for name, config, plugin in [
            ("tp", ParallelismConfig(dp_shard_size=2, tp_size=2), None),
            ("cp", ParallelismConfig(dp_shard_size=2, cp_size=2), None),
            ("autotp", None, autotp),
            ("ulysses", ParallelismConfig(dp_replicate_size=2, sp_size=2), None),
        ]:
            accelerator.state.parallelism_config = config
            monkeypatch.setattr(AcceleratorState, "deepspeed_plugin", plugin)
            outcomes[name] = outcome(), outcome(rank=rank // 2, world_size=2)
        return outcomes

    for rank, outcomes in enumerate(on_ranks(job, 4)):
        own, shared = outcomes.pop("ulysses")
        assert own == ROWS[rank::4] and "leave out the stream's rank" in shared
        for own, shared in outcomes.values():
            assert "process_index // 2 and world_size=2" in own and shared == ROWS[rank // 2 :: 2]


def test_trainer_gives_each_packed_row_once_in_every_epoch_and_over_a_resume(numbered, tmp_path):
    transformers = pytest.importorskip("transformers")
    dataset, seen = numbered(200), []
    plan = ultar.Bins(np.random.default_rng(0).integers(1, 12, len(dataset)), 16)

    def loader():
        stream = dataset.stream(shuffle=True, plan=plan)
        return StreamLoader(stream, collate_fn=lambda group: {"rows": numbers_of(group)})

    class Recording(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(loader())

        def get_resumed_dataloader(self, dataloader, num_batches):
            return dataloader.skip_batches(num_batches)

        def compute_loss(self, model, inputs, **_):
            seen.extend(inputs["rows"])
            return model(torch.ones(1)).sum()

    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 50:
                control.should_save = control.should_training_stop = True

    plain = loader()
    assert len({sum(1 for _ in plain) for _ in range(4)}) > 1
    settings = transformers.TrainingArguments(
        tmp_path,
        num_train_epochs=4,
        gradient_accumulation_steps=2,
        save_strategy="no",
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    for checkpoint in (None, str(tmp_path / "checkpoint-50")):
        trainer = Recording(torch.nn.Linear(1, 1), settings, callbacks=[Stop()])
        trainer.train(resume_from_checkpoint=checkpoint)
        assert checkpoint or 200 < len(seen) < 400
    epochs = [collections.Counter(seen[start : start + 200]) for start in range(0, len(seen), 200)]
    assert epochs == [dict.fromkeys(range(200), 1)] * 4
