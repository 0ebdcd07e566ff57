"""Lightning's Trainer, which is given nothing but a loader."""

import copy
import itertools
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks, refusal_of
from support import numbers_of, write_numbered

lightning = pytest.importorskip("lightning")

import torch  # noqa: E402
from lightning.pytorch import callbacks  # noqa: E402

from ultar_dataloader.torch import IterableStream, StreamLoader  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning"),
]

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.ERROR, "lightning.pytorch")


class Steps:
    """It notes each batch, and may ask for the number of steps, as a schedule of rates does."""

    def __init__(self, *, counts_steps=False, fatal_step=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.counts_steps, self.fatal_step = counts_steps, fatal_step
        self.trained, self.evaluated, self.step_count = [], [], None

    def configure_model(self):
        pass

    def configure_optimizers(self):
        if self.counts_steps:
            self.step_count = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch):
        if self.global_step == self.fatal_step:
            raise InterruptedError
        self.trained.append(batch)
        return self.weight.sum()

    def on_validation_start(self):
        self.evaluated.append([])

    def validation_step(self, batch):
        self.evaluated[-1] += batch

    def predict_step(self, batch):
        return batch


class Model(Steps, lightning.LightningModule):
    pass


class Saver(lightning.Callback):
    """Saves in every hook of the first steps. Within a step, that is as after an exception."""

    def __init__(self):
        self.saved = {}

    def save(self, trainer, model, *_):
        if len(model.trained) <= 3 and not trainer.sanity_checking:
            trainer.save_checkpoint(path := f"{len(self.saved)}.ckpt")
            self.saved[path] = len(model.trained)

    on_train_batch_start = on_train_batch_end = on_validation_end = on_train_epoch_end = save


def trainer_of(*hooks, package=lightning, **options):
    saves = any(isinstance(hook, callbacks.Checkpoint) for hook in hooks)
    options = {"accelerator": "cpu", "enable_checkpointing": saves, **QUIET, **options}
    return package.Trainer(callbacks=list(hooks), **options)


def fit(model, *loaders, hooks=(), checkpoint=None, **options):
    trainer_of(*hooks, **options).fit(model, *loaders, ckpt_path=checkpoint)
    return model


def loader_of(stream, batch_size=4, **options):
    return StreamLoader(stream, batch_size, collate_fn=numbers_of, **options)


def flat(batches):
    return [row for batch in batches for row in batch]


def packed(dataset, **options):
    lengths = np.random.default_rng(0).integers(1, 12, len(dataset))
    return loader_of(dataset.stream(shuffle=True, plan=ultar.Bins(lengths, 16), **options), None)


LOADERS = {
    "epochs": lambda rows: loader_of(rows.stream(shuffle=True)),
    "plan": packed,
    "short epochs": lambda rows: loader_of(ultar.mix([rows, rows], epoch_rows=8)),
    "endless": lambda rows: loader_of(rows.stream(shuffle=True, epochs=None), 5),
    "mix": lambda rows: loader_of(ultar.mix([rows, rows])),
    "two": lambda rows: [LOADERS[name](rows) for name in ("mix", "epochs")],
}


@pytest.mark.parametrize(
    ("kind", "counts_steps", "options"),
    [
        ("epochs", False, {"max_epochs": 3}),
        ("epochs", True, {"max_epochs": 3, "limit_val_batches": 0}),
        ("epochs", False, {"max_steps": 7, "limit_train_batches": 2}),
        ("plan", True, {"max_epochs": 2}),
        ("short epochs", False, {"max_epochs": 3}),
        ("endless", False, {"max_epochs": 3, "limit_train_batches": 2}),
        ("mix", True, {"max_steps": 6, "max_epochs": 9}),
        ("two", False, {"max_steps": 6}),
        ("two", True, {"max_epochs": 3, "limit_train_batches": 2}),
    ],
    ids=str,
)
def test_a_checkpoint_from_any_hook_resumes_with_the_next_batch(
    numbered, kind, counts_steps, options
):
    def trained(**more):
        loaders = LOADERS[kind](numbered(12)), loader_of(numbered(12).stream(limit=4))
        return fit(Model(counts_steps=counts_steps), *loaders, **options, **more).trained

    saver = Saver()
    whole = trained(hooks=[saver])
    assert len(whole) >= 6 and len(saver.saved) >= 7
    for path, count in saver.saved.items():
        assert trained(checkpoint=path) == whole[count:], path


@pytest.mark.parametrize(
    ("kind", "options"), [("epochs", {}), ("mix", {"limit_train_batches": 3})], ids=str
)
def test_a_run_that_is_resumed_after_every_hook_trains_on_the_same_batches(numbered, kind, options):
    def trained(**more):
        return fit(Model(), LOADERS[kind](numbered(12)), max_epochs=3, **options, **more).trained

    class Stopper(lightning.Callback):
        def stop(self, trainer, hook):
            if (trainer.global_step, hook) not in stops:
                stops.add((trainer.global_step, hook))
                batches.extend(trainer.lightning_module.trained)
                raise InterruptedError

        def on_train_batch_start(self, trainer, *_):
            self.stop(trainer, "start")

        def on_train_batch_end(self, trainer, *_):
            self.stop(trainer, "end")

    stops, batches = set(), []
    while len(stops) < 17:
        hooks = Stopper(), callbacks.OnExceptionCheckpoint(".", "stopped")
        with pytest.raises(InterruptedError):
            trained(hooks=hooks, checkpoint="stopped.ckpt" if stops else None)
    assert batches + trained(checkpoint="stopped.ckpt") == trained()


