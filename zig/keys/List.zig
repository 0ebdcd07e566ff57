//! `ultar.keys`: the segments of a folder's key index, and the shards that each covers.

const std = @import("std");
const Allocator = std.mem.Allocator;
const utix = @import("utix");
const Layout = @import("Layout.zig");
const List = @This();

/// Each has at least one shard.
segments: []const []const Shard = &.{},

pub const file_name = "ultar.keys";
const format = "utix-keys";
const version = 1;

/// What recognises a shard, wherever it lies. The digest covers its keys.
pub const Content = extern struct { row_count: u64, digest: u64 };

pub const Shard = struct {
    /// Relative to the folder. Only an update uses it, to find the index again.
    name: []const u8,
    content: Content,
};

const Columns = struct {
    /// One item a segment: where its shards stop in the columns below.
    shard_end: utix.column.Numbers,
    name: utix.column.Texts,
    row_count: utix.column.Numbers,
    digest: utix.column.Numbers,
};

pub fn layoutOf(shards: []const Shard) Layout {
    var hasher: std.hash.Wyhash = .init(0);
    var row_count: u64 = 0;
    for (shards) |*shard| {
        hasher.update(std.mem.asBytes(&shard.content));
        row_count += shard.content.row_count;
    }
    return .init(.{ .id = hasher.final(), .row_count = row_count });
}

/// `folder` is empty or ends in a slash.
pub fn segmentPath(arena: Allocator, folder: []const u8, layout: Layout) Allocator.Error![:0]const u8 {
    return arena.dupeSentinel(u8, try arena.print("{s}" ++ file_name ++ ".{x:0>16}", .{ folder, layout.id }), 0);
}

pub fn isSegmentName(name: []const u8) bool {
    const id = std.mem.cutPrefix(u8, name, file_name ++ ".") orelse return false;
    return id.len == 16 and std.mem.findNone(u8, id, "0123456789abcdef") == null;
}

pub fn encode(list: List, arena: Allocator) Allocator.Error![]const u8 {
    var columns: utix.column.Builders(Columns) = .{};
    for (list.segments) |shards| {
        for (shards) |shard| {
            try columns.name.append(arena, shard.name);
            try columns.row_count.append(arena, shard.content.row_count);
            try columns.digest.append(arena, shard.content.digest);
        }
        try columns.shard_end.append(arena, columns.digest.items.len);
    }
    return utix.sheet.encode(Columns, arena, .{ .format = format, .version = version }, &columns);
}

/// The list lives in `arena` and `bytes`.
pub fn decode(arena: Allocator, bytes: []const u8) (Allocator.Error || utix.Header.DecodeError)!List {
    const columns = try utix.sheet.decode(Columns, .{ .format = format, .version = version }, bytes);
    const count = columns.name.ends.count;
    const is_sound = count <= bytes.len and columns.row_count.count == count and columns.digest.count == count and
        columns.shard_end.count <= count and columns.shard_end.partitions(count);
    if (!is_sound) return error.Damaged;

    const shards = try arena.alloc(Shard, count);
    for (shards, 0..) |*shard, i| {
        shard.* = .{ .name = columns.name.get(i), .content = .{ .row_count = columns.row_count.get(i), .digest = columns.digest.get(i) } };
        if (shard.content.row_count == 0 or std.mem.findScalar(u8, shard.name, 0) != null) return error.Damaged;
    }
    const segments = try arena.alloc([]const Shard, columns.shard_end.count);
    for (segments, 0..) |*segment, i| {
        const start, const end = columns.shard_end.span(i);
        segment.* = shards[start..end];
        var row_count: u64 = 0;
        for (segment.*) |shard| row_count +|= shard.content.row_count;
        if (row_count == 0 or row_count > Layout.row_count_max) return error.Damaged;
    }
    return .{ .segments = segments };
}
