"""Opens sound and video with PyAV."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ultar_dataloader.decode import containers
from ultar_dataloader.decode.box import PIXELS_MAX
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.source import Source
from ultar_dataloader.util.extras import imported

_OPTIONS = {
    # FFmpeg also knows playlists, which would have it open the files and URLs that they name.
    "format_whitelist": "aac,aiff,amr,asf,au,avi,caf,flac,flv,gif,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,w64,wav,wv",
    "protocol_whitelist": "none",
    "max_pixels": str(PIXELS_MAX),
}

_BUFFER_BYTES = 2**14


def library() -> Any:
    return imported("av", extra="decode")


def format_of(stream: Any) -> str:
    name: str = stream.container.format.name
    return name.partition(",")[0]


@contextlib.contextmanager
def opened(source: Source, what: str) -> Iterator[Any]:
    av = library()
    options = _OPTIONS | containers.options_for(source)
    if what != "audio" and source.read(4, 4) == b"ftyp":
        # The header says all, so no frame need be decoded to find out more.
        options |= {"codec_whitelist": "none", "probesize": "32"}
    try:
        with (
            source.guarded_file() as file,
            av.open(
                file, "r", options=options, buffer_size=_BUFFER_BYTES, metadata_errors="replace"
            ) as container,
        ):
            for stream in container.streams if container.format.name.startswith("mov") else ():
                if entries := stream.index_entries:
                    containers.require_bytes(source, entries[-1].pos + entries[-1].size)
            yield container
    except av.FFmpegError as error:
        raise refusal(f"FFmpeg cannot read it as {what}: {error.strerror}") from error


def best_stream(container: Any, kind: str) -> Any:
    """`kind` is `audio` or `video`. The packets of all other streams are passed over."""
    av = library()
    cover = av.stream.Disposition.attached_pic
    stream = container.streams.best(kind)
    if stream is None or stream.disposition & cover:
        own = (x for x in getattr(container.streams, kind) if not x.disposition & cover)
        if (stream := next(own, None)) is None:
            return None
    if stream.codec_context is None:
        raise refusal(f"FFmpeg has no decoder for its {kind}")
    for other in container.streams:
        if other.index != stream.index:
            other.discard = av.stream.Discard.all
    # The stream's own threads work on other rows.
    stream.codec_context.thread_count = 1
    return stream


@contextlib.contextmanager
def first_stream(source: Source, kind: str) -> Iterator[Any]:
    """The stream's `container` is open meanwhile."""
    with opened(source, kind) as container:
        if (stream := best_stream(container, kind)) is None:
            raise refusal(f"it has no {kind} that FFmpeg can decode")
        yield stream
