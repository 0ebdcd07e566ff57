"""Reads the files of docs/formats.md from that page alone, sharing no code with the product."""

import io
import itertools
import struct

import msgpack

HEADER_BYTES = 343
LOW_32 = 2**32 - 1
SECRET = (0xA0761D6478BD642F, 0xE7037ED1A0B428DB, 0x8EBC6AF09C88C6E3, 0x589965CC75374CC3)


def wyhash(data, seed=0):
    def mix(a, b):
        high, low = divmod(a * b, 2**64)
        return high ^ low

    def word(at, size=8):
        return int.from_bytes(data[at : at + size], "little")

    size = len(data)
    seed ^= mix(seed ^ SECRET[0], SECRET[1])
    if size > 16:
        at, lanes = 0, [seed] * 3
        while size - at > 48:
            for i in range(3):
                lanes[i] = mix(word(at) ^ SECRET[i + 1], word(at + 8) ^ lanes[i])
                at += 16
        seed = lanes[0] ^ lanes[1] ^ lanes[2]
        while size - at > 16:
            seed = mix(word(at) ^ SECRET[1], word(at + 8) ^ seed)
            at += 16
        a, b = word(size - 16), word(size - 8)
    elif size >= 4:
        step = size // 8 * 4
        a = word(0, 4) << 32 | word(step, 4)
        b = word(size - 4, 4) << 32 | word(size - 4 - step, 4)
    else:
        a, b = (data[0] << 16 | data[size // 2] << 8 | data[-1] if data else 0), 0
    high, low = divmod((a ^ SECRET[1]) * (b ^ seed), 2**64)
    return mix(low ^ SECRET[0] ^ size, high ^ SECRET[1])


def values_in(data):
    return list(msgpack.Unpacker(io.BytesIO(data)))


def column(encoded):
    if len(encoded) == 2:
        ends, data = encoded
        return [data[start:end] for start, end in itertools.pairwise([0, *column(ends)])]
    count, base, data = encoded
    width = len(data) // max(count, 1)
    return [base + int.from_bytes(data[i * width :][:width], "little") for i in range(count)]


def table(encoded):
    return {name: column(value) for name, value in encoded.items()}


def read_index(path):
    """Return the header, the rows and the summary, having verified every check in the file."""
    data = path.read_bytes()
    header, directory, *blocks, summary = values_in(data)
    assert (header["format"], header["version"]) == ("utix", 2)
    assert header["check"] == wyhash(data[:HEADER_BYTES][:-9])
    assert header["index_bytes"] == len(data)
    assert header["summary_check"] == wyhash(data[header["summary_offset"] :])
    assert data[HEADER_BYTES + 5 :].startswith(directory)

    rows, digest = [], 0
    entries = struct.iter_unpack("<QII", directory)
    for number, ((offset, size, check), block) in enumerate(zip(entries, blocks, strict=True)):
        encoded = data[offset : offset + size]
        assert msgpack.unpackb(encoded) == block
        assert check == (wyhash(encoded, number) ^ header["digest"]) & LOW_32
        assert len(rows) == 256 * number
        digest = wyhash(msgpack.packb(block[0]), digest)
        rows += block_rows(table(block[0]), table(block[1]), *map(column, block[2:]))
    assert (header["digest"], header["row_count"]) == (digest, len(rows))
    assert header["member_count"] == sum(len(row["members"]) for row in rows)
    return header, rows, summary


def block_rows(columns, metadata, checksums=None):
    columns |= {"checksum": checksums} if checksums else {}
    (prefix,) = columns.pop("key_prefix")
    suffixes, ends, names = map(columns.pop, ("key_suffix", "member_end", "field_name"))
    for i, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        members = {
            names[columns["field"][m]]: {name: values[m] for name, values in columns.items()}
            for m in range(start, end)
        }
        values = map(msgpack.unpackb, metadata["value"][i :: len(ends)])
        queries = map(bytes.decode, metadata["query"])
        found = dict(zip(queries, values, strict=True))
        yield {"key": prefix + suffixes[i], "members": members, "metadata": found}


def read_manifest(path):
    """Map each shard's name to its size, row count and digest."""
    data = path.read_bytes()
    manifest = msgpack.unpackb(data)
    assert (manifest["format"], manifest["version"]) == ("utix-manifest", 2)
    assert manifest["check"] == wyhash(data[:-9])
    shards = table(manifest["shards"])
    facts = zip(shards["bytes"], shards["row_count"], shards["digest"], strict=True)
    return dict(zip(map(bytes.decode, shards["name"]), facts, strict=True))


def read_key_list(folder):
    """Map the path of each segment of a key index to its shards' names and row counts."""
    data = (folder / "ultar.keys").read_bytes()
    listed = msgpack.unpackb(data)
    assert (listed["format"], listed["version"]) == ("utix-keys", 1)
    assert listed["check"] == wyhash(data[:-9])
    columns = table(listed["shards"])
    shards = list(zip(columns["name"], columns["row_count"], columns["digest"], strict=True))
    segments = {}
    for start, end in itertools.pairwise([0, *columns["shard_end"]]):
        segment_id = wyhash(b"".join(struct.pack("<QQ", *x[1:]) for x in shards[start:end]))
        counts = {name.decode(): row_count for name, row_count, _ in shards[start:end]}
        segments[folder / f"ultar.keys.{segment_id:016x}"] = counts
    return segments


def encode_segment(segment_id, keys):
    """The bytes of the segment whose rows have these keys."""
    row_bits = (len(keys) - 1).bit_length()
    bucket_bits = max(0, row_bits - 8)
    buckets = [[] for _ in range(2**bucket_bits)]
    hashes = list(map(wyhash, keys))
    for row in sorted(range(len(keys)), key=lambda row: hashes[row] >> 64 - bucket_bits - 5):
        entry = (hashes[row] << bucket_bits // 2) % 2**64 >> row_bits << row_bits | row
        buckets[hashes[row] >> 64 - bucket_bits].append(struct.pack("<Q", entry))
    entries, directory = b"", b""
    for number, bucket in enumerate(map(b"".join, buckets)):
        check = wyhash(bucket, (segment_id + number) % 2**64) & LOW_32
        directory += struct.pack("<QII", len(entries) // 8, len(bucket) // 8, check)
        entries += bucket
    return b"utix-key-segment" + struct.pack("<QQQ", 1, segment_id, len(keys)) + entries + directory
