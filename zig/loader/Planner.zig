//! Merges the ranges of a batch into few reads, in whatever order its rows are.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Batch = @import("Batch.zig");
const Source = @import("Source.zig");
const Planner = @This();

/// Ranges that follow one another in the batch and in their file; most rows are one piece.
pieces: std.ArrayList(Piece) = .empty,
/// The result, in order of source and offset.
extents: std.ArrayList(Extent) = .empty,

/// Copying a gap of this size costs about as much as one more read of cached data, and far less
/// than a round trip.
const gap_bytes_max = 8 * 1024;

/// Past this, a longer read is no cheaper, and several run side by side.
const read_bytes_max = 1 << 20;

pub const Extent = struct {
    source: *const Source,
    start: u64,
    end: u64,

    fn absorb(extent: *Extent, other: Extent) bool {
        if (other.source != extent.source or other.start < extent.start or other.start > extent.end + gap_bytes_max) return false;
        if (other.end > extent.end and other.end - extent.start > read_bytes_max) return false;
        extent.end = @max(extent.end, other.end);
        return true;
    }
};

const Piece = struct {
    extent: Extent,
    need_start: u32,
    need_end: u32,

    fn isBefore(_: void, a: Piece, b: Piece) bool {
        if (a.extent.source != b.extent.source) return @intFromPtr(a.extent.source) < @intFromPtr(b.extent.source);
        return a.extent.start < b.extent.start;
    }
};

pub fn deinit(planner: *Planner, gpa: Allocator) void {
    planner.pieces.deinit(gpa);
    planner.extents.deinit(gpa);
}

/// Fills `extents`, and tells each need which of them holds it.
pub fn plan(planner: *Planner, gpa: Allocator, needs: []Batch.Need) Allocator.Error!void {
    const pieces = &planner.pieces;
    const extents = &planner.extents;
    pieces.items.len = 0;
    extents.items.len = 0;
    for (needs, 0..) |*need, i| {
        const extent: Extent = .{ .source = need.range.source, .start = need.range.offset, .end = need.range.end() };
        if (pieces.items.len == 0 or !pieces.lastPtr().?.extent.absorb(extent)) {
            try pieces.append(gpa, .{ .extent = extent, .need_start = @intCast(i), .need_end = undefined });
        }
        pieces.lastPtr().?.need_end = @intCast(i + 1);
    }
    std.mem.sortUnstable(Piece, pieces.items, {}, Piece.isBefore);
    for (pieces.items) |piece| {
        if (extents.items.len == 0 or !extents.lastPtr().?.absorb(piece.extent)) try extents.append(gpa, piece.extent);
        for (needs[piece.need_start..piece.need_end]) |*need| need.read_index = @intCast(extents.items.len - 1);
    }
}
