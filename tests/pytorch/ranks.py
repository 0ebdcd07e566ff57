"""Runs scripts on several ranks, with the variables that torchrun sets.

Each line of input has the arguments of `run_job`, and is answered by the ranks' exit statuses, both
as JSON. The ranks are forks, so the frameworks are imported once for all jobs.
"""

import contextlib
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import signal
import sys

SLOW_IMPORTS = ("torch._dynamo", "accelerate", "lightning", "transformers.trainer")
PATIENCE_SECONDS = 60


def die_at(fatal_step):
    """Have an example kill its rank, with all its workers."""
    import task

    log_keys = task.log_keys

    def log_or_die(output, step, batch):
        if step == fatal_step:
            os.killpg(0, signal.SIGKILL)
        log_keys(output, step, batch)

    task.log_keys = log_or_die


def run_rank(rank, output, command, fatal_step):
    os.setsid()
    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT), sys.stdout.fileno())
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank)}
    sys.argv = command
    sys.path[0] = os.path.dirname(command[0])
    if fatal_step is not None:
        die_at(fatal_step)
    runpy.run_path(command[0], run_name="__main__")


def status_of(rank):
    """A hang must not look like the death that a test asks for."""
    rank.join(PATIENCE_SECONDS)
    if not rank.is_alive():
        return rank.exitcode
    os.killpg(rank.pid, signal.SIGKILL)
    rank.join()
    return "it hangs"


def run_job(port, outputs, *job):
    """There is one rank for each output file."""
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    os.environ |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(len(outputs)))
    os.environ |= {"GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": "test"}
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=run_rank, args=(i, x, *job)) for i, x in enumerate(outputs)]
    for rank in ranks:
        rank.start()
    return [status_of(rank) for rank in ranks]


if __name__ == "__main__":
    for name in SLOW_IMPORTS:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        print(json.dumps(run_job(*json.loads(line))), flush=True)
