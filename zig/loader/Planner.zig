//! Merges the ranges of a batch into few reads, in whatever order its rows are.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Batch = @import("Batch.zig");
const Source = @import("catalog").Source;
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
    /// The others follow through `sibling`.
    first_need: u32,

    fn absorb(extent: *Extent, other: Extent) bool {
        if (other.source != extent.source or other.start < extent.start or other.start > extent.end + gap_bytes_max) return false;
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

/// Fills `extents`, and chains the needs of each.
pub fn plan(planner: *Planner, gpa: Allocator, needs: []Batch.Need) Allocator.Error!void {
    const pieces = &planner.pieces;
    const extents = &planner.extents;
    pieces.items.len = 0;
    extents.items.len = 0;
    for (needs, 0..) |*need, position| {
        const i: u32 = @intCast(position);
        const extent: Extent = .{ .source = need.range.source, .start = need.range.offset, .end = need.range.end(), .first_need = i };
        if (pieces.items.len > 0 and pieces.lastPtr().?.extent.absorb(extent)) {
            needs[i - 1].sibling = i;
            pieces.lastPtr().?.last_need = i;
        } else try pieces.append(gpa, .{ .extent = extent, .last_need = i });
    }
    std.mem.sortUnstable(Piece, pieces.items, {}, Piece.isBefore);
    for (pieces.items, 0..) |piece, i| {
        if (i > 0 and extents.lastPtr().?.absorb(piece.extent)) {
            needs[pieces.items[i - 1].last_need].sibling = piece.extent.first_need;
        } else try extents.append(gpa, piece.extent);
    }
}
