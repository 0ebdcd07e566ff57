"""Sound of any kind, as FFmpeg decodes it packet by packet."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from ultar_dataloader.decode import media, sound
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.sound import Sound
from ultar_dataloader.decode.source import Source
from ultar_dataloader.decode.span import Span

_LEAD_SECONDS = 0.25
"""A lossy decoder needs some packets to settle."""

_GUESSING = ("aac", "amr", "mp3")
"""In these formats, FFmpeg guesses places and durations from the bit rate."""

_COUNTING = ("aiff", "au", "caf", "flac", "nistsphere", "w64", "wv")
"""The headers of these count the samples."""

_BAD_COUNT_MAX, _BAD_SHARE_MAX = 3, 0.02
"""Either many packets may fail to decode, and become silence."""

_PADDING_COUNT_MAX = 4096


def read(source: Source, span: Span, wanted_rate: int | None) -> Sound:
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(media.first_stream(source, "audio"))
        if span.is_whole:
            return _whole(stream, wanted_rate)
        origin = _origin_of(stream)
        start = span.start_within(seconds_of(stream) if isinstance(span.start, str) else 0)
        if not _may_seek(stream, (origin + start - _LEAD_SECONDS) / stream.time_base):
            # Those two may have read packets, and a seek does not come back to the very first.
            stack.close()
            stream = stack.enter_context(media.first_stream(source, "audio"))
        found = _part(stream, origin + start, span.seconds or math.inf)
    if not found or not found.channels.size:
        raise refusal(f"it has no sound at {start:.2f} s")
    return found


def track_of(source: Source, start: float, seconds: float) -> Sound | None:
    """A video's sound from a time of its container, with silence where the track has none."""
    import numpy as np

    with media.opened(source, "audio") as container:
        if (stream := media.best_stream(container, "audio")) is None:
            return None
        channels, rate = _part(stream, start, seconds) or (np.empty((1, 0), "f4"), stream.rate)
    sound.require_few_samples(len(channels) * (count := round(seconds * rate)))
    floats = sound.finished(Sound(channels, rate), rate, is_mono=False)
    return Sound(np.pad(floats, ((0, 0), (0, max(0, count - floats.shape[1])))), rate)


def seconds_of(stream: Any) -> float:
    """Where no header tells, it reads all packets."""
    if stream.duration and media.format_of(stream) not in (*_GUESSING, "asf", "mpegts"):
        return float(stream.duration * stream.time_base)
    first = end = None
    for packet, time in _packets_from(stream, -math.inf):
        first, end = max(0, time) if first is None else first, time + (packet.duration or 0)
    return float(((end or 0) - (first or 0)) * stream.time_base)


def _origin_of(stream: Any) -> float:
    """The container's time of the first sample."""
    if media.format_of(stream) not in ("asf", "matroska"):
        return float((stream.start_time or 0) * stream.time_base)
    # There FFmpeg's own figure is out by the encoder's delay.
    first = next(stream.container.decode(stream), None)
    return float(first.time or 0) if first else 0


def _whole(stream: Any, wanted_rate: int | None) -> Sound:
    kind = media.format_of(stream)
    is_counted = stream.duration and kind in (*_COUNTING, "mov")
    declared = float(stream.duration * stream.time_base) if is_counted else 0
    _require_few_seconds(stream, declared, wanted_rate)
    packets = [packet for packet in stream.container.demux(stream) if packet.size]
    ticks = sum(packet.duration or 0 for packet in packets)
    _require_few_seconds(stream, ticks * stream.time_base, wanted_rate)
    channels, rate = _decoded(stream, packets)[0]
    count = round(declared * rate)
    if kind in _COUNTING:
        sound.require_count(channels.shape[1], count)
    # An encoder fills its last packet up, and an MP4 says how much of it is meant.
    is_padded = kind == "mov" and 0 < channels.shape[1] - count < _PADDING_COUNT_MAX
    return Sound(channels[:, :count] if is_padded else channels, rate)


