"""A rank's steps, shared among workers as torch would take them, without torch's processes."""

import itertools

from ultar_dataloader.order.steps import Worker
from ultar_dataloader.stream.failures import Failures
from ultar_dataloader.stream.run import Run
from ultar_dataloader.stream.stream import lend


def run_of(stream, number, of, skipped_count=0):
    return Run(lend(stream, None), Worker(number, of), skipped_count, Failures())


def steps_in_turn(stream, worker_count, skipped_count=0):
    """Each step is in a tuple, which is empty if all its rows were skipped."""
    runs = [run_of(stream, i, worker_count, skipped_count) for i in range(worker_count)]
    turns = itertools.zip_longest(*(run.each_step() for run in runs))
    return (step for step in itertools.chain.from_iterable(turns) if step is not None)


def state_after(stream, worker_count, step_count):
    progress = lend(stream, None)
    progress.share_among(worker_count)
    progress.advance(step_count)
    return progress.state_dict()
