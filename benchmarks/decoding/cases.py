"""The cases and targets of decoding."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.decoding import media, recordings
from benchmarks.harness.model import (
    ULTAR,
    Case,
    Contender,
    Figures,
    Metric,
    Results,
    Target,
    at_least,
    at_most,
    figure,
    ratio,
)
from benchmarks.harness.processes import measure_probe, require_module
from benchmarks.harness.workspace import Workspace, emptied
from benchmarks.remote.server import serving

_READERS = {
    "mp4": {"torchcodec": "torchcodec", "decord": "decord", "video-reader-rs": "video_reader"},
    "sound": {"torchcodec": "torchcodec", "soundfile": "soundfile"},
}
"""For each tool of `readers`, the module that it needs."""

_SOUND_NAMES = {"wav": "WAV", "flac": "FLAC", "mp3": "MP3", "opus": "Opus"}

ONE_THREAD = f"{ULTAR}, one thread"
_RATE = Metric.ROWS_PER_SECOND

_PEERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "webdataset and Pillow": ("webdataset", "webdataset", {}),
    "DALI": ("nvidia.dali", "dali", {}),
    "DALI, whole pictures": ("nvidia.dali", "dali", {"crops_while_decoding": False}),
    "TurboLoader": ("turboloader", "turboloader", {}),
    "TurboLoader, aliased": ("turboloader", "turboloader", {"antialias": False}),
    "SPDL": ("spdl", "spdl", {}),
}
"""For each setting, the module that it needs, its loader and that one's options."""


def _written(folder: Path, write: Callable[[Path], None]) -> Path:
    if not folder.exists():
        require_module("skimage")
        write(unfinished := emptied(folder.with_suffix(".unfinished")))
        unfinished.rename(folder)
    return folder


def _lead_over(tool: str) -> Callable[[Results], float]:
    names = [name for name in _PEERS if name.startswith(tool)]
    return lambda results: results.figure(ULTAR, _RATE) / max(results.medians(names, _RATE))


def photo_folder(
    workspace: Workspace, name: str, *, rows: int, width: int = 500, encoding: str = "JPEG"
) -> Path:
    options: dict[str, Any] = {"rows_per_shard": rows, "mean_width": width, "encoding": encoding}
    return _written(workspace.scratch / name, partial(media.write_photos, name=name, **options))


def rows_per_shard(workspace: Workspace, row_count: int) -> int:
    return math.ceil(row_count * workspace.scale / media.SHARD_COUNT)


def _photos(
    workspace: Workspace, name: str, row_count: int, leads: dict[str, float], **pictures: Any
) -> Case:
    """`leads` has the target beside each of some peers."""
    rows = rows_per_shard(workspace, row_count)
    folder = partial(photo_folder, workspace, name, rows=rows, **pictures)
    quality = cache(lambda: measure_probe("decoding.probes.quality", folder=folder()))

    def measure(module: str, loader: str, options: dict[str, Any]) -> Figures:
        require_module(module)
        options = {"thread_count": 2, "row_count": rows * media.SHARD_COUNT, **options}
        return measure_probe("decoding.probes.batches", loader=loader, folder=folder(), **options)

    own = partial(measure, "simplejpeg", "ultar")
    return Case(
        f"decode/{name}",
        f"random crops of `{name}`",
        [
            Contender(ULTAR, lambda: own({}) | quality()),
            Contender(ONE_THREAD, partial(own, {"thread_count": 1})),
            *(
                Contender(x, partial(measure, *setting), is_peer=True, tool=x.partition(",")[0])
                for x, setting in _PEERS.items()
                if "encoding" not in pictures or x.startswith(("DALI", "webdataset"))
            ),
        ],
        [
            *(
                at_least(x, f"times the rate of {tool}", _lead_over(tool))
                for tool, x in leads.items()
            ),
            at_least(1, "times the rate of the best peer", _lead_over("")),
            at_least(1.8, "times the rate of one thread", ratio(_RATE, of=ULTAR, to=ONE_THREAD)),
            at_least(30, "dB beside Pillow's centre crop", figure(Metric.DECIBELS)),
        ],
        compared_by=_RATE,
    )


def _film_seconds(workspace: Workspace) -> int:
    return math.ceil(590 * workspace.scale) + 10


def _film(workspace: Workspace) -> Path:
    require_module("av")
    write = partial(media.write_video, seconds=_film_seconds(workspace))
    return _written(workspace.scratch / "clips", write)


def _clips(workspace: Workspace) -> Case:
    def measure() -> Figures:
        folder, seconds = _film(workspace), _film_seconds(workspace)
        return measure_probe("decoding.probes.clips", folder=folder, seconds=seconds)

    return Case(
        "decode/clips",
        "clips of 4 s from a video of 10 minutes",
        [Contender(ULTAR, measure)],
        [at_most(3, "times the clips' bytes fetched", figure(Metric.AMPLIFICATION))],
        compared_by=_RATE,
    )


def _remote_film(workspace: Workspace, name: str, title: str, target: Target) -> Case:
    def measure() -> Figures:
        folder = _film(workspace)
        if name == "fragments":
            write = partial(media.write_fragments, source=folder)
            folder = _written(workspace.scratch / "fragments", write)
        with serving(folder) as server:
            url = f"{server.url}video.tar"
            return measure_probe("decoding.probes.remote_film", url=url, is_spread=name == "frames")

    contenders = [Contender(ULTAR, measure)]
    return Case(f"decode/remote/{name}", title, contenders, [target], compared_by=_RATE)


