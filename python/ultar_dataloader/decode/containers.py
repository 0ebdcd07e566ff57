"""What a container of sound or video says of itself, where FFmpeg does not pass that on."""

import struct
from collections.abc import Iterator

from ultar_dataloader.decode.decoder import refusal
from ultar_dataloader.decode.source import Source

_HEAD_BYTES = 4096
_BOX_COUNT_MAX = 16
"""An MP4's index is among its first few boxes."""

_EBML, _SEGMENT = b"\x1aE\xdf\xa3", b"\x18S\x80g"
_ASF = bytes.fromhex("3026b2758e66cf11")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_BROADCAST = 1

_TRANSPORT_PACKETS = ((0, 188), (4, 192), (0, 204))
"""Where a packet's mark is, and its size: plain, on Blu-ray, and with error correction."""

UNKNOWN_SIZE_MIN = 0x7FFF0000
"""A writer to a pipe cannot go back, and leaves about the largest size that it can write."""


def options_for(source: Source) -> dict[str, str]:
    """Those that FFmpeg should open it with. A file that is shorter than it says is refused."""
    head = source.read(0, _HEAD_BYTES)
    if head[4:8] != b"ftyp":
        require_bytes(source, _declared_bytes(head, source.size))
        return {}
    has_index = has_data = False
    for kind, offset, size in _boxes(source):
        require_bytes(source, offset + size)
        if kind == b"moov":
            has_index = True
            source.expect(offset, size + _HEAD_BYTES)
        elif kind == b"moof":
            # The list of fragments at the end spares a request for each. But with it, FFmpeg
            # gets times wrong if frames can be shown before their time of decoding.
            is_plain = b"trun\0" in source.read(offset, min(size, _HEAD_BYTES))
            return {"use_mfra_for": "pts"} if is_plain else {}
        has_data |= kind == b"mdat"
        if has_index and has_data:
            break
    return {}


def require_bytes(source: Source, count: int) -> None:
    if count > source.size:
        raise refusal(f"it is cut short, after {source.size:,} of {count:,} bytes or more")


def _boxes(source: Source) -> Iterator[tuple[bytes, int, int]]:
    offset = 0
    for _ in range(_BOX_COUNT_MAX):
        if len(head := source.read(offset, 16)) < 16:
            return
        size, kind, long_size = struct.unpack(">I4sQ", head)
        if (size := long_size if size == 1 else size) < 8:
            return
        yield kind, offset, size
        offset += size


def _declared_bytes(head: bytes, size: int) -> int:
    """0 if it does not say."""
    if head.startswith(_EBML) and 0 < (at := head.find(_SEGMENT) + 4) - 4 < len(head) - 12:
        width = 9 - head[at].bit_length()
        unknown = (1 << 7 * width) - 1
        count = int.from_bytes(head[at : at + width]) & unknown
        return 0 if count == unknown else at + width + count
    if head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        count = int.from_bytes(head[4:8], "little")
        return count if count < UNKNOWN_SIZE_MIN else 0
    if head.startswith(_ASF) and 0 < (at := head.find(_ASF_PROPERTIES)) < len(head) - 92:
        count, flags = struct.unpack_from("<Q40xI", head, at + 40)
        return 0 if flags & _ASF_BROADCAST else int(count)
    for mark, packet_bytes in _TRANSPORT_PACKETS:
        if head[mark::packet_bytes][:8] == b"G" * 8:
            return size + -size % packet_bytes
    return 0
