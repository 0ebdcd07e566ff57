//! A placed index also says where in the packs of a store each payload lies.
//!
//! It does so in one more column of metadata, so its rows and its digest are those of the shard.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Block = @import("Block.zig");
const Header = @import("Header.zig");
const Writer = @import("Writer.zig");
const image = @import("image.zig");
const msgpack = @import("msgpack.zig");
const row = @import("row.zig");

/// The last query of each block. No meta rule can have it.
const query = "pieces";

/// Far above any chunk. It bounds what a reader unpacks on an index's word.
const piece_bytes_max = 16 << 20;

/// One chunk in a pack. It is a zstd frame unless its two sizes are equal.
pub const Piece = extern struct { pack: u64, offset: u32, stored_bytes: u32, raw_bytes: u32, check: u32 };

pub const Placement = extern struct { shard_offset: u64, piece: Piece };

/// The pieces of a row's members, in their order.
pub const Pieces = struct {
    rest: []align(1) const Piece,

    pub fn of(block: *const Block, row_index: usize) msgpack.Error!Pieces {
        if (!isPlaced(block)) return error.Damaged;
        var decoder: msgpack.Decoder = .{ .rest = block.value(block.queryCount() - 1, row_index) };
        const bytes = try decoder.expect(.text);
        return if (bytes.len % @sizeOf(Piece) == 0) .{ .rest = std.mem.bytesAsSlice(Piece, bytes) } else error.Damaged;
    }

    /// Those of the next member, which has this size.
    pub fn take(pieces: *Pieces, size: u64) msgpack.Error![]align(1) const Piece {
        var count: usize = 0;
        var left_bytes = size;
        while (left_bytes > 0) : (count += 1) {
            if (count == pieces.rest.len) return error.Damaged;
            const piece = pieces.rest[count];
            if (piece.raw_bytes > @min(left_bytes, piece_bytes_max) or piece.stored_bytes == 0 or piece.stored_bytes > piece_bytes_max) return error.Damaged;
            left_bytes -= piece.raw_bytes;
        }
        defer pieces.rest = pieces.rest[count..];
        return pieces.rest[0..count];
    }
};

/// Returns `index` with these places, instead of any that it had. They are in the order of their
/// offsets, and must tile every payload. The caller owns the result.
pub fn place(gpa: Allocator, index: []const u8, placements: []align(1) const Placement) (Writer.Error || Header.DecodeError)![]u8 {
    const header = try Header.decode(index, index.len);
    if (!header.holds(.tar)) return error.Damaged;
    const summary = try image.verify(index, &header);
    var writer: Writer = .{ .gpa = gpa, .format = .msgpack, .queries = &.{} };
    defer writer.deinit();
    var arena_state: std.heap.ArenaAllocator = .init(gpa);
    defer arena_state.deinit();
    const arena = arena_state.allocator();
    for (0..header.blockCount()) |block_index| {
        _ = arena_state.reset(.retain_capacity);
        const block = try image.block(index, &header, block_index);
        const queries = try arena.alloc([]const u8, block.queryCount() + @intFromBool(!isPlaced(&block)));
        for (queries, 0..) |*each, i| each.* = if (i + 1 == queries.len) query else block.query(i);
        writer.queries = queries;
        for (0..block.rowCount()) |row_index| try addRow(arena, &writer, &block, row_index, placements);
    }
    const parts = try writer.finish(header, summary);
    defer gpa.free(parts);
    defer for (parts) |part| gpa.free(part);
    return if (writer.digest == header.digest) std.mem.concat(gpa, u8, parts) else error.Damaged;
}

fn isPlaced(block: *const Block) bool {
    return block.queryCount() > 0 and std.mem.eql(u8, block.query(block.queryCount() - 1), query);
}

fn addRow(arena: Allocator, writer: *Writer, block: *const Block, row_index: usize, placements: []align(1) const Placement) !void {
    const start, const end = block.memberSpan(row_index);
    const members = try arena.alloc(row.Member, end - start);
    var pieces: std.ArrayList(u8) = .empty;
    for (members, start..) |*member, member_index| {
        member.* = block.member(member_index);
        if (member.headers.bytes == 0) return error.Damaged;
        var offset = member.payloadOffset();
        var i = firstAtOrAfter(placements, offset);
        while (offset != member.payloadOffset() + member.size) : (i += 1) {
            if (i == placements.len or placements[i].shard_offset != offset) return error.Damaged;
            offset += placements[i].piece.raw_bytes;
            try pieces.appendSlice(arena, &std.mem.toBytes(placements[i].piece));
        }
    }
    var encoded: std.ArrayList(u8) = .empty;
    try msgpack.Encoder.bin(.{ .gpa = arena, .out = &encoded }, pieces.items);
    const values = try arena.alloc([]const u8, writer.queries.len);
    for (values, 0..) |*value, i| value.* = if (i + 1 == values.len) encoded.items else block.value(i, row_index);
    try writer.add(try std.mem.concat(arena, u8, &block.key(row_index)), members, values);
}

fn firstAtOrAfter(placements: []align(1) const Placement, offset: u64) usize {
    var low: usize = 0;
    var high = placements.len;
    while (low < high) {
        const middle = low + (high - low) / 2;
        if (placements[middle].shard_offset < offset) low = middle + 1 else high = middle;
    }
    return low;
}