def _shard(workspace: Workspace, name: str) -> Path:
    """Such as `short`, `film-60`, `mp3-16000` or `mp3-long`."""
    kind, _, variant = name.partition("-")
    seeds = range(math.ceil({"short": 64, "film": 2}.get(kind, 112) * workspace.scale))
    payloads: Iterable[bytes]
    if kind == "short":
        payloads = (recordings.video(seed, 10, 360, 250) for seed in seeds)
    elif kind == "film":
        seconds = math.ceil(60 * workspace.scale)
        payloads = (recordings.video(seed, seconds, 720, int(variant)) for seed in seeds)
    elif variant == "long":
        seconds = 20 + math.ceil(1780 * workspace.scale)
        payloads = (recordings.sound(seed, seconds, 16_000, kind) for seed in [0])
    else:
        payloads = (recordings.sound(x, 2 + x % 14, int(variant), kind) for x in seeds)
    field = kind if kind in _SOUND_NAMES else "mp4"
    require_module("av")
    folder = _written(
        workspace.scratch / name, lambda x: media.write_shard(x / "0.tar", field, payloads)
    )
    return folder / "0.tar"


def _recordings(
    workspace: Workspace, work: str, shard: str, title: str, *, lead: float, epoch_count: int
) -> Case:
    def measure(tool: str, module: str) -> Figures:
        require_module(module)
        options: dict[str, Any] = {"work": work, "epoch_count": epoch_count}
        path = _shard(workspace, shard)
        return measure_probe("decoding.probes.recordings", tool=tool, shard=path, **options)

    peers = _READERS["mp4" if work in ("clip", "frames") else "sound"]
    rivals, whom = (["soundfile"], "soundfile") if work == "span" else (peers, "the best peer")

    def by_rate(results: Results) -> float:
        return results.figure(ULTAR, _RATE) / max(results.medians(rivals, _RATE))

    def by_cpu(results: Results) -> float:
        seconds = Metric.CPU_SECONDS
        return min(results.medians(rivals, seconds)) / results.figure(ULTAR, seconds)

    return Case(
        f"decode/{work}/{shard}",
        title,
        [
            Contender(ULTAR, partial(measure, ULTAR, "av")),
            *(Contender(x, partial(measure, x, peers[x]), is_peer=True) for x in peers),
        ],
        [
            at_least(lead, f"times the rate of {whom}", by_rate),
            at_least(lead, f"times the rows of {whom} in a CPU second", by_cpu),
        ],
        compared_by=_RATE,
    )


def _facts(field: str, what: str, paths: Callable[[], Path]) -> Case:
    def measure(probe: str) -> Figures:
        return measure_probe(f"decoding.probes.{probe}", paths=paths(), field=field)

    return Case(
        f"decode/probe/{field}",
        f"probing {what}",
        [
            Contender(ULTAR, partial(measure, "facts")),
            Contender("decoding", partial(measure, "decoded")),
        ],
        [at_least(10, "times the rate of decoding", ratio(_RATE, of=ULTAR, to="decoding"))],
        compared_by=_RATE,
    )


def cases(workspace: Workspace, *, io: str | None) -> Iterator[Case]:
    yield _photos(workspace, "photo", 4000, {"DALI": 2, "TurboLoader": 2})
    yield _photos(workspace, "photo-large", 1000, {"DALI": 2, "TurboLoader": 1.2}, width=1600)
    for encoding in ("progressive", "PNG", "WebP"):
        name = f"photo-{encoding.lower()}"
        yield _photos(workspace, name, 1000, {"DALI": 1}, encoding=encoding)

    timed = partial(_recordings, workspace)
    yield timed("clip", "short", "clips of videos of 10 s", lead=1.5, epoch_count=2)
    yield timed("frames", "short", "16 frames of videos of 10 s", lead=1.5, epoch_count=1)
    for gap in (60, 250):
        title = f"16 frames of films with a key frame in {gap}"
        yield timed("frames", f"film-{gap}", title, lead=1.5, epoch_count=2)
    for kind, name in _SOUND_NAMES.items():
        lead, epoch_count = (2, 10) if kind == "wav" else (1, 3)
        for rate in (16, 48):
            title = f"speech as {name} at {rate} kHz"
            yield timed("sound", f"{kind}-{rate}000", title, lead=lead, epoch_count=epoch_count)
        title = f"10 s of 30 minutes of {name}"
        yield timed("span", f"{kind}-long", title, lead=0.67, epoch_count=20 * epoch_count)

    yield _clips(workspace)
    few_requests = at_most(10, "requests for a clip", figure(Metric.REQUESTS))
    few_bytes = at_most(0.2, "of the film's bytes fetched", figure(Metric.AMPLIFICATION))
    yield _remote_film(workspace, "clips", "the same from a web server", few_requests)
    yield _remote_film(workspace, "fragments", "the same as fragmented MP4", few_requests)
    yield _remote_film(workspace, "frames", "16 frames of that video, from the server", few_bytes)

    rows = rows_per_shard(workspace, 4000)
    yield _facts("jpg", "`photo`", partial(photo_folder, workspace, "photo", rows=rows))
    for kind in ("flac", "mp3", "opus"):
        yield _facts(kind, _SOUND_NAMES[kind], partial(_shard, workspace, f"{kind}-16000"))
    yield _facts("mp4", "videos of 10 s", partial(_shard, workspace, "short"))
