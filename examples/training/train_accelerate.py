"""Train with Accelerate. The stream splits the rows, so the loader is not given to `prepare`.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_accelerate.py DATA OUTPUT
"""

import task
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

import ultar_dataloader as ultar
from ultar_dataloader.torch import StreamLoader


def main() -> None:
    arguments = task.parse_arguments(__doc__)
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    model = task.new_model()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))

    stream = ultar.Dataset(arguments.data).stream(
        shuffle=True, rank=accelerator.process_index, world_size=accelerator.num_processes
    )
    loader = StreamLoader(
        stream, task.BATCH_SIZE, transform=task.decode, num_workers=arguments.workers
    )
    accelerator.register_for_checkpointing(loader)
    checkpoint = arguments.output / "checkpoint"
    if checkpoint.exists():
        accelerator.load_state(checkpoint, map_location="cpu")

    for epoch in range(loader.epoch, arguments.epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(task.loss_of(model, send_to_device(batch, accelerator.device)))
            optimizer.step()
            task.log_keys(arguments.output, epoch, batch)
        accelerator.save_state(checkpoint)
    accelerator.end_training()


if __name__ == "__main__":
    main()
