"""Opens audio and video with PyAV."""

import contextlib
from collections.abc import Generator, Iterator
from types import SimpleNamespace
from typing import IO, Any

from ultar_dataloader.decode.box import PIXELS_MAX
from ultar_dataloader.decode.decoder import Payload, as_file, refusal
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


@contextlib.contextmanager
def first_stream(payload: Payload, kind: str) -> Iterator[Any]:
    """`kind` is `audio` or `video`. The stream's `container` is open meanwhile."""
    av = library()
    try:
        with (
            _guarded(payload) as file,
            av.open(
                file,
                "r",
                options=dict(_OPTIONS),
                buffer_size=_BUFFER_BYTES,
                metadata_errors="replace",
            ) as container,
        ):
            stream = container.streams.best(kind)
            if stream is None or stream.codec_context is None:
                raise refusal(f"it has no {kind} that FFmpeg can decode")
            for other in container.streams:
                if other.index != stream.index:
                    other.discard = av.stream.Discard.all
            # The stream's own threads work on other rows.
            stream.codec_context.thread_count = 1
            yield stream
    except av.FFmpegError as error:
        raise refusal(f"FFmpeg cannot read it as {kind}: {error.strerror}") from error


@contextlib.contextmanager
def _guarded(payload: Payload) -> Iterator[Any]:
    """A file that ends where a read fails. The failure is raised when FFmpeg is done.

    FFmpeg would read again after one, and PyAV drops a `KeyboardInterrupt`.
    """
    if (file := as_file(payload)) is not payload:
        yield file
        return
    failures: list[BaseException] = []
    next(reads := _reads(file, failures))
    others = {x: getattr(file, x) for x in ("seek", "seekable", "tell") if hasattr(file, x)}
    try:
        yield SimpleNamespace(read=reads.send, **others)
    except Exception:
        if not failures:
            raise
    if failures:
        raise failures[0]


def _reads(file: IO[bytes], failures: list[BaseException]) -> Generator[bytes, int, None]:
    """A signal that came while FFmpeg worked would be raised before a function's `try`."""
    data = b""
    try:
        while True:
            data = file.read((yield data))
    except GeneratorExit:
        return
    except BaseException as error:
        failures.append(error)
    while True:
        yield b""
