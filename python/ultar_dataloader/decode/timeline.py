"""`Timeline`: which of a video's packets is on show when, and which others it needs.

Headers lie or lack, so the truth is the packets' own times. These are counted in the stream's
ticks. Packets are read but not decoded here, and only near the times that are asked for.
"""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ultar_dataloader.decode import media
from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.source import Source

REORDER_COUNT_MAX = 8
"""No more frames than this are stored before one that is shown earlier. Most encoders use 2."""

_UNTIMED = ("asf", "avi")
"""These formats say when a packet is to be decoded, but not when it is shown."""

_UNINDEXED = ("mpeg", "mpegts")

NEAR_SECONDS = 2
"""The packets in a gap of this length are fetched along with those around it."""

_SCANNED_BYTES_MAX = 2**26
"""If an MPEG program stream has several frames to a pack, their times are wrong after a seek."""

_NEVER_SECONDS = 10**7

_SLACK_BYTES = 2**15
"""FFmpeg fills its buffer from beyond the last packet that it wants."""

_LAST_BYTES = 2**21
"""As a rule, these hold the frames from the last key frame on."""

_JUMP_SECONDS = 60
"""No frame is stored so long after one that is shown later."""


@dataclass
class Stretch:
    """Packets that follow each other in the file, from a key frame on."""

    packets: list[Any] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    shown: list[tuple[int, int]] = field(default_factory=list)
    """The time and the place of each that is ever shown, in that order."""
    keys: list[tuple[int, int]] = field(default_factory=list)
    is_first: bool = False
    is_last: bool = False

    def covers(self, time: float) -> bool:
        """Whether it has the frame that is on show then."""
        count = REORDER_COUNT_MAX
        return self.is_last or (len(self.shown) > count and self.shown[-1 - count][0] > time)

    def rank_at(self, time: float) -> int:
        """That frame's place in `shown`."""
        return max(0, bisect.bisect_right(self.shown, (time, math.inf)) - 1)


@dataclass
class Run:
    """The packets to decode in one go, and the places of those whose frames are wanted."""

    stretch: Stretch
    start: int
    wanted: list[int]
    last: int


