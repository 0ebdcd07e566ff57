"""`SoundHeader`: what the commonest kinds of sound files say of their length."""

import struct
from typing import Literal, NamedTuple

from ultar_dataloader.decode.containers import UNKNOWN_SIZE_MIN, require_bytes
from ultar_dataloader.decode.source import Source

_CHUNK_COUNT_MAX = 64
_EXTENSIBLE = 0xFFFE
_WAV_TYPES = {(1, 8): "u1", (1, 16): "<i2", (1, 24): "<i3", (1, 32): "<i4", (3, 32): "<f4"}
"""By a WAV's format and bits."""

_MP3_RATES = (44_100, 48_000, 32_000)
_MP3_VERSIONS = {3: 1, 2: 2, 0: 4}
"""What each divides those rates by."""

_MP3_TAIL_BYTES_MAX = 128
"""An ID3v1 tag. If more follows the frames that the header counts, it may be more sound."""

_MP3_DECODER_DELAY = 529

_OGG_TAIL_BYTES = 2**13, 2**16
"""Most pages are within the first, and all within the second."""


class SoundHeader(NamedTuple):
    kind: Literal["wav", "flac", "mp3", "opus"]
    rate: int
    channel_count: int
    sample_count: int
    """In each channel."""
    offset: int = 0
    """Of a WAV's samples; or of what follows another file's tag."""
    dtype: str = ""
    """Of a WAV's samples."""
    delay: int = 0
    """How many of an MP3's first samples are padding."""


def header_of(source: Source) -> SoundHeader | None:
    """None if it is of another kind, or may not tell all. One that is cut short is refused."""
    head, offset = source.read(0, 512), 0
    if head.startswith(b"ID3"):
        offset = 10 + sum((byte & 127) << 7 * i for i, byte in enumerate(head[9:5:-1]))
        head = source.read(offset, 512)
    try:
        if head.startswith(b"RIFF") and head[8:12] == b"WAVE" and not offset:
            return _wav(source)
        if head.startswith(b"fLaC"):
            return _flac(head, offset)
        if head.startswith(b"OggS"):
            return _opus(source, head)
        return _mp3(source, head, offset)
    except (struct.error, IndexError, KeyError):
        return None


def _wav(source: Source) -> SoundHeader | None:
    offset, layout = 12, b""
    for _ in range(_CHUNK_COUNT_MAX):
        name, size = struct.unpack("<4sI", source.read(offset, 8))
        offset += 8
        if name == b"data":
            break
        layout = source.read(offset, 26) if name == b"fmt " else layout
        offset += size + size % 2
    else:
        return None
    if size >= UNKNOWN_SIZE_MIN or (not size and source.read(4, 4) in (bytes(4), b"$\0\0\0")):
        size = min(size or source.size, source.size - offset)
    require_bytes(source, offset + size)
    format, channel_count, rate, _, step, bits = struct.unpack_from("<HHIIHH", layout)
    dtype = _WAV_TYPES[layout[24] if format == _EXTENSIBLE else format, bits]
    if not (rate and channel_count and step == channel_count * bits // 8):
        return None
    return SoundHeader("wav", rate, channel_count, size // step, offset, dtype)


def _flac(head: bytes, offset: int) -> SoundHeader | None:
    (packed,) = struct.unpack_from(">Q", head, 18)
    rate, count = packed >> 44, packed & (2**36 - 1)
    header = SoundHeader("flac", rate, (packed >> 41 & 7) + 1, count, offset)
    return header if rate and count else None


def _mp3(source: Source, head: bytes, offset: int) -> SoundHeader | None:
    """Encoders put the counts into a first frame that is silent."""
    if head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return None
    divisor, is_mono = _MP3_VERSIONS[head[1] >> 3 & 3], head[3] >> 6 == 3
    at = 4 + ((17 if is_mono else 32) if divisor == 1 else (9 if is_mono else 17))
    mark, flags, frame_count, size = struct.unpack_from(">4sIII", head, at)
    if mark not in (b"Xing", b"Info") or flags != 15:
        return None
    # Some encoders count the tags too.
    require_bytes(source, size)
    if not 0 <= source.size - offset - size <= _MP3_TAIL_BYTES_MAX:
        return None
    delay, padding = divmod(int.from_bytes(head[at + 141 : at + 144]), 2**12)
    count = frame_count * (1152 if divisor == 1 else 576) - delay - max(padding, _MP3_DECODER_DELAY)
    rate = _MP3_RATES[head[2] >> 2 & 3] // divisor
    header = SoundHeader("mp3", rate, 2 - is_mono, count, offset, delay=delay + _MP3_DECODER_DELAY)
    return header if count > 0 and delay else None


def _opus(source: Source, head: bytes) -> SoundHeader | None:
    """An Ogg file's last page has its length, unless it belongs to a stream that was appended."""
    mark = head[:5]
    for tail_bytes in _OGG_TAIL_BYTES:
        tail = source.read(start := max(0, source.size - tail_bytes), tail_bytes)
        if (at := tail.rfind(mark)) >= 0:
            break
    else:
        return None
    page = tail[at:].ljust(27 + 255, b"\0")
    require_bytes(source, start + at + 27 + page[26] + sum(page[27 : 27 + page[26]]))
    name, _, channel_count, skipped_count = struct.unpack_from("<8sBBH", head, 27 + head[26])
    count = int.from_bytes(page[6:14], "little", signed=True) - skipped_count
    is_plain = name == b"OpusHead" and page[14:18] == head[14:18] and count > 0
    return SoundHeader("opus", 48_000, channel_count, count) if is_plain else None
