"""The ready Trainer, on real ranks."""

import json
import os
import signal

import numpy as np
import pytest

import ultar_dataloader as ultar
from pytorch.forked_ranks import on_ranks

transformers = pytest.importorskip("transformers")

import torch  # noqa: E402
from accelerate.state import AcceleratorState, GradientState  # noqa: E402
from transformers import LlamaConfig, LlamaForCausalLM  # noqa: E402

from ultar_dataloader.adapters.transformers import Trainer  # noqa: E402
from ultar_dataloader.torch import PackedCollate  # noqa: E402


@pytest.fixture(autouse=True)
def _own_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def settings(folder, **options):
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    sizes = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}
    return transformers.TrainingArguments(str(folder), **quiet | sizes | options)


def features(sample):
    return {"x": float(sample["__key__"]), "labels": 0.0, "unused": b""}


def most(sample):
    if int(sample["__key__"]) >= 8:
        raise ultar.Skip
    return features(sample)


def collate(samples):
    x = torch.tensor([float(sample["__key__"]) for sample in samples])
    return {"x": x, "labels": 0 * x}


class Line(torch.nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.weight, self.dropout = torch.nn.Parameter(torch.ones(1)), torch.nn.Dropout(dropout)
        self.seen = []

    def forward(self, x, labels):
        self.seen += x.int().tolist() if self.training else []
        y = self.dropout(x) * self.weight
        return {"loss": (y - labels).square().mean(), "logits": y}


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes))


def tokens_of(number):
    return [number] + [60 + i % 3 for i in range(1 + number * 7 % 9)]


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """Each begins with its number."""
    folder = tmp_path_factory.mktemp("documents")
    (folder / "a.jsonl").write_text("".join(f'{{"text": "{n}"}}\n' for n in range(47)))

    def encode(texts):
        return [tokens_of(int(text) if text.isdigit() else 0) for text in texts]

    return ultar.tokenize(folder / "a.jsonl", folder / "tok", encode)


def order_of(stream):
    return [int(sample["__key__"]) for sample in stream]


class Kill(transformers.TrainerCallback):
    """Rank 0 outlives the others only to be killed by `on_ranks`."""

    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            torch.distributed.barrier()
            if args.process_index:
                os.kill(os.getpid(), signal.SIGKILL)
            raise InterruptedError("killed")


def trained(folder, make_trainer, world_size, *, fatal_step=None, **options):
    """Each step's rows on all ranks, and what rank 0 has to say."""

    def job(rank, join):
        join()
        trainer, rows_of = make_trainer(settings(folder, save_strategy="steps", **options))

        def log(_, __, batch):
            with open(folder / "log", "a") as file:
                print(json.dumps([trainer.state.global_step, rows_of(batch)]), file=file)

        trainer.model.register_forward_pre_hook(log, with_kwargs=True)
        trainer.add_callback(Kill(fatal_step))
        trainer.train(resume_from_checkpoint=not fatal_step)
        torch.distributed.barrier()
        state = trainer.state
        return state.epoch, state.num_train_epochs, state.max_steps - state.global_step

    (outcome,), steps = on_ranks(job, world_size, awaited_count=1), {}
    assert outcome == ("InterruptedError: killed" if fatal_step else (3, 3, 0))
    for step, rows in map(json.loads, (folder / "log").read_text().splitlines()):
        steps.setdefault(step, []).extend(rows)
    (folder / "log").unlink()
    return steps


def test_a_killed_run_goes_on_with_other_ranks_workers_and_accumulation(numbered, tmp_path):
    dataset = numbered(42)

    def make(args):
        return Trainer(Line(), args, collate, dataset), lambda batch: batch["x"].int().tolist()

    options = {"save_steps": 9, "remove_unused_columns": False, "data_seed": 5}
    before = trained(tmp_path, make, 2, fatal_step=11, gradient_accumulation_steps=2, **options)
    after = trained(tmp_path, make, 3, dataloader_num_workers=1, **options)
    assert min(after) == 9
    order = order_of(dataset.stream(shuffle=True, seed=5, epochs=3))
    for _, rows in sorted((before | after).items()):
        assert sorted(rows) == sorted(order[: len(rows)])
        del order[: len(rows)]
    assert not order


def test_a_packed_run_goes_on_with_other_ranks(documents, tmp_path):
    def make(args):
        stream = documents.stream(shuffle=True, plan=ultar.Bins("tok", 16), uneven="mask")
        return Trainer(llama(), args, PackedCollate(), stream), numbers_in

    def numbers_in(batch):
        is_first = (batch["position_ids"] == 0) & (batch["labels"] != -100).any()
        return batch["input_ids"][is_first].tolist()

    options = {"save_steps": 4, "gradient_accumulation_steps": 2}
    before = trained(tmp_path, make, 2, fatal_step=9, dataloader_num_workers=1, **options)
    after = trained(tmp_path, make, 3, **options)
    rows = [row for _, rows in sorted((before | after).items()) for row in rows]
    assert [sorted(rows[i : i + 47]) for i in range(0, len(rows), 47)] == [list(range(47))] * 3


