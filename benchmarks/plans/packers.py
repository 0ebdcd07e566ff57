"""Each tool's way to pack documents into sequences, inside the process that measures it.

Neither peer has an algorithm of its own. Energon calls the user's on its buffer, and Mosaic
Streaming's users put a buffer behind it. Both get the same one here.
"""

import bisect
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness.model import Figures, Metric
from benchmarks.plans.documents import CAPACITY, mosaic

BUFFER_ROWS = 1024

Group = list[dict[str, Any]]


class Packer(NamedTuple):
    groups: Iterable[Group]
    state: Callable[[], Any]


def best_fit(samples: Group) -> list[Group]:
    """The longest first, each into the fullest group that has room for it."""
    groups: list[Group] = []
    rooms: list[tuple[int, int]] = []
    for sample in sorted(samples, key=lambda x: -len(x["tok"])):
        length = len(sample["tok"]) // 2
        place = bisect.bisect_left(rooms, (length, 0))
        room, number = rooms.pop(place) if place < len(rooms) else (CAPACITY, len(groups))
        if number == len(groups):
            groups.append([])
        groups[number].append(sample)
        bisect.insort(rooms, (room - length, number))
    return groups


def ultar(folder: str, state: Any, worker_count: int) -> Packer:
    from ultar_dataloader import Bins, Dataset

    dataset = Dataset(folder)
    plan = Bins(dataset.sizes("tok") // 2, CAPACITY)
    stream = dataset.stream(shuffle=True, plan=plan, uneven="keep")
    if state:
        stream.load_state_dict(state)
    return Packer(stream, stream.state_dict)


def mosaic_streaming(folder: str, state: Any, worker_count: int) -> Packer:
    dataset = mosaic().StreamingDataset(
        local=folder, shuffle=True, batch_size=1, num_canonical_nodes=1, predownload=BUFFER_ROWS
    )
    if state:
        dataset.load_state_dict(state)
    taken_count = 0

    def groups() -> Iterator[Group]:
        nonlocal taken_count
        samples = iter(dataset)
        while buffer := list(itertools.islice(samples, BUFFER_ROWS)):
            taken_count += len(buffer)
            yield from best_fit(buffer)

    world_size = int(os.environ.get("WORLD_SIZE", 1))
    return Packer(groups(), lambda: dataset.state_dict(taken_count * world_size, False))


def energon(folder: str, state: Any, worker_count: int) -> Packer:
    import megatron.energon as en

    @en.stateless  # type: ignore[untyped-decorator]
    def cook(sample: dict[str, Any]) -> dict[str, Any]:
        return dict(sample)

    class Packing(en.TaskEncoder):  # type: ignore[misc]
        decoder = None
        cookers = (en.Cooker(cook),)

        def select_samples_to_pack(self, samples: Group) -> list[Group]:
            return best_fit(samples)

        @en.stateless  # type: ignore[untyped-decorator]
        def pack_selected_samples(self, samples: Group) -> dict[str, Group]:
            return {"group": [{"__key__": x["__key__"], "tok": x["tok"]} for x in samples]}

    place = {name: int(os.environ[name.upper()]) for name in ("rank", "world_size")}
    dataset = en.get_train_dataset(
        folder,
        worker_config=en.WorkerConfig(**place, num_workers=worker_count),
        batch_size=None,
        packing_buffer_size=BUFFER_ROWS,
        shuffle_buffer_size=None,
        max_samples_per_sequence=100,
        task_encoder=Packing(),
        repeat=False,
    )
    loader = en.get_savable_loader(dataset, watchdog_timeout_seconds=None)
    loader.restore_state_rank(state)
    return Packer((packed["group"] for packed in loader), loader.save_state_rank)


PACKERS = {packer.__name__: packer for packer in (ultar, mosaic_streaming, energon)}


def epoch(*, packer: str, folder: str, worker_count: int) -> Figures:
    groups = PACKERS[packer](folder, None, worker_count).groups
    start = time.perf_counter()
    sizes = [(len(group), sum(len(x["tok"]) for x in group) // 2) for group in groups]
    seconds = time.perf_counter() - start
    row_count, token_count = map(sum, zip(*sizes, strict=True))
    return {
        Metric.ROWS: row_count,
        Metric.ROWS_PER_SECOND: row_count / seconds,
        Metric.PERCENT_WASTED: 100 - 100 * token_count / (CAPACITY * len(sizes)),
    }


def one_rank(
    *, packer: str, folder: str, worker_count: int, state_file: str, step_count: int | None
) -> dict[str, list[int]]:
    """Make some steps and save the state; or without a count, load it and finish the epoch."""
    import torch

    state = None if step_count else torch.load(state_file, weights_only=False)
    groups, current_state = PACKERS[packer](folder, state, worker_count)
    running = iter(groups)
    keys = [x["__key__"] for group in itertools.islice(running, step_count) for x in group]
    if step_count:
        torch.save(current_state(), state_file)
    return {"rows": [int(Path(key).name) for key in keys]}
