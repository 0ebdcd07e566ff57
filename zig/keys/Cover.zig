//! The segments that cover a catalog's shards, and which of its rows theirs are.
//!
//! Shards are recognised by their content. An entry for one that has changed or gone thus leads
//! nowhere, and a shard that no segment has seen stays uncovered.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Catalog = @import("catalog").Catalog;
const Layout = @import("Layout.zig");
const List = @import("List.zig");
const Cover = @This();

arena: Allocator,
segments: std.ArrayList(Segment) = .empty,
/// Of all segments together.
bucket_count: u64 = 0,
/// The first source with each content that is not yet covered. Its copies follow through `copies`.
uncovered: std.array_hash_map.Auto(List.Content, u32) = .empty,
copies: []?u32,

pub const Segment = struct {
    path: [:0]const u8,
    storage: io.Storage,
    layout: Layout,
    /// The number of its first bucket among those of all segments.
    first_bucket: u64,
    /// For each of its shards, the row after its last, and the first source with that content.
    row_ends: []const u64,
    sources: []const ?u32,
};

pub fn init(arena: Allocator, catalog: *const Catalog) Allocator.Error!Cover {
    var cover: Cover = .{ .arena = arena, .copies = try arena.alloc(?u32, catalog.sources.items.len) };
    var i = catalog.sources.items.len;
    while (i > 0) {
        i -= 1;
        const rows = catalog.sources.items[i].rows.?;
        if (rows.count == 0) continue;
        const later = try cover.uncovered.fetchPut(arena, .{ .row_count = rows.count, .digest = rows.digest }, @intCast(i));
        cover.copies[i] = if (later) |entry| entry.value else null;
    }
    return cover;
}

/// Takes those segments of a folder's list that cover anything new.
pub fn add(cover: *Cover, storage: io.Storage, folder: []const u8, list: List) Allocator.Error!void {
    for (list.segments) |shards| {
        const row_ends = try cover.arena.alloc(u64, shards.len);
        const sources = try cover.arena.alloc(?u32, shards.len);
        const uncovered_count = cover.uncovered.count();
        for (shards, row_ends, sources, 0..) |shard, *row_end, *source, i| {
            row_end.* = shard.content.row_count + if (i == 0) 0 else row_ends[i - 1];
            source.* = if (cover.uncovered.fetchSwapRemove(shard.content)) |entry| entry.value else null;
        }
        if (cover.uncovered.count() == uncovered_count) continue;
        const layout = List.layoutOf(shards);
        try cover.segments.append(cover.arena, .{
            .path = try List.segmentPath(cover.arena, folder, layout),
            .storage = storage,
            .layout = layout,
            .first_bucket = cover.bucket_count,
            .row_ends = row_ends,
            .sources = sources,
        });
        cover.bucket_count += layout.bucketCount();
    }
}

pub fn firstUncovered(cover: *const Cover) ?usize {
    return if (cover.uncovered.count() == 0) null else std.mem.min(u32, cover.uncovered.values());
}
