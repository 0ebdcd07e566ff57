"""Train with Accelerate, whose checkpoints include a prepared loader.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_accelerate.py DATA OUTPUT --epochs 3
"""

import task
import torch
from accelerate import Accelerator

import ultar_dataloader as ultar
from ultar_dataloader.torch import StreamLoader


def main() -> None:
    arguments = task.parse_arguments(__doc__)
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    stream = ultar.Dataset(arguments.data).stream(shuffle=True)
    loader = StreamLoader(
        stream, task.BATCH_SIZE, transform=task.decode, num_workers=arguments.workers
    )
    model = task.new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    step = max((int(path.name[5:]) for path in arguments.output.glob("step-*")), default=0)
    if step:
        accelerator.load_state(arguments.output / f"step-{step}", map_location="cpu")

    # Each loop over a prepared loader gives the next epoch.
    while loader.epoch < arguments.epochs:
        for batch in loader:
            task.log_keys(arguments.output, step, batch)
            optimizer.zero_grad()
            accelerator.backward(task.loss_of(model, batch))
            optimizer.step()
            step += 1
            if step % task.CHECKPOINT_STEPS == 0:
                # Only a whole checkpoint gets its name.
                accelerator.save_state(arguments.output / "unfinished")
                accelerator.wait_for_everyone()
                if accelerator.is_main_process:
                    (arguments.output / "unfinished").rename(arguments.output / f"step-{step}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
