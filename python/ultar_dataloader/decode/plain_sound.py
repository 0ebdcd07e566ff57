"""The quick ways to the samples of a file whose header tells all.

They spare FFmpeg its search for packets, and Python a turn for each. Whatever does not come out
as the header says is left to `packet_sound`, which forgives or refuses it.
"""

import os
from typing import Any

from ultar_dataloader.decode import flac, media, mp3
from ultar_dataloader.decode.sound import Sound, of_frame, require_few_samples, require_start
from ultar_dataloader.decode.sound_header import SoundHeader
from ultar_dataloader.decode.source import Source

_FORMATS = {"mp3": "mp3", "opus": "ogg"}
"""Their frames are so short that letting go of Python's lock for each would slow other threads."""

_PACKET_BYTES_MAX = 2**27
"""FFmpeg counts a packet's bits in an int."""


def read(source: Source, header: SoundHeader, start: float, seconds: float | None) -> Sound | None:
    require_start(start, header.sample_count / header.rate)
    first = min(round(start * header.rate), header.sample_count)
    count = header.sample_count - first
    count = count if seconds is None else min(count, round(seconds * header.rate))
    require_few_samples(count * header.channel_count)
    if header.kind == "wav":
        return Sound(_wav(source, header, first, count), header.rate)
    try:
        if header.kind in _FORMATS and count == header.sample_count:
            found = _by_graph(source, header)
        else:
            found = None if header.kind == "opus" else _at_once(source, header, first, count)
    except (media.library().FFmpegError, ValueError, IndexError, ZeroDivisionError):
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


def _at_once(source: Source, header: SoundHeader, first: int, count: int) -> Sound | None:
    """These decoders go through all the frames of a packet."""
    av, is_flac = media.library(), header.kind == "flac"
    if not (located := (flac if is_flac else mp3).frames_of(source, header, first, count)):
        return None
    frames, lead_count = located
    if not 0 < len(frames) <= _PACKET_BYTES_MAX:
        return None
    context = av.CodecContext.create("flac" if is_flac else "mp3float", "r")
    context.thread_count, fifo = 1, av.AudioFifo()
    if is_flac:
        context.extradata = flac.info_of(source, header)
        context.options = {"err_detect": "crccheck+explode"}
    for frame in context.decode(av.Packet(frames)):
        fifo.write(frame)
    if (found := of_frame(fifo.read())) is None:
        return None
    # A FLAC file that has more samples than it says is decoded in full, the other way.
    stop = None if count == header.sample_count else lead_count + count
    return Sound(found.channels[:, lead_count:stop], found.rate)


def _by_graph(source: Source, header: SoundHeader) -> Sound | None:
    """A graph of filters reads and decodes it in one call, but only from a file."""
    graph = media.library().filter.Graph()
    graph.threads = 1
    with open(os.memfd_create("sound"), "wb") as copy:
        copy.write(source.view(0, source.size))
        copy.flush()
        path = f"/proc/self/fd/{copy.fileno()}"
        reader = graph.add(
            "amovie", filename=path, format_name=_FORMATS[header.kind], dec_threads="1"
        )
        whole = graph.add("asetnsamples", nb_out_samples=str(header.sample_count + 1), pad="0")
        graph.link_nodes(reader, whole, graph.add("abuffersink")).configure()
        return of_frame(graph.pull())
