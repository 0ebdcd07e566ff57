//! Merges the ranges of a batch into few reads, in whatever order its rows are.

const std = @import("std");
const Allocator = std.mem.Allocator;
const io = @import("io");
const Batch = @import("Batch.zig");
const Source = @import("catalog").Source;
const Planner = @This();

/// Ranges that follow one another in the batch and in their file; most rows are one piece.
pieces: std.ArrayList(Piece) = .empty,
/// The result, in order of source and offset.
extents: std.ArrayList(Extent) = .empty,

/// Copying a gap of this size costs about as much as one more read of cached data, and far less
/// than a round trip.
const gap_bytes_free = 8 * 1024;

/// A store sends about this much in the time of one request.
const gap_bytes_remote = 256 * 1024;

/// Past this, a longer read is no cheaper, and several run side by side.
const read_bytes_local = 1 << 20;
const read_bytes_remote = 16 << 20;

/// The widest gap to read through, on the way to `wanted_bytes`. Unless requests are limited, a
/// subset should cost about its own bytes, so a remote gap is no larger than what it leads to.
pub fn gapBytesMax(source: *const Source, wanted_bytes: u64) u64 {
    const remote = source.remote orelse return gap_bytes_free;
    return @max(gap_bytes_free, @min(gap_bytes_remote, wanted_bytes), remote.request_cost_bytes.load(.monotonic));
}

pub const Extent = struct {
    source: *const Source,
    start: u64,
    end: u64,
    /// The others follow through `sibling`.
    first_need: u32,

    /// What it takes of a buffer, by itself or with the whole pages that it touches.
    pub fn roomBytes(extent: Extent, has_pages: bool) u64 {
        const bytes = extent.end - extent.start;
        return if (has_pages) io.memory.pageFloor(bytes +| extent.start % io.memory.page_bytes +| (io.memory.page_bytes - 1)) else bytes;
    }

    /// Null if `other` cannot follow in the same read, however wide a gap is allowed.
    fn gapTo(extent: Extent, other: Extent) ?u64 {
        if (other.source != extent.source or other.start < extent.start) return null;
        const gap_bytes = other.start -| extent.end;
        return if (gap_bytes <= gap_bytes_free or gap_bytes <= gapBytesMax(other.source, other.end - other.start)) gap_bytes else null;
    }

    fn absorb(extent: *Extent, other: Extent, gap_bytes_max: u64) bool {
        if ((extent.gapTo(other) orelse return false) > gap_bytes_max) return false;
        const read_bytes_max: u64 = if (extent.source.remote == null) read_bytes_local else read_bytes_remote;
        if (other.end > extent.end and other.end - extent.start > read_bytes_max) return false;
        extent.end = @max(extent.end, other.end);
        return true;
    }
};

const Piece = struct {
    extent: Extent,
    last_need: u32,

    fn isBefore(_: void, a: Piece, b: Piece) bool {
        if (a.extent.source != b.extent.source) return @intFromPtr(a.extent.source) < @intFromPtr(b.extent.source);
        return a.extent.start < b.extent.start;
    }
};

pub fn deinit(planner: *Planner, gpa: Allocator) void {
    planner.pieces.deinit(gpa);
    planner.extents.deinit(gpa);
}

/// Fills `extents`, and chains the needs of each. Wide gaps take `spare_bytes` at most, in all.
pub fn plan(planner: *Planner, gpa: Allocator, needs: []Batch.Need, spare_bytes: u64) Allocator.Error!void {
    const pieces = &planner.pieces;
    const extents = &planner.extents;
    pieces.items.len = 0;
    extents.items.len = 0;
    for (needs, 0..) |*need, position| {
        const i: u32 = @intCast(position);
        const extent: Extent = .{ .source = need.range.source, .start = need.range.offset, .end = need.range.end(), .first_need = i };
        if (pieces.items.len > 0 and pieces.lastPtr().?.extent.absorb(extent, gap_bytes_free)) {
            needs[i - 1].sibling = i;
            pieces.lastPtr().?.last_need = i;
        } else try pieces.append(gpa, .{ .extent = extent, .last_need = i });
    }
    std.mem.sortUnstable(Piece, pieces.items, {}, Piece.isBefore);
    const gap_bytes_max = affordableGap(pieces.items, spare_bytes);
    for (pieces.items, 0..) |piece, i| {
        if (i > 0 and extents.lastPtr().?.absorb(piece.extent, gap_bytes_max)) {
            needs[pieces.items[i - 1].last_need].sibling = piece.extent.first_need;
        } else try extents.append(gpa, piece.extent);
    }
}

/// The widest gap at which those that are read through fit in `spare_bytes`. The narrowest save a
/// request for the fewest bytes.
fn affordableGap(pieces: []const Piece, spare_bytes: u64) u64 {
    var gap_bytes_max: u64 = if (spare_bytes == 0 or pieces.len < 2) 0 else read_bytes_remote;
    while (gap_bytes_max > gap_bytes_free) : (gap_bytes_max -= gap_bytes_max / 4) {
        var total_bytes: u64 = 0;
        for (pieces[0 .. pieces.len - 1], pieces[1..]) |piece, next| {
            const gap_bytes = piece.extent.gapTo(next.extent) orelse continue;
            if (gap_bytes > gap_bytes_free and gap_bytes <= gap_bytes_max) total_bytes += gap_bytes;
        }
        if (total_bytes <= spare_bytes) return gap_bytes_max;
    }
    return gap_bytes_free;
}
