"""Train with Hugging Face's Trainer. A run resumes on any number of ranks and workers.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_trainer.py DATA OUTPUT --epochs 3
"""

from typing import Any

import task
import torch
from transformers import TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import ultar_dataloader as ultar
from ultar_dataloader.adapters.transformers import Trainer


class Classifier(torch.nn.Module):
    """As Trainer expects, it takes a batch's fields by name, and returns the loss."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = task.new_model()

    def forward(self, key: list[str], pixels: torch.Tensor, label: torch.Tensor) -> dict[str, Any]:
        return {"loss": task.loss_of(self.layers, {"pixels": pixels, "label": label})}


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
    model = Classifier()
    trainer = Trainer(model, settings, torch.utils.data.default_collate, train_dataset=stream)
    model.register_forward_pre_hook(
        lambda _, __, batch: task.log_keys(arguments.output, trainer.state.global_step, batch),
        with_kwargs=True,
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(arguments.output))


if __name__ == "__main__":
    main()
