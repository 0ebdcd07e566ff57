//! Turns a table into a file of bare members and its index, so that it is read like a shard.

const std = @import("std");
const Allocator = std.mem.Allocator;
const Header = @import("Header.zig");
const Writer = @import("Writer.zig");
const row = @import("row.zig");

/// `ultar_column` in ultar.h. Row i's bytes lie from `offsets[i]` to `offsets[i + 1]`.
pub const Column = extern struct {
    name: [*]const u8,
    name_bytes: usize,
    data: [*]const u8,
    offsets: [*]const u64,
    present: [*]const u8,

    fn cell(column: Column, row_index: usize) []const u8 {
        return column.data[column.offsets[row_index]..column.offsets[row_index + 1]];
    }
};

pub fn check(payload: []const u8) u32 {
    return @truncate(Header.hash(payload));
}

/// Fills `cells`, which has room for exactly those that are present, row by row. The caller owns
/// the index that is returned. Its payload digest is a sum, so the order of rows and columns does
/// not change it, and those of a table's pieces add up.
pub fn encode(gpa: Allocator, row_count: usize, keys: Column, columns: []const Column, cells: []u8, header: *Header) Writer.Error![]u8 {
    var writer: Writer = .{ .gpa = gpa, .format = .msgpack, .queries = &.{} };
    defer writer.deinit();
    var members: std.ArrayList(row.Member) = try .initCapacity(gpa, columns.len);
    defer members.deinit(gpa);
    var offset: usize = 0;
    var payload_digest: u64 = 0;
    for (0..row_count) |row_index| {
        members.items.len = 0;
        const key_hash = Header.hash(keys.cell(row_index));
        payload_digest +%= key_hash;
        for (columns) |column| {
            if (column.present[row_index] == 0) continue;
            const cell = column.cell(row_index);
            @memcpy(cells[offset..][0..cell.len], cell);
            members.appendAssumeCapacity(.{
                .field = column.name[0..column.name_bytes],
                .headers = .{ .offset = offset, .bytes = 0, .check = check(cell) },
                .size = cell.len,
            });
            offset += cell.len;
            const member = members.lastPtr().?;
            payload_digest +%= std.hash.Wyhash.hash(key_hash +% member.headers.check +% (member.size << 32), member.field);
        }
        try writer.add(keys.cell(row_index), members.items, &.{});
    }
    const pieces = try writer.finish(.{ .shard_bytes = cells.len, .payload_digest = payload_digest }, "\x80");
    defer gpa.free(pieces);
    defer for (pieces) |piece| gpa.free(piece);
    header.* = .{ .shard_bytes = cells.len, .row_count = writer.row_count, .digest = writer.digest, .payload_digest = payload_digest };
    return std.mem.concat(gpa, u8, pieces);
}
