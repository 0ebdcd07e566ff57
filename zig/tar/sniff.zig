//! Names the formats that people mistake for a plain tar, from their first bytes.

const std = @import("std");

pub const Format = struct {
    name: []const u8,
    magic: []const u8,
    /// The command that turns such a file into a plain tar on standard output, if there is one.
    unpack: ?[]const u8,
};

const formats = [_]Format{
    .{ .name = "gzip", .magic = "\x1f\x8b", .unpack = "gzip -dc" },
    .{ .name = "zstd", .magic = "\x28\xb5\x2f\xfd", .unpack = "zstd -dc" },
    // pzstd opens with a skippable frame.
    .{ .name = "zstd", .magic = "\x50\x2a\x4d\x18", .unpack = "zstd -dc" },
    .{ .name = "xz", .magic = "\xfd7zXZ\x00", .unpack = "xz -dc" },
    .{ .name = "bzip2", .magic = "BZh", .unpack = "bzip2 -dc" },
    .{ .name = "lz4", .magic = "\x04\x22\x4d\x18", .unpack = "lz4 -dc" },
    .{ .name = "zip", .magic = "PK\x03\x04", .unpack = null },
    .{ .name = "zip", .magic = "PK\x05\x06", .unpack = null },
    .{ .name = "7z", .magic = "7z\xbc\xaf\x27\x1c", .unpack = null },
};

/// Ask only about bytes that are not a valid header: a member's name may start with anything.
pub fn format(bytes: []const u8) ?Format {
    for (formats) |known| if (std.mem.startsWith(u8, bytes, known.magic)) return known;
    return null;
}

/// What a clone without Git LFS holds in place of each shard.
pub fn isLfsPointer(bytes: []const u8) bool {
    return std.mem.startsWith(u8, bytes, "version https://git-lfs");
}