def _part(stream: Any, start: float, seconds: float) -> Sound | None:
    """From a time of the container. None if the sound has no packet in that span."""
    import numpy as np

    scale = float(1 / stream.time_base)
    early, late = (start - _LEAD_SECONDS) * scale, (start + seconds) * scale
    packets, ticks = [], 0
    for packet, time in _packets_from(stream, early):
        if time >= late:
            break
        if time + (packet.duration or 0) >= early:
            packet.pts, ticks = time, ticks + (packet.duration or 0)
            packets.append(packet)
    if not packets:
        return None
    _require_few_seconds(stream, ticks / scale + max(0, packets[0].pts / scale - start), None)
    (channels, rate), first = _decoded(stream, packets)
    if stream.duration and (kind := media.format_of(stream)) in (*_COUNTING, "mov"):
        end = ((stream.start_time or 0) + stream.duration) / scale
        seconds = min(seconds, end - start)
        if kind in _COUNTING:
            due_count = round((start + seconds) * rate) - 1
            sound.require_count(round(first * rate) + channels.shape[1], due_count)
    if (lead_count := round((start - first) * rate)) < 0:
        floats = sound.finished(Sound(channels, rate), rate, is_mono=False)
        channels, lead_count = np.pad(floats, ((0, 0), (-lead_count, 0))), 0
    stop = None if seconds == math.inf else lead_count + max(0, round(seconds * rate))
    return Sound(channels[:, lead_count:stop], rate)


def _may_seek(stream: Any, tick: float) -> bool:
    kind, is_packed = media.format_of(stream), not stream.codec_context.name.startswith("pcm_")
    is_guessed = kind in _GUESSING or (kind == "wav" and is_packed)
    return tick > (stream.start_time or 0) and not is_guessed


def _packets_from(stream: Any, tick: float) -> Iterator[tuple[Any, int]]:
    """With their times, from that one or earlier."""
    origin, margin = stream.start_time or 0, 0.0
    may_seek = _may_seek(stream, tick)
    while True:
        if may_seek:
            last = origin + stream.duration - 1 if stream.duration else math.inf
            stream.container.seek(int(max(origin, min(tick, last) - margin)), stream=stream)
        packets = (packet for packet in stream.container.demux(stream) if packet.size)
        first = next(packets, None)
        if not may_seek or tick - margin <= origin or (first and (first.pts or 0) <= tick):
            break
        margin = max(float(1 / stream.time_base), 2 * margin)
    due = origin
    while first:
        time = due if first.pts is None else first.pts
        due = time + (first.duration or 0)
        yield first, time
        first = next(packets, None)


def _decoded(stream: Any, packets: list[Any]) -> tuple[Sound, float]:
    """All their samples, and the container's time of the first."""
    import numpy as np

    av, context = media.library(), stream.codec_context
    sounds: list[Sound] = []
    fifo, first, bad_count, lost_ticks = av.AudioFifo(), None, 0, 0

    def drain() -> None:
        nonlocal fifo
        if found := sound.of_frame(fifo.read()):
            sounds.append(found)
        fifo = av.AudioFifo()

    for packet in [*packets, None]:
        try:
            frames = context.decode(packet)
        except av.FFmpegError:
            bad_count += 1
            if packet and first is not None:
                lost_ticks += packet.duration or 0
            continue
        for frame in frames:
            if first is None:
                first = frame.time or 0
            elif lost_ticks:
                drain()
                count = round(lost_ticks * stream.time_base * frame.rate)
                sounds.append(Sound(np.zeros((1, count), "f4"), frame.rate))
                lost_ticks = 0
            frame.pts = None
            try:
                fifo.write(frame)
            except ValueError:  # The rate, the channels or the type has changed.
                drain()
                fifo.write(frame)
        sound.require_few_samples(fifo.samples)
    drain()
    if bad_count > max(_BAD_COUNT_MAX, _BAD_SHARE_MAX * len(packets)) or (bad_count and not sounds):
        raise refusal(f"FFmpeg cannot decode {bad_count:,} of its {len(packets):,} packets")
    if not sounds and not (stream.channels and stream.rate):
        raise refusal("it has no audio that FFmpeg can decode")
    sounds = sounds or [Sound(np.empty((stream.channels, 0), "f4"), stream.rate)]
    return sound.joined(sounds), first or 0


def _require_few_seconds(stream: Any, seconds: float, wanted_rate: int | None) -> None:
    rate = max(stream.rate * stream.channels, wanted_rate or 0)
    sound.require_few_samples(float(seconds * rate))
