"""Opens audio and video with PyAV."""

import contextlib
from collections.abc import Iterator
from typing import Any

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
        with av.open(
            as_file(payload),
            "r",
            options=dict(_OPTIONS),
            buffer_size=_BUFFER_BYTES,
            metadata_errors="replace",
        ) as container:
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