@pytest.mark.parametrize("kind", ["epochs", "endless", "mix"])
@pytest.mark.parametrize("limit", [1.0, 3])
def test_a_run_that_stops_at_max_steps_goes_on_as_a_plain_loop_would(numbered, kind, limit):
    saver, model = callbacks.ModelCheckpoint(".", "latest"), Model()
    for step_count, checkpoint in [(4, None), (9, "latest.ckpt")]:
        options = {"max_steps": step_count, "limit_train_batches": limit}
        fit(model, LOADERS[kind](numbered(12)), hooks=[saver], checkpoint=checkpoint, **options)
    loops = itertools.chain.from_iterable([LOADERS[kind](numbered(12))] * 3)
    assert model.trained == list(itertools.islice(loops, 9))


def test_the_batch_that_has_failed_comes_again(numbered):
    def loader():
        return loader_of(numbered(24).stream(shuffle=True), num_workers=1)

    model, saver = Model(fatal_step=4), callbacks.OnExceptionCheckpoint(".", "failed")
    with pytest.raises(InterruptedError):
        fit(model, loader(), hooks=[saver], max_epochs=1)
    rest = fit(Model(), loader(), checkpoint="failed.ckpt", max_epochs=1).trained
    assert model.trained + rest == list(loader())


def test_an_endless_loader_stands_after_the_last_batch_that_was_trained(numbered):
    loader, model = LOADERS["mix"](numbered(12)), Model()
    fit(fit(model, loader, max_steps=2), loader, max_steps=3)
    assert model.trained == list(itertools.islice(LOADERS["mix"](numbered(12)), 5))
    assert loader.state_dict()["position"] == 20


def test_every_epoch_of_a_plan_has_every_row_and_the_steps_that_were_counted(numbered):
    loader, lengths = packed(numbered(200)), set()
    for epoch in range(4):
        loader.set_epoch(epoch)
        lengths.add(len(loader))
    assert len(lengths) > 1
    model = fit(Model(counts_steps=True), packed(numbered(200)), max_epochs=4)
    assert len(model.trained) == model.step_count
    assert np.sort(np.reshape(flat(model.trained), (4, 200))).tolist() == [list(range(200))] * 4


@pytest.mark.parametrize("kind", ["epochs", "plan"])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_an_epoch_goes_on_to_its_end_on_another_number_of_ranks(numbered, kind, before, after):
    rows = numbered(48)

    def job(rank, join, fatal_step=None, checkpoint=None):
        join()
        model = Model(fatal_step=fatal_step)
        saver = callbacks.ModelCheckpoint(".", "latest", every_n_train_steps=4)
        loader = LOADERS[kind](rows)
        options = {"devices": int(os.environ["WORLD_SIZE"]), "strategy": "ddp", "max_epochs": 2}
        try:
            fit(
                model,
                loader,
                loader_of(rows.stream(limit=2)),
                **options,
                hooks=[saver],
                checkpoint=checkpoint,
            )
        except InterruptedError:
            assert fatal_step
        return flat(model.trained), len(model.evaluated)

    first = on_ranks(lambda *ranks: job(*ranks, fatal_step=4), before)
    second = on_ranks(lambda *ranks: job(*ranks, checkpoint="latest.ckpt"), after)
    counts = np.bincount(flat(trained for trained, _ in first + second), minlength=48)
    # One group may even the ranks out.
    assert counts.min() == 2 and counts.sum() <= 96 + (4 if kind == "plan" else 0)
    assert {validation_count for _, validation_count in second} == {2}


@pytest.mark.parametrize("kind", ["loader", "persistent workers", "short epochs", "adapter"])
def test_validation_has_the_same_rows_each_time(numbered, kind):
    options = {"epoch_rows": 12} if kind == "short epochs" else {}
    stream = numbered(24).stream(shuffle=True, **options)
    first = numbers_of(copy.copy(stream))[:8]
    if kind == "adapter":
        loader = torch.utils.data.DataLoader(IterableStream(stream), 4, collate_fn=numbers_of)
    else:
        workers = {"num_workers": 1, "persistent_workers": True} if "workers" in kind else {}
        loader = loader_of(stream, **workers)
    model, trainer = Model(), trainer_of(max_epochs=2, limit_val_batches=2, num_sanity_val_steps=1)
    trainer.fit(model, loader_of(numbered(12).stream()), loader)
    trainer.validate(model, loader, verbose=False)
    assert model.evaluated == [first[:4], first, first, first]


