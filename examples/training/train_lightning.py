"""Train with Lightning, which saves and restores the loader's state by itself.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_lightning.py DATA OUTPUT --epochs 3
"""

import argparse
import os
from typing import Any

import lightning
import task
import torch

import ultar_dataloader as ultar
from ultar_dataloader.torch import StreamLoader


class Classifier(lightning.LightningModule):
    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__()
        self.arguments = arguments
        self.model = task.new_model()

    def train_dataloader(self) -> StreamLoader:
        # Lightning splits only map-style datasets, so the rows are split once.
        return self._loader(ultar.Dataset(self.arguments.data).stream(shuffle=True))

    def val_dataloader(self) -> StreamLoader:
        return self._loader(ultar.Dataset(self.arguments.data).stream(shuffle=True, limit=16))

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        task.log_keys(self.arguments.output, self.global_step, batch)
        return task.loss_of(self.model, batch)

    def validation_step(self, batch: dict[str, Any]) -> None:
        print(f"validated on {' '.join(batch['key'])}\n", end="", flush=True)

    def _loader(self, stream: ultar.Stream) -> StreamLoader:
        return StreamLoader(
            stream, task.BATCH_SIZE, transform=task.decode, num_workers=self.arguments.workers
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main() -> None:
    arguments = task.parse_arguments(__doc__)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        arguments.output,
        filename="latest",
        every_n_train_steps=task.CHECKPOINT_STEPS,
        enable_version_counter=False,
    )
    trainer = lightning.Trainer(
        max_epochs=arguments.epochs,
        num_sanity_val_steps=0,
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    checkpoint = arguments.output / "latest.ckpt"
    trainer.fit(Classifier(arguments), ckpt_path=checkpoint if checkpoint.exists() else None)


if __name__ == "__main__":
    main()