class Timeline:
    def __init__(self, stream: Any, source: Source) -> None:
        self._stream, self._source, self._format = stream, source, media.format_of(stream)
        self.is_timed = self._format not in _UNTIMED
        self.ticks_per_second = float(1 / stream.time_base)
        self._has_table = self._format == "mov" and bool(stream.duration and stream.frames)
        """Such a file lists all its packets, and FFmpeg has added up their times."""
        self._may_seek = self._format != "mpeg" or source.size > _SCANNED_BYTES_MAX
        self._packets = self._demuxed()
        self._stretch = Stretch(is_first=True)
        self._known_ticks = 0.0
        self._key_gap = 0
        """The longest that it has seen without a key frame."""
        self._rate = float(stream.average_rate or stream.guessed_rate or 25)
        if self._format == "mov" and stream.average_rate and stream.start_time is not None:
            self.origin: int = stream.start_time
            return
        self.origin, last = (self._extended(-math.inf).shown[i][0] for i in (0, -1))
        if last > self.origin:
            # Frames that are stored later may belong between those two.
            count = self._extended(last).rank_at(last)
            measured = self.ticks_per_second * count / (last - self.origin)
            self._rate = self._rate if 0.95 < measured / self._rate < 1.05 else measured

    @property
    def frame_ticks(self) -> float:
        """How long a frame is on show, on average."""
        return self.ticks_per_second / self._rate

    @property
    def _claimed_seconds(self) -> float:
        return float((self._stream.container.duration or 0) / media.library().time_base)

    @functools.cached_property
    def end(self) -> float:
        """When the last frame goes off show."""
        if self._has_table:
            return float(self.origin + self._stream.duration)
        if not self._stretch.is_last:
            # A fragmented MP4 claims only what its first fragment has.
            seconds = _NEVER_SECONDS if self._format == "mov" else self._claimed_seconds
            self._seek(self.origin + seconds * self.ticks_per_second, math.inf)
        stretch = self._extended(math.inf, keeps_all=False)
        time, place = stretch.shown[-1]
        end = float(time + (stretch.packets[place].duration or self.frame_ticks))
        self._known_ticks = end - self.origin
        return end

    def time_shown_at(self, time: float, *, until: float) -> int:
        """When the frame that is on show then has come up. Frames up to `until` may follow."""
        stretch = self._reaching(time, until)
        if stretch.is_last and time > stretch.shown[-1][0] and time >= self.end:
            seconds, most = ((x - self.origin) / self.ticks_per_second for x in (time, self.end))
            raise refusal(f"the video has no frame at {seconds:.2f} s, as it lasts {most:.2f}")
        return stretch.shown[stretch.rank_at(time)][0]

    def times_from(self, time: int, count: int) -> list[int]:
        """Those of so many frames that follow each other; fewer at the end."""
        stretch = self._reaching(time, time)
        rank = stretch.rank_at(time)
        while len(stretch.shown) < rank + count + REORDER_COUNT_MAX and self._read_packet():
            pass
        return [each for each, _ in stretch.shown[rank : rank + count]]

    def runs(self, times: Sequence[float], *, from_earlier: bool = False) -> Iterator[Run]:
        """For ascending times. With `from_earlier`, a run starts one key frame sooner."""
        ends, near = list(times), NEAR_SECONDS * self.ticks_per_second
        for i in reversed(range(len(times) - 1)):
            ends[i] = ends[i + 1] if times[i + 1] - times[i] <= near else times[i]
        run = None
        for time, until in zip(times, ends, strict=True):
            stretch = self._reaching(time, until)
            key = _key_before(stretch, time)
            if from_earlier and key[0] > self.origin:
                stretch = self._reaching(key[0] - 1, until)
                key = _key_before(self._extended(time), key[0] - 1)
            place = stretch.shown[stretch.rank_at(time)][1]
            if run and (run.stretch is not stretch or key[1] > run.last + 1):
                yield run
                run = None
            run = run or Run(stretch, key[1], [], place)
            run.wanted.append(place)
            run.last = max(run.last, place)
        if run:
            yield run

    def _reaching(self, time: float, until: float) -> Stretch:
        """A stretch with the frame that is on show then, and with its key frame."""
        stretch = self._stretch
        is_before = not stretch.is_first and time < stretch.keys[0][0]
        if is_before or not stretch.covers(time):
            must_seek = is_before or self._is_far(time)
            if self._has_table:
                self._expect_by_table(time, until, must_seek=must_seek)
            if must_seek:
                self._seek(time, until)
        return self._extended(time)

    def _is_far(self, time: float) -> bool:
        if not self._may_seek:
            return False
        reached = self._stretch.times[-1] if self._stretch.times else self.origin
        entries = self._stream.index_entries
        if self._format not in _UNINDEXED and (i := entries.search_timestamp(int(time))) >= 0:
            if entries[i].timestamp > reached:
                return True
            if self._has_table:
                return False
        return bool(time - reached > max(self._key_gap, NEAR_SECONDS * self.ticks_per_second))

    def _expect_by_table(self, time: float, until: float, *, must_seek: bool) -> None:
        entries = self._stream.index_entries
        # The index has the times of decoding, which are a little earlier.
        first = max(0, entries.search_timestamp(int(time - REORDER_COUNT_MAX * self.frame_ticks)))
        last = entries.search_timestamp(int(until), any_frame=True) + REORDER_COUNT_MAX + 2
        start, final = entries[first].pos, entries[max(0, min(last, len(entries) - 1))]
        if self._stretch.packets and not must_seek:
            start = self._stretch.packets[-1].pos
        self._source.expect(start, final.pos + final.size - start + _SLACK_BYTES)

    def _expect_by_rate(self, until: float) -> None:
        """From the packet that a seek has found, as many bytes as that time takes on average."""
        ticks = self._known_ticks or self._claimed_seconds * self.ticks_per_second
        start = self._stretch.packets[0].pos or 0
        if until == math.inf:
            self._source.expect(start, _LAST_BYTES)
        elif ticks > until - self.origin:
            due = until - self._stretch.times[0] + 2 * REORDER_COUNT_MAX * self.frame_ticks
            self._source.expect(start, int(self._source.size * 1.25 * due / ticks) + _SLACK_BYTES)

    def _seek(self, time: float, until: float) -> None:
        """A seek goes by the order of decoding or by a guess, and so may land too late."""
        margin = 0.0
        while True:
            is_first = time - margin < self.origin or not self._may_seek
            target = self.origin - self.ticks_per_second if is_first else time - margin
            self._stream.container.seek(int(target), stream=self._stream)
            self._packets, self._stretch = self._demuxed(), Stretch(is_first=is_first)
            self._read_packet(before=math.inf if is_first else time)
            if is_first or (self._stretch.keys and self._stretch.keys[0][0] <= time):
                if self._stretch.packets and not self._has_table:
                    self._expect_by_rate(until)
                self._stretch.is_first |= self._extended(-math.inf).keys[0][0] <= self.origin
                return
            margin = max(self.ticks_per_second / 2, 2 * margin)

    def _extended(self, time: float, *, keeps_all: bool = True) -> Stretch:
        while not self._stretch.covers(time) and self._read_packet():
            if not keeps_all and self._stretch.packets[-1].is_keyframe:
                self._stretch = _from_last_key(self._stretch)
        if not self._stretch.shown:
            raise refusal("the video has no key frame")
        return self._stretch

    def _read_packet(self, before: float = math.inf) -> bool:
        """A stretch's first is a key frame, of which the search ends at the time `before`."""
        stretch = self._stretch
        for packet, time in self._packets:
            if stretch.packets or packet.is_keyframe:
                if (
                    stretch.times
                    and stretch.times[-1] - time > _JUMP_SECONDS * self.ticks_per_second
                ):
                    raise refusal("the video's times jump back; remux it with `ffmpeg -c copy`")
                if stretch.keys:
                    self._key_gap = max(self._key_gap, time - stretch.keys[-1][0])
                _add(stretch, packet, time)
                return True
            if time > before:
                return False
        stretch.is_last = True
        return False

    def _demuxed(self) -> Iterator[tuple[Any, int]]:
        due = None
        for packet in self._stream.container.demux(self._stream):
            if packet.size:
                stated = packet.pts if self.is_timed and packet.pts is not None else packet.dts
                if (time := due if stated is None else stated) is not None:
                    due = time + (packet.duration or round(self.frame_ticks))
                    yield packet, time


def _add(stretch: Stretch, packet: Any, time: int) -> None:
    entry = time, len(stretch.packets)
    stretch.packets.append(packet)
    stretch.times.append(time)
    if packet.is_keyframe:
        stretch.keys.append(entry)
    # Frames that an edit has cut off, or that need an earlier key frame, are never shown.
    if not packet.is_discard and time >= stretch.keys[0][0]:
        bisect.insort(stretch.shown, entry)


def _key_before(stretch: Stretch, time: float) -> tuple[int, int]:
    return stretch.keys[max(0, bisect.bisect_right(stretch.keys, (time, math.inf)) - 1)]


def _from_last_key(stretch: Stretch) -> Stretch:
    _add(rest := Stretch(), stretch.packets[-1], stretch.times[-1])
    return rest if rest.shown else stretch
