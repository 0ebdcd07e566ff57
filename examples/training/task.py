"""What the training examples share: their arguments, a decoder, a small model and a log."""

import argparse
import io
import os
from pathlib import Path
from typing import Any

import torch
from PIL import Image

SIDE = 8
BATCH_SIZE = 4
CHECKPOINT_STEPS = 5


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
    image = Image.open(io.BytesIO(sample["jpg"])).convert("L").resize((SIDE, SIDE))
    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8)
    return {"key": sample["__key__"], "pixels": pixels / 255 - 0.5, "label": int(sample["cls"])}


def new_model() -> torch.nn.Module:
    return torch.nn.Linear(SIDE * SIDE, 2)


def loss_of(model: torch.nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(batch["pixels"]), batch["label"])


def log_keys(output: Path, step: int, batch: dict[str, Any]) -> None:
    """Note which samples this process has trained on, as a line of the step and the keys."""
    with open(output / f"keys-{os.getpid()}.log", "a") as log:
        print(step, *batch["key"], file=log)
