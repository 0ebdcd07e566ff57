"""Runs a function on several gloo ranks. They are forks, so they import nothing anew."""

import gc
import multiprocessing
import os
import tempfile
import time

import pytest

import ultar_dataloader as ultar

PATIENCE_SECONDS = 60


def on_ranks(job, count=2, *, awaited_count=None):
    """Call `job(rank, join)` in each process, and return the result or the error of each.

    `join()` starts the process group, and sets the variables that torchrun would.
    """
    fork = multiprocessing.get_context("fork")
    pipes = [fork.Pipe() for _ in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(job, rank, count, folder, pipe) for rank, (pipe, _) in enumerate(pipes)]
        ranks = [fork.Process(target=_run, args=arguments) for arguments in jobs]
        for rank in ranks:
            rank.start()
        try:
            awaited = [pipe for _, pipe in pipes[:awaited_count]]
            return [pipe.recv() if pipe.poll(PATIENCE_SECONDS) else "it hangs" for pipe in awaited]
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()


def refusal_of(function):
    with pytest.raises(ultar.RankError) as caught:
        function()
    return str(caught.value)


def _run(job, rank, count, folder, pipe):
    import torch

    def join():
        os.environ |= dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
        os.environ |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
        os.environ |= {"GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "test", "OMP_NUM_THREADS": "1"}
        os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
        meeting = f"file://{folder}/meeting"
        torch.distributed.init_process_group("gloo", meeting, world_size=count, rank=rank)

    gc.freeze()
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        pipe.send(job(rank, join))
    except (Exception, pytest.fail.Exception) as error:
        pipe.send(f"{type(error).__name__}: {error}")
    time.sleep(PATIENCE_SECONDS)
