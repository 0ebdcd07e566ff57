"""Train with Lightning Fabric, whose checkpoints can include the loader.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_fabric.py DATA OUTPUT --epochs 3
"""

import os
from typing import Any

import task
import torch
from lightning.fabric import Fabric

import ultar_dataloader as ultar
from ultar_dataloader.torch import StreamLoader


def main() -> None:
    arguments = task.parse_arguments(__doc__)
    fabric = Fabric(devices=int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    fabric.launch()
    network = task.new_model()
    model, optimizer = fabric.setup(network, torch.optim.SGD(network.parameters(), lr=0.1))
    stream = ultar.Dataset(arguments.data).stream(shuffle=True)
    loader = StreamLoader(
        stream, task.BATCH_SIZE, transform=task.decode, num_workers=arguments.workers
    )
    batches: Any = fabric.setup_dataloaders(loader)

    path = arguments.output / "checkpoint.pt"
    state: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader, "step": 0}
    if path.exists():
        fabric.load(path, state)

    # Each loop over the batches gives the next epoch.
    while loader.epoch < arguments.epochs:
        for batch in batches:
            task.log_keys(arguments.output, state["step"], batch)
            optimizer.zero_grad()
            fabric.backward(task.loss_of(model, batch))
            optimizer.step()
            state["step"] += 1
            if state["step"] % task.CHECKPOINT_STEPS == 0:
                fabric.save(path, state)


if __name__ == "__main__":
    main()
