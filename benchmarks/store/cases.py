"""The cases and targets of the deduplicating store."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import storage, workloads
from benchmarks.harness.model import (
    MB,
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Results,
    UnavailableError,
    at_least,
    at_most,
    figure,
    peak_at_most,
    ratio,
)
from benchmarks.harness.workloads import IMAGE, TEXT
from benchmarks.harness.workspace import Shards, Workspace
from benchmarks.reading import openers
from benchmarks.reading.readers import STREAM, Epoch, Reader
from benchmarks.store.inputs import (
    REPLACED_COUNT,
    SAMPLE_SHARE,
    Files,
    Inputs,
    bytes_in,
    read_through,
)
from benchmarks.store.server import serving
from benchmarks.store.tools import Dvc, Restic, Tool, Ultar, in_sequence

TOOLS: Sequence[type[Tool]] = (Ultar, Dvc, Restic)
PLAIN_SHARDS = "plain shards"
MEMORY_TARGET = peak_at_most(256)


class _Work:
    """The measurements. The cases of `image` go on from one first push, as a history would."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._with_image: dict[type[Tool], Tool] = {}

    @contextlib.contextmanager
    def _home(self) -> Iterator[Path]:
        home = self._inputs.new_folder()
        try:
            yield home
        finally:
            shutil.rmtree(home)

    def first_push(self, kind: type[Tool]) -> Figures:
        if former := self._with_image.pop(kind, None):
            shutil.rmtree(former.home)
        tool = kind(self._inputs.new_folder())
        self._inputs.image.link_into(tool.data)
        figures = _first_push(tool)
        # It takes as long as the push, and a repeated push is the same work.
        if former is None:
            tool.verify(self._inputs.image.digests)
        self._with_image[kind] = tool
        return figures

    def _image_pushed(self, kind: type[Tool]) -> Tool:
        if kind not in self._with_image:
            self.first_push(kind)
        return self._with_image[kind]

    def replaced(self, kind: type[Tool]) -> Figures:
        return _second_push(self._image_pushed(kind), self._inputs.image_replaced)

    def repacked(self, kind: type[Tool]) -> Figures:
        tool = self._image_pushed(kind)
        figures = _second_push(tool, self._inputs.image_repacked)
        shutil.rmtree(self._with_image.pop(kind).home)
        share = figures[Metric.BYTES_ADDED] / bytes_in(self._inputs.image.folder)
        return figures | {Metric.SHARE_ADDED: share}

    def csv(self, kind: type[Tool]) -> Figures:
        with self._home() as home:
            tool = kind(home, is_compressible=True)
            self._inputs.csv.link_into(tool.data)
            tool.push()
            return _second_push(tool, self._inputs.csv_edited)

    def tenfold(self, kind: type[Tool]) -> Figures:
        image = IMAGE.scaled(self._inputs.workspace.scale)
        workload = replace(image, name="image-tenfold", shard_count=10 * image.shard_count)
        needed_bytes = 2.2 * workload.row_count * workload.mean_bytes
        with self._home() as home:
            if shutil.disk_usage(home).free < needed_bytes:
                raise UnavailableError(f"it needs {needed_bytes / 1e9:.0f} GB of disk")
            tool = kind(home)
            workloads.write(workload, tool.data)
            digests = Files(tool.data).digests
            figures = _first_push(tool)
            # That makes room for the pull.
            shutil.rmtree(tool.data)
            tool.verify(digests)
            return figures

    def small_files(self, kind: type[Tool], *, is_sample: bool = False) -> Figures:
        with self._home() as home:
            tool = kind(home)
            files = self._inputs.small_files_sample if is_sample else self._inputs.small_files
            figures = in_sequence(_push_small_files(tool, files), tool.pull())
            tool.check_pulled(files.digests)
        return figures | {Metric.ROWS_PER_SECOND: len(files.digests) / figures[Metric.SECONDS]}

    def requests(self, kind: type[Tool]) -> Figures:
        with self._home() as home, serving(home) as server:
            tool = kind(home, server=server)
            before = server.request_count()
            _push_small_files(tool, self._inputs.small_files)
            between = server.request_count()
            tool.pull()
            after = server.request_count()
            tool.check_pulled(self._inputs.small_files.digests)
        return {Metric.PUSH_REQUESTS: between - before, Metric.PULL_REQUESTS: after - between}


def _push_small_files(tool: Tool, files: Files) -> Figures:
    if isinstance(tool, Ultar):
        read_through(files.folder)
        return in_sequence(tool.pack(files.folder), tool.push())
    files.link_into(tool.data)
    read_through(files.folder)
    return tool.push()


def _first_push(tool: Tool) -> Figures:
    read_through(tool.data)
    return tool.push() | {Metric.BYTES_ADDED: bytes_in(tool.store)}


def _second_push(tool: Tool, changed: Files) -> Figures:
    changed.link_into(tool.data)
    bytes_before = bytes_in(tool.store)
    tool.push()
    added_bytes = bytes_in(tool.store) - bytes_before
    tool.verify(changed.digests)
    return {Metric.BYTES_ADDED: added_bytes}


def _contenders(
    measure: Callable[[type[Tool]], Figures],
    tools: Sequence[type[Tool]] = TOOLS,
    *,
    runs_once: bool = False,
    optional: Sequence[type[Tool]] = (),
) -> list[Contender]:
    return [
        Contender(
            kind.name,
            partial(measure, kind),
            is_peer=kind is not Ultar,
            runs_once=runs_once,
            is_optional=kind in optional,
        )
        for kind in tools
    ]


