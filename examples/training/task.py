"""What the training examples share: their arguments, a decoder, a small model and a log."""

import argparse
import os
import zlib
from pathlib import Path
from typing import Any

import torch

from ultar_dataloader.decode import Image

SIDE = 8
BATCH_SIZE = 4
CHECKPOINT_STEPS = 5
CROP = Image(SIDE, crop="random", flip=True)


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="a folder that make_dataset.py has written")
    parser.add_argument("output", type=Path, help="for the checkpoint; a run resumes from it")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    return arguments


def decode(sample: dict[str, Any]) -> dict[str, Any]:
    pixels = torch.from_numpy(CROP(sample["jpg"])).flatten()
    return {"key": sample["__key__"], "pixels": pixels, "label": int(sample["cls"])}


def new_model() -> torch.nn.Module:
    return torch.nn.Linear(SIDE * SIDE * 3, 2)


def loss_of(model: torch.nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(batch["pixels"] / 255 - 0.5), batch["label"])


def log_keys(output: Path, step: int, batch: dict[str, Any]) -> None:
    """Note which samples this process has trained on, as a line of the step and the keys.

    A picture's key is followed by a checksum of its pixels.
    """
    marks = [f":{zlib.crc32(bytes(x.tolist())):x}" for x in batch.get("pixels", ())]
    names = map(str.__add__, batch["key"], marks) if marks else batch["key"]
    with open(output / f"keys-{os.getpid()}.log", "a") as log:
        print(step, *names, file=log)
