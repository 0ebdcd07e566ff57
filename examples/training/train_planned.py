"""Train under torchrun on packed documents, or on speech that is batched by duration.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_planned.py text|speech DATA OUTPUT

For text, a sample's `tok` has 16-bit tokens. For speech, its `pcm` has 16-bit samples at 16 kHz,
and its `cls` a label. Kill it at any time, and start it again on any number of processes.
"""

import os
import sys
from typing import Any

import numpy as np
import task
import torch
import torch.distributed as dist
from torch.nn import functional

import ultar_dataloader as ultar
from ultar_dataloader.torch import StreamLoader

SEQUENCE_TOKENS = 256
VOCABULARY = 1024
BATCH_SECONDS = 4.0
FRAME = 160


def numbers_of(payload: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(payload, np.int16).astype(np.int64))


class Text(torch.nn.Module):
    """Predicts the next token. A group becomes one sequence."""

    def __init__(self) -> None:
        super().__init__()
        self.logits = torch.nn.Embedding(VOCABULARY, VOCABULARY)

    @staticmethod
    def plan(dataset: ultar.Dataset) -> ultar.Bins:
        return ultar.Bins(dataset.sizes("tok") // 2, SEQUENCE_TOKENS)

    @staticmethod
    def collate(group: list[dict[str, Any]]) -> dict[str, Any]:
        documents = [numbers_of(sample["tok"]) % VOCABULARY for sample in group]
        # No token is predicted across the end of a document.
        targets = [functional.pad(tokens[1:], (0, 1), value=-100) for tokens in documents]
        keys = [sample["__key__"] for sample in group]
        return {"key": keys, "tokens": torch.cat(documents), "targets": torch.cat(targets)}

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        return functional.cross_entropy(self.logits(batch["tokens"]), batch["targets"])


class Speech(torch.nn.Module):
    """Tells two classes apart. A group becomes one padded batch."""

    def __init__(self) -> None:
        super().__init__()
        self.filters = torch.nn.Conv1d(1, 2, FRAME, FRAME)

    @staticmethod
    def plan(dataset: ultar.Dataset) -> ultar.Padded:
        return ultar.Padded(dataset.sizes("pcm") / 2 / 16_000, BATCH_SECONDS)

    @staticmethod
    def collate(group: list[dict[str, Any]]) -> dict[str, Any]:
        waves = [numbers_of(sample["pcm"]) / 2**15 for sample in group]
        return {
            "key": [sample["__key__"] for sample in group],
            "waves": torch.nn.utils.rnn.pad_sequence(waves, batch_first=True),
            "labels": torch.tensor([int(sample["cls"]) for sample in group]),
        }

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        logits = self.filters(batch["waves"][:, None]).abs().amax(-1)
        return functional.cross_entropy(logits, batch["labels"])


def main() -> None:
    kind = Speech if sys.argv.pop(1) == "speech" else Text
    arguments = task.parse_arguments(__doc__)
    dist.init_process_group("gloo")
    dataset = ultar.Dataset(arguments.data)
    # "keep" gives each row exactly once, so some ranks may end a step early. `join` allows that.
    stream = dataset.stream(
        shuffle=True, plan=kind.plan(dataset), epochs=arguments.epochs, uneven="keep"
    )
    loader = StreamLoader(stream, collate_fn=kind.collate, num_workers=arguments.workers)
    model = torch.nn.parallel.DistributedDataParallel(kind())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    path, step = arguments.output / "checkpoint.pt", 0
    if path.exists():
        checkpoint = torch.load(path)
        model.load_state_dict(checkpoint["model"])
        loader.load_state_dict(checkpoint["loader"])
        step = checkpoint["step"]

    with model.join():
        for batch in loader:
            optimizer.zero_grad()
            loss = model(batch)
            task.log_keys(arguments.output, step, batch)
            loss.backward()
            optimizer.step()
            step += 1
            if dist.get_rank() == 0:
                state = {"model": model.state_dict(), "loader": loader.state_dict(), "step": step}
                torch.save(state, path.with_suffix(".tmp"))
                os.replace(path.with_suffix(".tmp"), path)
                print(f"step {step}: loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
    # Only now that the model is gone: gloo can hang if the model holds its last reference.
    dist.destroy_process_group()
