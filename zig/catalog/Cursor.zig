//! Walks rows of a catalog through their index blocks, which it asks for well ahead.

const std = @import("std");
const utix = @import("utix");
const Catalog = @import("Catalog.zig");
const IndexCache = @import("IndexCache.zig");
const Reader = @import("Reader.zig");
const Cursor = @This();

reader: *Reader,
catalog: *const Catalog,
/// Those that have not been asked for yet. The catalog must have them all.
rows: Rows,
ahead: std.Deque(Stretch) = .empty,
/// How many blocks those are in.
ahead_block_count: usize = 0,
current: ?Stretch = null,
/// The current block's prefix, with room for any of its suffixes.
key_buffer: std.ArrayList(u8) = .empty,

/// Fills a loop's queue on slow storage.
const ahead_block_count_max = 64;
const ahead_count_max = 4096;

pub const Rows = union(enum) { range: struct { start: u64, end: u64 }, list: []const u64 };

/// Consecutive rows of one block.
pub const Stretch = struct {
    page: *IndexCache.Page,
    source_index: usize,
    /// The catalog's number for the block's first row.
    block_row_number: u64,
    start: usize,
    end: usize,
    opens_block: bool,

    pub fn block(stretch: Stretch) *const utix.Block {
        return &stretch.page.block;
    }
};

pub fn deinit(cursor: *Cursor) void {
    const reader = cursor.reader;
    if (cursor.current) |stretch| reader.cache.release(stretch.page);
    while (cursor.ahead.popFront()) |stretch| reader.cache.release(stretch.page);
    cursor.ahead.deinit(reader.gpa);
    cursor.key_buffer.deinit(reader.gpa);
}

/// The result is valid until the next call.
pub fn next(cursor: *Cursor) Reader.Error!?Stretch {
    const reader = cursor.reader;
    if (cursor.current) |stretch| reader.cache.release(stretch.page);
    cursor.current = null;
    if (cursor.ahead_block_count <= ahead_block_count_max / 2) try cursor.lookAhead();
    const stretch = cursor.ahead.popFront() orelse return null;
    cursor.current = stretch;
    cursor.ahead_block_count -= @intFromBool(stretch.opens_block);
    try reader.wait(stretch.page);

    const rows = &stretch.block().rows;
    cursor.key_buffer.items.len = 0;
    try cursor.key_buffer.ensureTotalCapacity(reader.gpa, rows.key_prefix.bytes.len + rows.key_suffix.bytes.len);
    cursor.key_buffer.appendSliceAssumeCapacity(rows.key_prefix.bytes);
    return stretch;
}

/// The key of a row of the current block, valid until the next call.
pub inline fn key(cursor: *Cursor, row_index: usize) []const u8 {
    const suffix = cursor.current.?.block().rows.key_suffix.get(row_index);
    @memcpy(cursor.key_buffer.unusedCapacitySlice()[0..suffix.len], suffix);
    return cursor.key_buffer.allocatedSlice()[0 .. cursor.key_buffer.items.len + suffix.len];
}

fn lookAhead(cursor: *Cursor) error{OutOfMemory}!void {
    const cache = &cursor.reader.cache;
    cache.gathering.begin();
    defer cache.gathering.end();
    while (cursor.ahead_block_count < ahead_block_count_max and cursor.ahead.len < ahead_count_max) {
        const row_number = switch (cursor.rows) {
            .range => |range| if (range.start < range.end) range.start else return,
            .list => |list| if (list.len > 0) list[0] else return,
        };
        const place = cursor.catalog.locate(row_number);
        const source = &cursor.catalog.sources.items[place.source_index];
        const start = place.row_index % utix.Block.row_count_max;
        const count = cursor.takeRows(@min(utix.Block.row_count_max - start, source.rows.?.count - place.row_index));
        try cursor.ahead.ensureUnusedCapacity(cache.gpa, 1);
        const page = try cache.acquireBlock(source, place.row_index / utix.Block.row_count_max);
        const opens_block = if (cursor.ahead.back()) |last| last.page != page else true;
        cursor.ahead_block_count += @intFromBool(opens_block);
        cursor.ahead.pushBackAssumeCapacity(.{
            .page = page,
            .source_index = place.source_index,
            .block_row_number = row_number - start,
            .start = start,
            .end = start + count,
            .opens_block = opens_block,
        });
    }
}

/// Takes as many rows as follow one another, and returns their count.
fn takeRows(cursor: *Cursor, count_max: usize) usize {
    switch (cursor.rows) {
        .range => |*range| {
            const count = @min(count_max, range.end - range.start);
            range.start += count;
            return count;
        },
        .list => |*list| {
            var count: usize = 1;
            while (count < @min(count_max, list.len) and list.*[count] == list.*[0] + count) count += 1;
            list.* = list.*[count..];
            return count;
        },
    }
}
