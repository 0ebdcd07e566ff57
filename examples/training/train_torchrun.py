"""Train under torchrun. Kill it at any time, and start it again on any number of processes.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_torchrun.py DATA OUTPUT
"""

import os

import task
import torch
import torch.distributed as dist

import ultar_dataloader as ultar
from ultar_dataloader.torch import StreamLoader


def main() -> None:
    arguments = task.parse_arguments(__doc__)
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(task.new_model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    dataset = ultar.Dataset(arguments.data, fields=["jpg", "cls"])
    stream = dataset.stream(shuffle=True, seed=0, epochs=arguments.epochs)
    loader = StreamLoader(
        stream, task.BATCH_SIZE, transform=task.decode, num_workers=arguments.workers
    )

    path, step = arguments.output / "checkpoint.pt", 0
    if path.exists():
        checkpoint = torch.load(path)
        model.load_state_dict(checkpoint["model"])
        loader.load_state_dict(checkpoint["loader"])
        step = checkpoint["step"]

    for batch in loader:
        optimizer.zero_grad()
        loss = task.loss_of(model, batch)
        # Every rank logs before the step that joins them, so a checkpoint's steps are all logged.
        task.log_keys(arguments.output, step, batch)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        step += 1
        # After the same number of steps, one rank's state stands for all.
        if dist.get_rank() == 0:
            checkpoint = {"model": model.state_dict(), "loader": loader.state_dict(), "step": step}
            torch.save(checkpoint, path.with_suffix(".tmp"))
            os.replace(path.with_suffix(".tmp"), path)
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
    # Only now that the model is gone: gloo can hang if the model holds its last reference.
    dist.destroy_process_group()
