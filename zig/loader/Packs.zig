//! Reading from a store: its packs as sources, and the joining of their pieces into payloads.

const std = @import("std");
const Allocator = std.mem.Allocator;
const zstd = std.compress.zstd;
const Source = @import("catalog").Source;
const Batch = @import("Batch.zig");
const Packs = @This();

/// Batches and open files point to the sources, so they stay until the loader stops.
arena: std.heap.ArenaAllocator,
sources: std.AutoHashMapUnmanaged(struct { folder: [*]const u8, id: u64 }, *const Source) = .empty,

/// The pack with this id in the store of a shard.
pub fn sourceOf(packs: *Packs, shard: *const Source, id: u64) Allocator.Error!*const Source {
    const arena = packs.arena.allocator();
    const folder = shard.packs_folder.?;
    if (packs.sources.get(.{ .folder = folder.ptr, .id = id })) |known| return known;
    const path = try arena.printSentinel("{s}{x:0>16}.pack", .{ folder, id }, 0);
    const source = try arena.create(Source);
    source.* = .{ .path = path, .storage = shard.storage, .remote = shard.storage.remoteFor(path) };
    try packs.sources.put(arena, .{ .folder = folder.ptr, .id = id }, source);
    return source;
}

/// Points each entry that has pieces at its bytes, once all have been read and checked. Most lie
/// side by side as they are, and need no copy.
pub fn assemble(gpa: Allocator, batch: *Batch) Allocator.Error!void {
    var assembled_bytes: usize = 0;
    var rest = batch.pieces.items;
    while (takeEntry(batch, &rest)) |pieces| {
        if (!isInPlace(pieces)) for (pieces) |piece| {
            assembled_bytes += piece.raw_bytes;
        };
    }
    // The decoder wants room for a whole block, however little is left.
    if (assembled_bytes > 0) try batch.assembled.ensureTotalCapacity(gpa, assembled_bytes + zstd.block_size_max);
    var room = batch.assembled.allocatedSlice();
    rest = batch.pieces.items;
    while (takeEntry(batch, &rest)) |pieces| {
        const is_in_place = isInPlace(pieces);
        batch.entries.items[pieces[0].entry_index].data = (if (is_in_place) pieces[0].stored.ptr else room.ptr) + pieces[0].skipped_bytes;
        if (!is_in_place) for (pieces) |piece| {
            if (!unpack(piece, room)) {
                const need = batch.needs.items[piece.need_index];
                try batch.fail(gpa, need.row_index, .damagedPack(gpa, need.range.source.path.?, need.range.offset));
            }
            room = room[piece.raw_bytes..];
        };
    }
}

/// The pieces of the next entry whose row has not failed.
fn takeEntry(batch: *const Batch, rest: *[]Batch.Piece) ?[]const Batch.Piece {
    while (rest.len > 0) {
        var count: usize = 1;
        while (count < rest.len and rest.*[count].entry_index == rest.*[0].entry_index) count += 1;
        const pieces = rest.*[0..count];
        rest.* = rest.*[count..];
        if (batch.rows.items[batch.needs.items[pieces[0].need_index].row_index].failure == 0) return pieces;
    }
    return null;
}

fn isInPlace(pieces: []const Batch.Piece) bool {
    var next = pieces[0].stored.ptr;
    for (pieces) |piece| {
        if (piece.stored.ptr != next or piece.stored.len != piece.raw_bytes) return false;
        next += piece.stored.len;
    }
    return true;
}

fn unpack(piece: Batch.Piece, room: []u8) bool {
    if (piece.stored.len == piece.raw_bytes) {
        @memcpy(room[0..piece.raw_bytes], piece.stored);
        return true;
    }
    var input: std.Io.Reader = .fixed(piece.stored);
    var output: std.Io.Writer = .fixed(room[0 .. piece.raw_bytes + zstd.block_size_max]);
    var decoder: zstd.Decompress = .init(&input, &.{}, .{});
    return (decoder.reader.streamRemaining(&output) catch return false) == piece.raw_bytes;
}
