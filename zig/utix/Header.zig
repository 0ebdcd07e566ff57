//! The fixed-size map that opens an index, and the directory of blocks that follows it.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Block = @import("Block.zig");
const Container = @import("root.zig").Container;
const msgpack = @import("msgpack.zig");
const row = @import("row.zig");
const Header = @This();

/// That of the file which it was decoded from.
version: u64 = version_of_tars,
row_count: u64 = 0,
member_count: u64 = 0,
/// A hash of the rows' keys, places and headers. It is the same in every version.
digest: u64 = 0,
shard_bytes: u64 = 0,
/// The indexer scans again if one of these three differs. Readers do not insist on them.
shard_mtime_ns: u64 = 0,
first_header_check: u64 = 0,
options: u64 = 0,
/// Where the shard's last end marker is, or 0. Readers check that it is still there: `tar -r` can
/// add members without changing the shard's size or any header that the index knows.
end_marker_offset: u64 = 0,
summary_offset: u64 = 0,
summary_check: u64 = 0,
index_bytes: u64 = 0,
// Since version 2:
/// Tells apart shards whose headers are equal. It is 0 if it is not known.
payload_digest: u64 = 0,
/// 1 if the shard looks like an unfinished copy, and was not indexed with `--salvage`.
may_be_cut: u64 = 0,
/// The number of the rule by which names became keys and fields.
key_rule: u64 = 0,
// Since version 3:
/// A `Container`.
container: u64 = 0,

pub const version_latest = 3;
/// The index of a plain tar needs nothing newer, so the releases that know no other read it too.
pub const version_of_tars = 2;

/// Follows the map's head, in every version.
const magic = "\xa6format\xa4utix\xa7version";
const field_names = @typeInfo(Header).@"struct".field_names[1..];
/// By version, from 1.
const field_counts = [version_latest]usize{ field_names.len - 4, field_names.len - 1, field_names.len };
const uint64_bytes = 9;

fn bytesWith(comptime field_count: usize) usize {
    const map_head_bytes: usize = if (field_count + 3 < 16) 1 else 3;
    var sum = map_head_bytes + magic.len + 1 + "\xa5check".len + uint64_bytes;
    for (field_names[0..field_count]) |name| sum += 1 + name.len + uint64_bytes;
    return sum;
}

pub fn encodedBytes(header: *const Header) u64 {
    inline for (field_counts, 1..) |count, version| if (header.version == version) return comptime bytesWith(count);
    unreachable;
}

/// Whether its members' offsets are those of a plain tar that the file only stands for.
pub fn isPacked(header: *const Header) bool {
    return header.holds(.zip) or header.holds(.gzip);
}

pub fn holds(header: *const Header, container: Container) bool {
    return header.container == @backingInt(container);
}

/// The directory is a msgpack bin 32, whose entries start after its five-byte head.
pub fn directoryOffset(header: *const Header) u64 {
    return header.encodedBytes() + 5;
}

pub const DecodeError = error{ Damaged, Newer };

/// Whether `bytes`, the start of a file, are of this format and not of an older one.
pub fn hasMagic(bytes: []const u8) bool {
    return std.mem.find(u8, bytes[0..@min(bytes.len, 5 + magic.len)], magic) != null;
}

pub fn encode(header: Header, encoder: msgpack.Encoder) Allocator.Error!void {
    const start = encoder.out.items.len;
    try encoder.map(field_counts[header.version - 1] + 3);
    try encoder.raw(magic);
    try encoder.uint(header.version);
    inline for (field_names, 0..) |name, i| if (i < field_counts[header.version - 1]) {
        try encoder.text(name);
        try encoder.uint64(@field(header, name));
    };
    try encoder.text("check");
    try encoder.uint64(hash(encoder.out.items[start..]));
    std.debug.assert(encoder.out.items.len - start == header.encodedBytes());
}

/// `bytes` are the start of a file of `file_bytes`.
pub fn decode(bytes: []const u8, file_bytes: u64) DecodeError!Header {
    var decoder: msgpack.Decoder = .{ .rest = bytes };
    var header: Header = .{ .version = try readVersion(&decoder, "utix", version_latest) };
    inline for (field_names, 0..) |name, i| if (i < field_counts[header.version - 1]) {
        try decoder.expectKey(name);
        @field(header, name) = try decoder.expect(.uint);
    };
    if (header.version == 1) header.may_be_cut = @intFromBool(header.end_marker_offset == 0);
    try decoder.expectKey("check");
    const checked = bytes[0 .. bytes.len - decoder.rest.len];
    const is_sound = try decoder.expect(.uint) == hash(checked) and
        checked.len + uint64_bytes == header.encodedBytes() and
        header.index_bytes == file_bytes and header.summary_offset <= file_bytes and
        header.shard_bytes <= row.offset_max and header.end_marker_offset <= header.shard_bytes and
        header.row_count <= row.offset_max and header.blocksOffset() <= header.summary_offset;
    if (!is_sound) return error.Damaged;
    return if (header.container < std.enums.values(Container).len) header else error.Newer;
}

/// Reads the `format` and `version` with which every file of ours opens.
pub fn readVersion(decoder: *msgpack.Decoder, format: []const u8, latest: u64) DecodeError!u64 {
    _ = try decoder.expect(.map);
    try decoder.expectKey("format");
    try decoder.expectKey(format);
    try decoder.expectKey("version");
    const found = try decoder.expect(.uint);
    return if (found > latest) error.Newer else if (found == 0) error.Damaged else found;
}

pub fn hash(bytes: []const u8) u64 {
    return std.hash.Wyhash.hash(0, bytes);
}

pub fn blockCount(header: *const Header) u64 {
    return (header.row_count + Block.row_count_max - 1) / Block.row_count_max;
}

pub fn blocksOffset(header: *const Header) u64 {
    return header.entryOffset(header.blockCount());
}

/// Where the directory's entry for a block is in the file.
pub fn entryOffset(header: *const Header, block_index: u64) u64 {
    return header.directoryOffset() + block_index * @sizeOf(Entry);
}

/// Where a block is. The directory needs no checksum: a wrong entry fails its block's.
pub const Entry = extern struct {
    offset: u64,
    bytes: u32,
    /// Covers the block's number and the index's digest too, so a block read from a file that
    /// has been replaced meanwhile cannot pass for one of this index.
    check: u32,

    comptime {
        std.debug.assert(@import("builtin").cpu.arch.endian() == .little);
    }

    pub fn checkOf(block: []const u8, block_index: u64) u32 {
        return @truncate(std.hash.Wyhash.hash(block_index, block));
    }
};

pub fn decodeEntry(header: *const Header, bytes: *const [@sizeOf(Entry)]u8) msgpack.Error!Entry {
    const entry = std.mem.bytesToValue(Entry, bytes);
    const is_sound = entry.bytes <= Block.bytes_max and entry.offset >= header.blocksOffset() and
        entry.offset <= header.summary_offset and entry.bytes <= header.summary_offset - entry.offset;
    return if (is_sound) entry else error.Damaged;
}

/// `bytes` are those that `entry` points to.
pub fn decodeBlock(header: *const Header, entry: Entry, block_index: u64, bytes: []const u8) msgpack.Error!Block {
    if (Entry.checkOf(bytes, block_index) ^ @as(u32, @truncate(header.digest)) != entry.check) return error.Damaged;
    var block: Block = try .decode(bytes, @min(Block.row_count_max, header.row_count - block_index * Block.row_count_max));
    if (header.holds(.tokens)) block.chain_stride = block.rows.field_name.ends.count;
    return block;
}
