"""Read each feature through each interface, and check the rows after the clock has stopped."""

import contextlib
import gc
import importlib
import multiprocessing
import random
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import ultar_dataloader as ultar
from benchmarks.harness.model import Figures, MeasurementError, Metric
from benchmarks.harness.processes import REPOSITORY, find_program
from benchmarks.interfaces.inputs import FOLDERS, WINDOW_TOKENS, Rows, key_of
from benchmarks.viewer.mounts import folder_of, mounted

KEYED = (*FOLDERS, "select", "split", "join", "derive", "attach")
DATASETS = (*KEYED, "windows")
STREAMS = (*DATASETS, "mix", "weights", "plan")
BATCH_ROWS = 64

Epoch = Callable[[], Iterable[Any]]
Mark = tuple[Any, ...]
_rows = cache(Rows)
_exits = contextlib.ExitStack()


def _stream(rows: Rows, feature: str, _: Any) -> Epoch:
    stream = rows.stream(feature)
    return lambda: chain.from_iterable(stream) if feature == "plan" else stream


def _by_number(rows: Rows, feature: str, asked: list[tuple[int, int]]) -> Epoch:
    dataset = rows.dataset(feature)
    return lambda: (dataset[place] for place, _ in asked)


def _by_key(rows: Rows, feature: str, asked: list[tuple[int, int]]) -> Epoch:
    dataset = rows.dataset(feature)
    return lambda: (dataset.get(key_of(number)) for _, number in asked)


def _stream_loader(workers: int, rows: Rows, feature: str, _: Any) -> Epoch:
    from ultar_dataloader.torch import StreamLoader

    size = None if feature == "plan" else BATCH_ROWS
    loader = StreamLoader(rows.stream(feature), size, num_workers=workers, collate_fn=list)
    return lambda: chain.from_iterable(loader)


def _data_loader(rows: Rows, feature: str, _: Any) -> Epoch:
    from torch.utils.data import DataLoader

    dataset: Any = rows.dataset(feature)
    loader = DataLoader(dataset, BATCH_ROWS, shuffle=True, collate_fn=list)
    return lambda: chain.from_iterable(loader)


def _webdataset(rows: Rows, feature: str, _: Any) -> Epoch:
    from ultar_dataloader.adapters import webdataset as wds

    dataset = wds.WebDataset(rows.paths(feature), shardshuffle=100).shuffle(1000)
    return lambda: dataset


def _lua(rows: Rows, feature: str, _: Any) -> Epoch:
    """The example script gives no keys, so its rows are known by the order that it promises."""
    config = {"folder": str(rows.shards(feature))}
    loader = ultar.DataLoader.from_file(REPOSITORY / "examples/lua/shuffle.lua", config=config)
    return lambda: ({"__key__": None, "txt": row[".txt"]} for row in loader)


def _mount(rows: Rows, feature: str, asked: list[tuple[int, int]]) -> Epoch:
    at = Path(_exits.enter_context(tempfile.TemporaryDirectory()))
    command = [find_program("ultar-dataloader"), "mount", str(rows.shards(feature)), str(at)]
    joined = ["--join", str(rows.folder / "notes.csv")] if feature == "join" else []
    _exits.enter_context(mounted([*command, *joined], at))

    def sample(place: int, number: int) -> dict[str, Any]:
        stem = f"{at}/{folder_of(place, len(asked))}{key_of(number)}"
        fields = ("txt", "note") if joined else ("txt",)
        return {"__key__": key_of(number)} | {x: Path(f"{stem}.{x}").read_bytes() for x in fields}

    return lambda: (sample(*each) for each in asked)


INTERFACES: dict[str, tuple[Callable[..., Epoch], Sequence[str]]] = {
    "stream": (_stream, STREAMS),
    "dataset[i]": (_by_number, DATASETS),
    "dataset.get": (_by_key, KEYED),
    "StreamLoader": (partial(_stream_loader, 0), STREAMS),
    "StreamLoader with 2 workers": (partial(_stream_loader, 2), STREAMS),
    "torch's DataLoader": (_data_loader, DATASETS),
    "the webdataset adapter": (_webdataset, FOLDERS),
    "Lua": (_lua, ["tar"]),
    "the mount": (_mount, [*FOLDERS, "join"]),
}
"""How each is opened, and the features that it takes."""
MODULES = {name: ["torch"] for name in INTERFACES if "Loader" in name} | {
    "the webdataset adapter": ["torch", "webdataset"]
}


