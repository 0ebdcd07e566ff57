"""`Video`: decodes the frames that are on show at given times, and as few others as it can."""

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from ultar_dataloader.decode import hdr, media
from ultar_dataloader.decode.box import Box, Stored, require_few_pixels, resized
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.source import Source
from ultar_dataloader.decode.timeline import Run, Timeline

_ROUNDING_SECONDS = 0.001
"""Matroska keeps times no more exactly."""

_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""EXIF's, for each display matrix."""

_SKIPPING = ("h264", "hevc", "mpeg2video", "mpeg4")
"""These decoders can be told, packet by packet, to pass over a frame that no other needs."""

_COPIED_FROM_AVI = ("h264", "mpeg4")
"""A copy keeps the times of decoding, and passes them off as those of showing."""


class _MissingFrameError(Exception):
    pass


@contextlib.contextmanager
def opened(source: Source) -> Iterator["Video"]:
    with media.first_stream(source, "video") as stream:
        yield Video(stream, source)


class Video:
    """Its times are seconds from its first frame."""

    def __init__(self, stream: Any, source: Source) -> None:
        require_few_pixels(height=stream.height, width=stream.width)
        self._stream, self._timeline = stream, Timeline(stream, source)
        self._reformatter = media.library().video.reformatter.VideoReformatter()
        self._scale = self._timeline.ticks_per_second
        self.origin = self._timeline.origin / self._scale
        """The container's time of the first frame."""

    @property
    def seconds(self) -> float:
        return self._seconds(self._timeline.end)

    @property
    def frame_seconds(self) -> float:
        return self._timeline.frame_ticks / self._scale

    def time_shown_at(self, time: float, *, until: float) -> float:
        """When that frame has come up. It refuses a time after the end."""
        found = self._timeline.time_shown_at(self._ticks(time), until=self._ticks(until))
        return self._seconds(found)

    def require_frame_at(self, time: float) -> None:
        if time >= self.seconds:
            self.time_shown_at(time, until=time)

    def times_from(self, time: float, count: int) -> list[float]:
        """Those of so many frames that follow each other; fewer at the end."""
        return list(map(self._seconds, self._timeline.times_from(int(self._ticks(time)), count)))

    def frames(self, times: Sequence[float]) -> Iterator[tuple[Any, float]]:
        """For ascending times: each frame, and when it has come up."""
        due = list(map(self._ticks, times))
        for is_careful in (False, True):
            with contextlib.suppress(_MissingFrameError):
                for run in self._timeline.runs(due.copy(), from_earlier=is_careful):
                    for frame, time in self._wanted(run, is_careful):
                        del due[0]
                        yield frame, self._seconds(time)
                return
        raise refusal(f"the video's frame at {self._seconds(due[0]):.2f} s cannot be decoded")

    def stored(self, frame: Any) -> Stored:
        orientation = 1
        if matrix := frame.side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
            largest = max(map(abs, (a, b, c, d))) or 1
            signs = round(a / largest), round(b / largest), round(c / largest), round(d / largest)
            orientation = _ORIENTATIONS.get(signs, 1)
        aspect = self._stream.sample_aspect_ratio or self._stream.codec_context.sample_aspect_ratio
        return Stored(frame.height, frame.width, orientation, float(aspect or 1))

    def paint(self, frame: Any, stored: Stored, box: Box, out: Any) -> None:
        """Fill `out` with that box of the frame, which may have changed its size since `stored`."""
        import numpy as np

        height, width = stored.height, stored.width
        if is_hdr := hdr.is_hdr(frame):
            box, height, width = box.shrunk(height=height, width=width)
        converted = self._reformatter.reformat(
            frame, width, height, "rgb48le" if is_hdr else "rgb24", threads=1
        ).to_ndarray()
        pixels = hdr.tone_mapped(converted, frame) if is_hdr else np.ascontiguousarray(converted)
        resized(pixels, box, out)

    def _ticks(self, seconds: float) -> float:
        return self._timeline.origin + (seconds + _ROUNDING_SECONDS) * self._scale

    def _seconds(self, ticks: float) -> float:
        return (ticks - self._timeline.origin) / self._scale

    def _wanted(self, run: Run, is_careful: bool) -> Iterator[tuple[Any, int]]:
        """Some packets have no frame of their own. A careful run shows the one before it then."""
        times = [run.stretch.times[place] for place in run.wanted]
        can_skip = self._stream.codec_context.name in _SKIPPING
        decoded = self._decoded(run, skips=can_skip and not is_careful)
        earlier, upcoming = None, next(decoded, None)
        for time in times:
            while upcoming and upcoming[1] < time:
                earlier, upcoming = upcoming, next(decoded, None)
            if upcoming and upcoming[1] == time:
                yield upcoming
            elif is_careful and earlier and self._is_empty(run, time, earlier[1]):
                yield earlier
            else:
                raise _MissingFrameError

    def _is_empty(self, run: Run, time: int, earlier_time: int) -> bool:
        """As a second field or a hidden frame is, or each of the packets that repeat one in AVI."""
        is_next = run.stretch.rank_at(time) == run.stretch.rank_at(earlier_time) + 1
        return is_next or not self._timeline.is_timed

    def _decoded(self, run: Run, *, skips: bool) -> Iterator[tuple[Any, int]]:
        """Frames with their times, in the order of showing."""
        stretch, context = run.stretch, self._stream.codec_context
        packets, times = stretch.packets[run.start :], stretch.times[run.start :]
        context.flush_buffers()
        is_in_order = all(x <= y for x, y in itertools.pairwise(times))
        may_lack_times = is_in_order and context.name in _COPIED_FROM_AVI
        if may_lack_times or not self._timeline.is_timed:
            yield from _timed_by_delay(context, packets, times, is_last=stretch.is_last)
            return
        wanted = set(run.wanted)
        for place, packet in enumerate(packets[: run.last + 1 - run.start], run.start):
            context.skip_frame = "NONREF" if skips and place not in wanted else "DEFAULT"
            packet.pts = stretch.times[place]
            yield from ((x, x.pts) for x in _frames_of(context, packet))
        yield from ((x, x.pts) for x in context.decode(None))


def _timed_by_delay(
    context: Any, packets: list[Any], times: list[int], *, is_last: bool
) -> Iterator[tuple[Any, int]]:
    """A decoder gives its frames in the order of showing, a fixed number of packets late."""
    context.skip_frame = "DEFAULT"
    for place, packet in enumerate(packets):
        frames = _frames_of(context, packet)
        for own, frame in enumerate(frames, place - context.reorder_depth + 1 - len(frames)):
            yield frame, times[max(0, own)]
    if is_last:
        frames = context.decode(None)
        yield from zip(frames, times[len(times) - len(frames) :], strict=False)


def _frames_of(context: Any, packet: Any) -> list[Any]:
    frames: list[Any] = context.decode(packet)
    if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
        raise refusal(f"the video is damaged or cut short near byte {packet.pos or 0:,}")
    return frames
