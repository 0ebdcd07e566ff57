"""Train with Hugging Face's Trainer, which resumes by its count of steps, on the same ranks.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_trainer.py DATA OUTPUT --epochs 3
"""

from pathlib import Path
from typing import Any

import task
import torch
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import ultar_dataloader as ultar
from ultar_dataloader.torch import StreamLoader


class StreamTrainer(Trainer):  # type: ignore[misc]
    """Its `train_dataset` is a stream."""

    def get_train_dataloader(self) -> Any:
        loader = StreamLoader(
            self.train_dataset,
            self.args.per_device_train_batch_size,
            num_workers=self.args.dataloader_num_workers,
        )
        return self.accelerator.prepare(loader)

    def get_resumed_dataloader(self, dataloader: StreamLoader, num_batches: int) -> StreamLoader:
        return dataloader.skip_batches(num_batches)

    def compute_loss(self, model: torch.nn.Module, inputs: Any, **_: Any) -> torch.Tensor:
        task.log_keys(Path(self.args.output_dir), self.state.global_step, inputs)
        return task.loss_of(model, inputs)


def main() -> None:
    arguments = task.parse_arguments(__doc__)
    settings = TrainingArguments(
        str(arguments.output),
        num_train_epochs=arguments.epochs,
        per_device_train_batch_size=task.BATCH_SIZE,
        dataloader_num_workers=arguments.workers,
        save_steps=task.CHECKPOINT_STEPS,
        save_total_limit=2,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )
    stream = ultar.Dataset(arguments.data).stream(shuffle=True, transform=task.decode)
    trainer = StreamTrainer(task.new_model(), settings, train_dataset=stream)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(arguments.output))


if __name__ == "__main__":
    main()
