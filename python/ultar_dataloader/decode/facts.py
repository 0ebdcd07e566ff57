"""`Facts`: the size, duration and rate of a picture, a sound or a video, from its headers."""

import math
from typing import NamedTuple

from ultar_dataloader.decode import jpeg, media, packet_sound, picture, sound_header
from ultar_dataloader.decode.box import Stored
from ultar_dataloader.decode.source import Source
from ultar_dataloader.decode.video import Video
from ultar_dataloader.errors import DecodeError

HEAD_BYTES = 4096
"""They tell all of most pictures and sounds."""


class Facts(NamedTuple):
    """As the decoders would give it. What it has not is NaN."""

    width: float = math.nan
    height: float = math.nan
    seconds: float = math.nan
    rate: float = math.nan
    channels: float = math.nan
    frames: float = math.nan


def facts_of(source: Source, *, exif: bool) -> Facts:
    """A payload that is damaged, or of no such kind, has none."""
    try:
        return _of_jpeg(source, exif) or _of_sound(source) or _of_other(source, exif)
    except DecodeError:
        return Facts()


def _of_jpeg(source: Source, exif: bool) -> Facts | None:
    count = HEAD_BYTES
    while True:
        try:
            header = jpeg.header_in(source.read(0, count), exif=exif)
            return header and _of_picture(header.stored, header.channel_count)
        except DecodeError:
            if count >= source.size:
                raise
            count *= 16


def _of_sound(source: Source) -> Facts | None:
    if not (header := sound_header.header_of(source)):
        return None
    seconds = header.sample_count / header.rate
    return Facts(
        math.nan, math.nan, seconds, header.rate, header.channel_count, header.sample_count
    )


def _of_other(source: Source, exif: bool) -> Facts:
    if found := picture.header_of(source, exif=exif):
        return _of_picture(*found)
    with media.opened(source, "sound or video") as container:
        if stream := media.best_stream(container, "video"):
            film = Video(stream, source)
            # Only a frame tells how it is turned.
            ((frame, _),) = film.frames([0])
            height, width = film.stored(frame).shown_size
            count = round(film.seconds / film.frame_seconds)
            return Facts(width, height, film.seconds, 1 / film.frame_seconds, 3, count)
        if not (stream := media.best_stream(container, "audio")):
            return Facts()
        seconds = packet_sound.seconds_of(stream)
        count = round(seconds * stream.rate)
        return Facts(math.nan, math.nan, seconds, stream.rate, stream.channels, count)


def _of_picture(stored: Stored, channel_count: int) -> Facts:
    height, width = stored.shown_size
    return Facts(width, height, math.nan, math.nan, channel_count, 1)