def test_loaders_that_are_made_anew_for_each_epoch_give_that_epoch(numbered):
    class Reloading(Model):
        def train_dataloader(self):
            return LOADERS["epochs"](numbered(12))

    model = fit(Reloading(), max_epochs=3, reload_dataloaders_every_n_epochs=1)
    assert flat(model.trained) == numbers_of(numbered(12).stream(shuffle=True, epochs=3))


def test_training_begins_at_the_first_row_after_a_search_for_the_rate(numbered):
    model, finder = Model(), callbacks.LearningRateFinder(num_training_steps=5, update_attr=False)
    fit(model, LOADERS["epochs"](numbered(12)), hooks=[finder], max_epochs=2)
    assert flat(model.trained[5:]) == numbers_of(numbered(12).stream(shuffle=True, epochs=2))


def test_it_predicts_on_a_loader_that_is_passed_or_that_the_model_makes(numbered):
    def loader(_=None):
        return StreamLoader(numbered(12).stream(), 5, transform=lambda x: int(x["__key__"]))

    class Making(Model):
        predict_dataloader = loader

    for batches in (trainer_of().predict(Model(), loader()), trainer_of().predict(Making())):
        assert [x.tolist() for x in batches] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11]]


def test_the_last_batches_of_an_adapter_s_workers_are_trained_on(numbered):
    rows = IterableStream(numbered(20).stream())
    loader = torch.utils.data.DataLoader(rows, 4, collate_fn=numbers_of, num_workers=2)
    assert sorted(flat(fit(Model(), loader, max_epochs=1).trained)) == list(range(20))


def test_workers_are_seeded_and_the_trainer_s_loader_has_our_attributes(numbered, monkeypatch):
    monkeypatch.setenv("PL_SEED_WORKERS", "1")
    loader, trainer = LOADERS["epochs"](numbered(12)), trainer_of(max_epochs=1)
    trainer.fit(Model(), loader)
    assert loader.worker_init_fn is not None
    assert trainer.train_dataloader.stats()["rows"] == 12


def test_the_package_pytorch_lightning_is_met_too(numbered):
    package = pytest.importorskip("pytorch_lightning")
    model = type("Model", (Steps, package.LightningModule), {})()
    fit(
        model, LOADERS["endless"](numbered(12)), package=package, max_steps=4, limit_train_batches=2
    )
    assert model.trained == list(itertools.islice(LOADERS["endless"](numbered(12)), 4))


def test_a_job_without_our_loaders_is_left_as_it_is():
    loader, trainer = torch.utils.data.DataLoader(range(4)), trainer_of(max_epochs=1)
    (hook,) = pickle.loads(pickle.dumps(trainer)).callbacks
    assert type(hook).__name__ == "UltarCallback"
    trainer.fit(Model(), loader)
    trainer.save_checkpoint("plain.ckpt")
    assert trainer.train_dataloader is loader and "process_dataloader" not in vars(trainer.strategy)
    assert torch.load("plain.ckpt")["callbacks"] == {}


def test_ranks_that_share_a_model_get_the_same_batches_once_they_are_given_the_group(numbered):
    rows = numbered(12)

    class Sharing(Model):
        def train_dataloader(self):
            group = self.device_mesh.get_group("data_parallel")
            return loader_of(rows.stream(shuffle=True, group=group))

    def job(rank, join):
        def trained(model, *loaders):
            strategy = lightning.pytorch.strategies.ModelParallelStrategy(1, 2)
            return fit(model, *loaders, strategy=strategy, devices=2, max_epochs=1).trained

        join()
        return refusal_of(lambda: trained(Model(), LOADERS["epochs"](rows))), trained(Sharing())

    for said, trained in on_ranks(job):
        assert "'tensor_parallel'" in said and "group=" in said
        assert trained == list(LOADERS["epochs"](rows))


SCRIPT = """
    import functools, json, os, pathlib
    import lightning, torch
    import ultar_dataloader as ultar
    from ultar_dataloader.torch import StreamLoader

    # The ranks meet in a file, so that no port is needed.
    meeting = pathlib.Path("meeting").resolve().as_uri()
    distributed = torch.distributed
    distributed.init_process_group = functools.partial(
        distributed.init_process_group, init_method=meeting
    )

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            keys.extend(batch["__key__"])
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    keys, model = [], Model()
    model.weight = torch.nn.Parameter(torch.ones(1))
    loader = StreamLoader(ultar.Dataset("data").stream(shuffle=True), 4)
    lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, barebones=True).fit(model, loader)
    pathlib.Path(f"{distributed.get_rank()}.json").write_text(json.dumps(keys))
    distributed.barrier()
"""


def test_a_loader_that_is_made_before_fit_works_under_lightning_s_own_launcher(tmp_path):
    ultar.index(write_numbered(tmp_path / "data", [24]))
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    settings = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command, environment = [sys.executable, "train.py"], os.environ | settings
    with subprocess.Popen(command, env=environment, start_new_session=True) as job:
        try:
            assert job.wait(200) == 0
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise
    shares = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert sorted(map(int, flat(shares))) == list(range(24))
