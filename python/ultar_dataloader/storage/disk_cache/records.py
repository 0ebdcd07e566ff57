"""A member as a pack holds it: its key, a checksum of the key and the data, and the data."""

import struct
from zlib import crc32

KEY = struct.Struct("<16sQQ")
"""The object's id, and the member's offset and size."""

_CHECK = struct.Struct("<I")

HEADER_BYTES = KEY.size + _CHECK.size


def header_of(key: bytes, data: bytes | memoryview) -> bytes:
    # CRC-32 is twice as quick as the quickest hash in hashlib. It need only detect damage: the
    # whole key is compared, so one member never passes for another.
    return key + _CHECK.pack(crc32(data, crc32(key)))
