"""Train with Lightning, which saves and restores the loader's state by itself.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_lightning.py DATA OUTPUT --steps 100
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
        # The process group exists by now. Lightning splits only map-style datasets, so the rows
        # are split once. It ends an epoch by its own count of batches, which is wrong after a
        # resume on more ranks, so one long pass holds all the epochs. That pass is finite,
        # because Lightning reads a batch ahead of a loader that has no length.
        stream = ultar.Dataset(self.arguments.data).stream(shuffle=True, epochs=1_000_000)
        return StreamLoader(
            stream, task.BATCH_SIZE, transform=task.decode, num_workers=self.arguments.workers
        )

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        task.log_keys(self.arguments.output, self.global_step, batch)
        return task.loss_of(self.model, batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main() -> None:
    arguments = task.parse_arguments(__doc__)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        arguments.output, filename="latest", every_n_train_steps=5, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        max_steps=arguments.steps,
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    checkpoint = arguments.output / "latest.ckpt"
    trainer.fit(Classifier(arguments), ckpt_path=checkpoint if checkpoint.exists() else None)


if __name__ == "__main__":
    main()
