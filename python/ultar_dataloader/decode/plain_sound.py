"""The quick ways to the samples of a file whose header tells all.

They spare FFmpeg its search for packets, and Python a turn for each. Whatever does not come out
as the header says is left to `packet_sound`, which forgives or refuses it.
"""

import functools
import os
from typing import Any

from ultar_dataloader.decode import media
from ultar_dataloader.decode.sound import Sound, of_frame, require_few_samples, require_start
from ultar_dataloader.decode.sound_header import SoundHeader
from ultar_dataloader.decode.source import Source

_PACKET_BYTES_MAX = 2**27
"""FFmpeg counts a packet's bits in an int."""

_MP3_LEAD_FRAMES = 40
"""A frame may keep its bits in the 511 bytes before it, which at a low rate are many frames."""

_MP3_KILOBITS = {
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
"""By the samples in a frame."""


def read(source: Source, header: SoundHeader, start: float, seconds: float | None) -> Sound | None:
    require_start(start, header.sample_count / header.rate)
    first = min(round(start * header.rate), header.sample_count)
    count = header.sample_count - first
    count = count if seconds is None else min(count, round(seconds * header.rate))
    require_few_samples(count * header.channel_count)
    if header.kind == "wav":
        return Sound(_wav(source, header, first, count), header.rate)
    try:
        if header.kind == "mp3":
            found = _mp3(source, header, first, count)
        elif count == header.sample_count:
            found = _flac(source, header) if header.kind == "flac" else _opus(source, header)
        else:
            return None
    except (media.library().FFmpegError, ValueError, IndexError):
        return None
    is_right = found and found.channels.shape == (header.channel_count, count)
    return found if found and is_right and found.rate == header.rate else None


def _wav(source: Source, header: SoundHeader, first: int, count: int) -> Any:
    import numpy as np

    step = header.channel_count * int(header.dtype[-1])
    data = source.view(header.offset + first * step, count * step)
    if header.dtype == "<i3":
        # numpy has no such type. Each is read as the upper three bytes of four.
        values = np.ndarray(len(data) // 3, "<i4", b"\0" + data, strides=3) & -256
    else:
        values = np.frombuffer(data, header.dtype)
    return values.reshape(-1, header.channel_count).T


def _flac(source: Source, header: SoundHeader) -> Sound | None:
    import numpy as np

    data, start = source.read(header.offset, source.size), 4
    while True:
        is_last, start = data[start] >> 7, start + 4 + int.from_bytes(data[start + 1 : start + 4])
        if is_last:
            break
    # The header may claim too few. Each frame starts with one of two marks, and has a limit.
    octets = np.frombuffer(data, np.uint8)
    followers = octets[1:][octets[:-1] == 0xFF]
    most = np.count_nonzero(followers >> 1 == 0x7C) * int.from_bytes(data[10:12])
    if most > 4 * header.sample_count + 2**20:
        return None
    return _at_once("flac", memoryview(data)[start:], extradata=data[8:42])


def _mp3(source: Source, header: SoundHeader, first: int, count: int) -> Sound | None:
    """Only a walk through its frames finds a place in it."""
    data = source.read(header.offset, source.size)
    step, sizes = _mp3_frames(header.rate)

    def after(offset: int, count: int) -> int:
        for _ in range(count):
            offset += sizes[data[offset + 2]]
        return offset

    first += header.delay
    skipped = max(0, first // step - _MP3_LEAD_FRAMES)
    start = after(0, 1 + skipped)
    stop = after(start, -(-(first + count) // step) - skipped)
    if data[start] != 0xFF or not (found := _at_once("mp3float", data[start:stop])):
        return None
    lead_count = first - skipped * step
    return Sound(found.channels[:, lead_count : lead_count + count], found.rate)


@functools.cache
def _mp3_frames(rate: int) -> tuple[int, list[int]]:
    """The samples in a frame; and its size by its third byte, which has the bit rate."""
    step = 1152 if rate >= 32_000 else 576
    bits = _MP3_KILOBITS[step]
    return step, [125 * step * bits[x >> 4] // rate + (x >> 1 & 1) for x in range(256)]


def _at_once(codec: str, frames: Any, extradata: bytes | None = None) -> Sound | None:
    """These decoders go through all the frames of a packet."""
    av = media.library()
    if not 0 < len(frames) <= _PACKET_BYTES_MAX:
        return None
    context, fifo = av.CodecContext.create(codec, "r"), av.AudioFifo()
    context.thread_count, context.extradata = 1, extradata
    context.options = {"err_detect": "crccheck+explode" if extradata else "0"}
    for frame in context.decode(av.Packet(frames)):
        fifo.write(frame)
    return of_frame(fifo.read())


def _opus(source: Source, header: SoundHeader) -> Sound | None:
    """A graph of filters reads and decodes it in one call, but only from a file."""
    graph = media.library().filter.Graph()
    graph.threads = 1
    with open(os.memfd_create("sound"), "wb") as copy:
        copy.write(source.view(0, source.size))
        copy.flush()
        path = f"/proc/self/fd/{copy.fileno()}"
        reader = graph.add("amovie", filename=path, format_name="ogg", dec_threads="1")
        whole = graph.add("asetnsamples", nb_out_samples=str(header.sample_count + 1), pad="0")
        graph.link_nodes(reader, whole, graph.add("abuffersink")).configure()
        return of_frame(graph.pull())