def _mark(sample: Any) -> Mark:
    """Enough to tell a wrong row by, and small enough to keep."""
    if (text := sample.get("txt")) is None:
        return sample["tok"].item(0), len(sample["tok"]), sample["tok"].item(-1), None
    return sample["__key__"], len(text), text[-8:], sample.get("note")


def _due(rows: Rows, feature: str, n: int) -> Mark:
    if feature == "windows":
        return n * WINDOW_TOKENS, WINDOW_TOKENS, (n + 1) * WINDOW_TOKENS - 1, None
    text, note = rows.text(n, feature), b"%08d" % n if feature in ("join", "derive") else None
    return key_of(n), len(text), text[-8:], note


def _check(rows: Rows, feature: str, marks: list[Mark], *, order: Any, is_whole: bool) -> None:
    given = order or [
        x // WINDOW_TOKENS if feature == "windows" else int(x[-8:]) for x, *_ in marks
    ]
    for mark, n in zip(marks, given, strict=False):
        due = _due(rows, feature, n)
        if mark not in (due, (None, *due[1:])) and not (
            feature == "mix" and mark == _due(rows, "version", n)
        ):
            raise MeasurementError(f"row {n} came as {mark}, not as {due}")
    counts, allowed = Counter(given[: len(marks)]), Counter(rows.numbers(feature))
    allowed.update({"weights": range(1, rows.count, 2), "mix": range(rows.count)}.get(feature, ()))
    total = rows.count if feature == "mix" else allowed.total()
    if any(count > allowed[n] for n, count in counts.items()) or (is_whole and len(marks) != total):
        raise MeasurementError(f"{len(marks):,} rows came, which are not those of an epoch")


def _pair(folder: str, count: int, seconds: float, interface: str, feature: str) -> Figures:
    rows, opener = _rows(folder, count), INTERFACES[interface][0]
    asked = list(enumerate(rows.numbers(feature)))
    random.Random(0).shuffle(asked)
    order = [n for _, n in asked] if opener in (_by_number, _by_key, _mount) else None
    gc.freeze()
    epochs: list[list[Mark]] = []
    with _exits:
        start = now = time.perf_counter()
        epoch, first = opener(rows, feature, asked), 0.0
        while not first or now < first + seconds:
            epochs.append(marks := [])
            for sample in epoch():
                marks.append(_mark(sample))
                now = time.perf_counter()
                if now >= (first := first or now) + seconds:
                    break
            if not marks:
                raise MeasurementError("an epoch gave no rows")
    if opener is _lua:
        stream = rows.dataset(feature).stream(shuffle=True, limit=len(epochs[0]))
        order = [int(sample["__key__"][-8:]) for sample in stream]
    for marks in epochs:
        _check(rows, feature, marks, order=order, is_whole=marks is not epochs[-1])
    rate = (sum(map(len, epochs)) - 1) / (now - first)
    return {Metric.SECONDS: first - start, Metric.ROWS_PER_SECOND: rate}


def read(*, folder: str, count: int, seconds: float, pairs: list[list[str]]) -> dict[str, Any]:
    """A fork for each pair shares the slow imports, and nothing that another pair has opened."""
    for module in {module for interface, _ in pairs for module in MODULES.get(interface, ())}:
        importlib.import_module(module)
    warnings.filterwarnings("ignore", "This DataLoader will create")
    _rows(folder, count).text(0)
    answers: dict[str, Any] = {}
    for interface, feature in pairs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            done = pool.submit(_pair, folder, count, seconds, interface, feature)
            error = done.exception()
        answer = "".join(traceback.format_exception(error)) if error else done.result()
        answers[f"{interface}, {feature}"] = answer
    return answers