def _csv_cases(inputs: Inputs) -> Iterator[Case]:
    yield Case(
        "store/csv/edited",
        "pushing a 2 GB CSV after three edits",
        _contenders(_Work(inputs).csv, runs_once=True, optional=(Dvc, Restic)),
        [at_most(1, "MB added", figure(Metric.BYTES_ADDED, unit=MB))],
        note="A line was appended, one inserted at the top, and a label edited.",
        compared_by=Metric.BYTES_ADDED,
    )


def _image_cases(inputs: Inputs) -> Iterator[Case]:
    work = _Work(inputs)
    added = figure(Metric.BYTES_ADDED, unit=MB)
    faster = ratio(Metric.SECONDS, of=Restic.name, to=ULTAR)
    yield Case(
        "store/image/first-push",
        "the first push of `image`",
        _contenders(work.first_push),
        [
            at_least(1, "times as fast as restic", faster),
            at_least(1.5, "times as fast as DVC", ratio(Metric.SECONDS, of=Dvc.name, to=ULTAR)),
            MEMORY_TARGET,
        ],
        note="To a folder. Ultar's time and memory include `commit`, and DVC's `add`.",
    )
    yield Case(
        "store/image/replaced",
        f"pushing `image` with {REPLACED_COUNT} samples replaced",
        _contenders(work.replaced, runs_once=True),
        [at_most(3, "MB added", added)],
        note=f"The push after {REPLACED_COUNT} samples of one shard were replaced.",
        compared_by=Metric.BYTES_ADDED,
    )
    yield Case(
        "store/image/repacked",
        "pushing `image` with new dates and owner",
        _contenders(work.repacked, runs_once=True, optional=(Dvc, Restic)),
        [at_most(1, "percent added", figure(Metric.SHARE_ADDED, unit=0.01))],
        note="The push after all shards were written again, with another owner and new dates.",
        compared_by=Metric.BYTES_ADDED,
    )
    yield Case(
        "store/image/tenfold",
        "the first push of ten times `image`",
        _contenders(work.tenfold, [Ultar], runs_once=True),
        [MEMORY_TARGET],
        note="The first push of ten times as many shards, all different.",
        runs_only_by_name=True,
    )


def _small_file_cases(inputs: Inputs) -> Iterator[Case]:
    work, count = _Work(inputs), inputs.small_file_count
    what = f"{count:,} files of 10 KB, recorded, pushed and pulled; Ultar packs them first"
    sample = Contender(
        f"{Dvc.name}, {SAMPLE_SHARE:.0%} of the files",
        partial(work.small_files, Dvc, is_sample=True),
        is_peer=True,
        tool=Dvc.name,
    )

    def lead(results: Results) -> float:
        best = max(results.medians([Dvc.name, sample.name], Metric.ROWS_PER_SECOND))
        return results.figure(ULTAR, Metric.ROWS_PER_SECOND) / best

    yield Case(
        "store/small-files/time",
        f"pushing and pulling {count:,} small files",
        [*_contenders(work.small_files, optional=(Dvc, Restic)), sample],
        [at_least(10, "times as fast as DVC", lead)],
        note=f"{what}. The remote is a folder.",
        compared_by=Metric.ROWS_PER_SECOND,
    )
    targets = [
        at_most(100, "requests of the push", figure(Metric.PUSH_REQUESTS)),
        at_most(100, "requests of the pull", figure(Metric.PULL_REQUESTS)),
    ]
    yield Case(
        "store/small-files/requests",
        f"{count:,} small files to S3 and back",
        _contenders(work.requests, runs_once=True, optional=(Dvc, Restic)),
        targets,
        note=f"{what}. moto counts.",
    )


def _reading_cases(inputs: Inputs, io: str | None) -> Iterator[Case]:
    @cache
    def pushed(shards: Shards) -> Path:
        tool = Ultar(inputs.new_folder())
        for shard in shards.paths:
            shutil.copyfile(shard, tool.data / shard.name)
        tool.push()
        shutil.rmtree(tool.data)
        return tool.store

    def warm_store(shards: Shards) -> Path:
        read_through(pushed(shards))
        return pushed(shards)

    reader = Reader(ULTAR, STREAM.module, openers.ultar_store, warm_store)
    plain = replace(STREAM, name=PLAIN_SHARDS)
    share = ratio(Metric.ROWS_PER_SECOND, of=ULTAR, to=PLAIN_SHARDS)
    for workload in (IMAGE, TEXT):
        shards = inputs.workspace.shards(workload)
        epoch = Epoch(shards=shards, on=storage.warm, shuffle=True, io=io)
        yield Case(
            f"store/{workload.name}/shuffled",
            f"reading `{workload.name}` from a store, shuffled",
            [Contender(each.name, partial(epoch.rate, each)) for each in (reader, plain)],
            [at_least(0.5, "times the rate from the shards", share)],
            note="A warm epoch of `Dataset(STORE, version=1)`, and one of the plain shards.",
            compared_by=Metric.ROWS_PER_SECOND,
        )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    for group in (_csv_cases, _image_cases, _small_file_cases, partial(_reading_cases, io=io)):
        inputs = Inputs(workspace)
        for case in group(inputs):
            yield replace(case, release=inputs.release)