@pytest.mark.parametrize(
    ("arguments", "options", "row_count"),
    [
        ({}, {"num_train_epochs": 2.5}, 28),
        ({}, {"max_steps": 7}, 24),
        ({"epochs": None}, {"max_steps": 7}, 28),
        ({"epochs": 2}, {"num_train_epochs": 2}, 40),
        ({"epoch_rows": 6}, {"num_train_epochs": 3}, 18),
    ],
)
def test_each_checkpoint_leads_to_the_same_rows_and_weights(
    numbered, tmp_path, arguments, options, row_count
):
    dataset = numbered(10)

    def run(checkpoint=None, **more):
        stream = dataset.stream(shuffle=True, transform=features, **arguments)
        args = settings(tmp_path, gradient_accumulation_steps=2, **options, **more)
        trainer = Trainer(Line(dropout=0.5), args, train_dataset=stream)
        trainer.train(checkpoint)
        return trainer.model.seen, trainer.model.weight.item(), trainer.state.epoch

    seen, *end = run(save_strategy="steps", save_steps=1)
    assert seen == order_of(dataset.stream(shuffle=True, epochs=4))[:row_count]
    lengths = set()
    for checkpoint in (checkpoints := list(tmp_path.glob("checkpoint-*"))):
        rest, *same_end = run(str(checkpoint))
        assert (rest, same_end) == (seen[row_count - len(rest) :], end)
        lengths.add(len(rest))
    assert len(lengths) == len(checkpoints) and 0 in lengths


def test_evaluation_counts_each_row_once(numbered, documents, tmp_path):
    dataset = numbered(10)

    def job(rank, join):
        def compute_metrics(found):
            return {"rows": found.predictions.tolist(), "losses": len(found.losses)}

        join()
        args = settings(tmp_path, include_for_metrics=["loss"], dataloader_drop_last=True)
        sets = {x: dataset.stream(transform=features, limit=n) for x, n in [("a", 7), ("b", 5)]}
        trainer = Trainer(Line(), args, eval_dataset=sets, compute_metrics=compute_metrics)
        packed = documents.stream(plan=ultar.Bins("tok", 16))
        language = Trainer(llama(), settings(tmp_path), PackedCollate(), eval_dataset=packed)
        predicted = trainer.predict(sets["a"]).predictions.tolist()
        few = trainer.predict(dataset.stream(transform=most, on_error="skip", start=2))
        assert few.predictions.tolist() == [2, 3, 4, 5, 6, 7]
        return trainer.evaluate(), predicted, language.evaluate()["eval_loss"]

    outcomes = on_ranks(job, 3)
    model, rows = llama(), [torch.tensor([tokens_of(n)]) for n in range(47)]
    losses = [model(row, labels=row).loss.item() for row in rows]
    by_token = np.average(losses, weights=[row.numel() - 1 for row in rows])
    for metrics, predicted, loss in outcomes:
        assert metrics["eval_a_rows"] == predicted == list(range(7))
        assert (metrics["eval_b_rows"], metrics["eval_b_losses"]) == (list(range(5)), 5)
        assert (metrics["eval_a_loss"], metrics["eval_b_loss"]) == pytest.approx((13, 6))
        assert loss == pytest.approx(by_token, rel=1e-5)


def test_evaluating_and_skipped_rows_leave_training_in_its_place(numbered, tmp_path):
    stream = numbered(10).stream(transform=most, on_error="skip")
    args = settings(tmp_path, eval_strategy="steps", eval_steps=3, num_train_epochs=2)
    trainer = Trainer(Line(), args, train_dataset=stream, eval_dataset=stream)
    trainer.train()
    assert (trainer.model.seen, trainer.state.epoch) == (list(range(8)) * 2, 2)
    assert trainer.predict(stream).label_ids.shape == (8,)


def test_a_checkpoint_without_the_place_in_the_data_is_refused(numbered, tmp_path):
    stream = numbered(10).stream(shuffle=True, transform=features)
    first = Trainer(Line(), settings(tmp_path, save_strategy="steps", save_steps=7), None, stream)
    first.train()
    checkpoint = tmp_path / "checkpoint-7"
    saved = json.loads((checkpoint / "ultar_state.json").read_text())
    assert (sorted(saved), saved["loader"]["position"]) == (["first_epoch", "loader"], 14)
    (checkpoint / "ultar_state.json").unlink()
    with pytest.raises(ultar.CheckpointError, match=r"ultar_state\.json is missing"):
        Trainer(Line(), settings(tmp_path), None, stream).train(str(checkpoint))
    anew = Trainer(Line(), settings(tmp_path, ignore_data_skip=True), None, stream)
    anew.train(str(checkpoint))
    assert anew.model.seen == first.model.seen[10:]


def test_streams_that_trainer_would_miscount_are_refused(documents, tmp_path):
    def trainer_of(collator=PackedCollate(), **arguments):  # noqa: B008
        stream = documents.stream(plan=ultar.Bins("tok", 16), **arguments)
        return Trainer(Line(), settings(tmp_path), collator, stream, stream)

    with pytest.raises(ValueError, match="differ in length"):
        trainer_of(epochs=2).train()
    with pytest.raises(ValueError, match="leave out columns"):
        trainer_of(collate, columns=True).train()
    with pytest.raises(ultar.RankError, match='uneven="keep"'):
        trainer_of(uneven="keep", rank=0, world_size=2).train()
    with pytest.raises(ValueError, match="would never end"):
        trainer_of().evaluate(documents.stream(epochs=None))
